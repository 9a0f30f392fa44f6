"""Rearranging the columns of a tile. Within a thread these only rename registers."""

import triton
import triton.language as tl


@triton.jit
def dealt(tile: tl.tensor, HANDS: tl.constexpr) -> tl.tuple:
    """HANDS narrower tiles, each with one of every HANDS neighbouring columns. It is a power of two, at most 128."""
    parts = (tile,)
    for level in tl.static_range(1, 8):
        if HANDS >> level > 0:
            evens, odds = (), ()
            for position in tl.static_range(len(parts)):
                even, odd = tl.split(tl.reshape(parts[position], (tile.shape[0], tile.shape[1] >> level, 2)))
                evens, odds = evens + (even,), odds + (odd,)
            parts = evens + odds
    return parts


@triton.jit
def unzip(tile: tl.tensor) -> tl.tuple:
    """The W columns of an [N, W] tile, each [N, 1]."""
    return dealt(tile, tile.shape[1])


@triton.jit
def zip_columns(columns: tl.tuple) -> tl.tensor:
    """The inverse of `unzip`."""
    parts = columns
    for level in tl.static_range(1, 8):
        if len(columns) >> level > 0:
            joined = ()
            for position in tl.static_range(len(parts) // 2):
                pair = tl.join(parts[position], parts[position + len(parts) // 2])
                joined = joined + (tl.reshape(pair, (columns[0].shape[0], 1 << level)),)
            parts = joined
    return parts[0]


@triton.jit
def reverse_vectors(vectors: tl.tensor) -> tl.tensor:
    """Reverse each row of a tile. `tl.flip` needs a custom reduction, which interprets slowly."""
    lanes = unzip(vectors)
    backwards = ()
    for lane in tl.static_range(len(lanes)):
        backwards = (lanes[lane],) + backwards
    return zip_columns(backwards)
