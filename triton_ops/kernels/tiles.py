"""Loading and storing a [rows, columns] tile of any strided tensor. Every kernel reaches memory through here.

A tensor is described by a `walk`, (origin, slow axes, fast axes), and a compile-time `access`: see
`plans.tiling.Access`. `rows`, `columns`, `slow` and `fast` are `(first, end)` index ranges.
"""

import triton
import triton.language as tl

from triton_ops.kernels.pointers import WORD_LANES, listed, vector_pointers, vector_starts, word_pointers
from triton_ops.kernels.shuffle import reverse_vectors, unzip, zip_columns


@triton.jit
def _load(
    base: tl.tensor, walk: tl.tuple, access: tl.tuple, slow: tl.tuple, fast: tl.tuple, padding: tl.tensor
) -> tl.tensor:
    VECTOR: tl.constexpr = access.vector
    if access.row_per_warp:
        pointers, mask = word_pointers(base, walk, access, slow, fast, padding is not None)
        LANES: tl.constexpr = min(access.fast, WORD_LANES)
        repeats = tl.reshape(tl.load(pointers, mask, padding), (access.fast // LANES, access.slow, LANES))
        tile = tl.permute(repeats, (1, 0, 2))
    elif access.packed == 0:
        starts, mask = vector_starts(walk, access, slow, fast, 1, VECTOR)
        tile = tl.load(vector_pointers(base, starts, VECTOR), listed(mask), padding)
        if access.reverse:
            tile = reverse_vectors(tile)
    elif access.packed == access.fast and not (access.reverse or access.descending):
        starts, mask = vector_starts(walk, access, slow, fast, VECTOR // access.fast, access.fast)
        tile = tl.load(vector_pointers(base, starts, VECTOR), listed(mask), padding)
    else:
        # VECTOR records of `packed` words fill `packed` vectors. One thread reads them and pads each record.
        GROUPS: tl.constexpr = access.slow // VECTOR
        starts, mask = vector_starts(walk, access, slow, fast, VECTOR, access.fast)
        pointers = vector_pointers(base, starts, VECTOR)
        words = ()
        for vector in tl.static_range(access.packed):
            words = words + unzip(tl.load(pointers + vector * VECTOR, mask, padding))
        filler = tl.full((GROUPS, 1), 0 if padding is None else padding, base.dtype.element_ty)
        padded = ()
        for position in tl.static_range(VECTOR):
            for word in tl.static_range(access.packed):
                padded = padded + (
                    words[
                        (VECTOR - 1 - position if access.descending else position) * access.packed
                        + (access.packed - 1 - word if access.reverse else word)
                    ],
                )
            for _padding in tl.static_range(access.fast - access.packed):
                padded = padded + (filler,)
        tile = zip_columns(padded)
    return tl.reshape(tile, (access.slow, access.fast))


@triton.jit
def _store_vectors(
    base: tl.tensor, walk: tl.tuple, access: tl.tuple, slow: tl.tuple, fast: tl.tuple, tile: tl.tensor
) -> None:
    VECTOR: tl.constexpr = access.vector
    if access.packed == 0:
        starts, mask = vector_starts(walk, access, slow, fast, 1, VECTOR)
    elif access.packed == access.fast:
        starts, mask = vector_starts(walk, access, slow, fast, VECTOR // access.fast, access.fast)
    else:
        # Close the gaps between records. The padding gathers into whole vectors, which are masked.
        starts, mask = vector_starts(walk, access, slow, fast, VECTOR, access.fast)
        words = unzip(tl.reshape(tile, (access.slow // VECTOR, VECTOR * access.fast)))
        dense = ()
        for record in tl.static_range(VECTOR):
            for word in tl.static_range(access.packed):
                dense = dense + (words[record * access.fast + word],)
        for _padding in tl.static_range(len(words) - len(dense)):
            dense = dense + (words[0],)
        tile = zip_columns(dense)
        vectors = tl.arange(0, access.fast)[None, :]
        starts = starts + vectors * VECTOR
        mask = mask & (vectors < access.packed)
    pointers = vector_pointers(base, starts, VECTOR)
    tl.store(pointers, tl.reshape(tile, pointers.shape), listed(mask))


@triton.jit
def _store(base: tl.tensor, walk: tl.tuple, access: tl.tuple, slow: tl.tuple, fast: tl.tuple, tile: tl.tensor) -> None:
    if access.row_per_warp:
        pointers, mask = word_pointers(base, walk, access, slow, fast, True)
        LANES: tl.constexpr = min(access.fast, WORD_LANES)
        words = tl.permute(tl.reshape(tile, (access.slow, access.fast // LANES, LANES)), (1, 0, 2))
        tl.store(pointers, listed(words), mask)
    else:
        _store_vectors(base, walk, access, slow, fast, tile)


@triton.jit
def load_tile(
    base: tl.tensor, walk: tl.tuple, access: tl.tuple, rows: tl.tuple, columns: tl.tuple, padding: tl.tensor
) -> tl.tensor:
    """Lanes outside the ranges hold `padding`, or anything if that is None.

    A padding other than 0 must not be a constant if words are narrower than a register: for NVIDIA, Triton
    sign-extends a negative one over its neighbours.
    """
    if access.transposed:
        tile = tl.trans(_load(base, walk, access, columns, rows, padding))
    else:
        tile = _load(base, walk, access, rows, columns, padding)
    return tile


@triton.jit
def store_tile(
    base: tl.tensor, walk: tl.tuple, access: tl.tuple, rows: tl.tuple, columns: tl.tuple, tile: tl.tensor
) -> None:
    """A tile of one row or one column is repeated to fill the block. Stores never descend."""
    if access.transposed:
        _store(base, walk, access, columns, rows, tl.broadcast_to(tl.trans(tile), (access.slow, access.fast)))
    else:
        _store(base, walk, access, rows, columns, tl.broadcast_to(tile, (access.slow, access.fast)))
