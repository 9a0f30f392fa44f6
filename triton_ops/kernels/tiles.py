"""Loading and storing a [rows, columns] tile of any strided tensor. Every kernel reaches memory through here.

A tensor is described by a `walk`, (origin, slow axes, fast axes), and a compile-time `access`: see
`plans.tiling.Access`. `rows`, `columns`, `slow` and `fast` are `(first, end)` index ranges.
"""

import triton
import triton.language as tl

from triton_ops.kernels.indexing import offsets
from triton_ops.kernels.shuffle import reverse_vectors, unzip, zip_columns


@triton.jit
def _vector_starts(
    walk: tl.tuple, access: tl.tuple, slow: tl.tuple, fast: tl.tuple, SLOW_STEP: tl.constexpr, FAST_STEP: tl.constexpr
) -> tl.tuple:
    slow_index = slow[0] + tl.arange(0, access.slow // SLOW_STEP) * SLOW_STEP
    fast_index = fast[0] + tl.arange(0, access.fast // FAST_STEP) * FAST_STEP
    slow_offset = walk[0] + offsets(slow_index, walk[1], access.wrap)
    starts = slow_offset[:, None] + offsets(fast_index, walk[2], access.wrap)[None, :]
    if starts.numel == 1:
        # The compiler makes a lone offset a scalar, and then rejects a hint of rank 2.
        starts = starts // access.vector * access.vector
    elif access.vector > 1:
        # The planner has proved this on the host.
        starts = tl.multiple_of(starts, (access.vector, access.vector))
    return starts[:, :, None], ((slow_index < slow[1])[:, None] & (fast_index < fast[1])[None, :])[:, :, None]


@triton.jit
def _word_pointers(
    base: tl.tensor, walk: tl.tuple, access: tl.tuple, slow: tl.tuple, fast: tl.tuple, EXACT: tl.constexpr
) -> tl.tuple:
    """Pointers and a mask for single words along one axis. Unless EXACT, the last row may stand for those past it.

    Their shape is [repeats, slow, lanes, 1]. The compiler then gives each warp rows of its own, and a thread's
    words in a row share one address.
    """
    LANES: tl.constexpr = min(access.fast, 32)
    slow_index = slow[0] + tl.arange(0, access.slow)[None, :, None, None]
    ahead = tl.arange(0, access.fast // LANES)[:, None, None, None] * LANES + tl.arange(0, LANES)[None, None, :, None]
    mask = ahead < fast[1] - fast[0]
    if EXACT or access.fast < 4 * LANES:
        mask = mask & (slow_index < slow[1])
    else:
        # A thread has few predicate registers, and this way its rows share them.
        slow_index = tl.minimum(slow_index, slow[1] - 1)
    row = walk[0] + offsets(slow_index, walk[1], access.wrap)
    if access.wrap:
        pointers = base + (row + offsets(fast[0] + ahead, walk[2], True))
    else:
        # Added to the pointer, `ahead` becomes a constant in each instruction. Added to a 32-bit offset, it might wrap.
        pointers = (base + (row + offsets(fast[0], walk[2], False))) + offsets(ahead, walk[2], False)
    return pointers, mask


@triton.jit
def _load(
    base: tl.tensor, walk: tl.tuple, access: tl.tuple, slow: tl.tuple, fast: tl.tuple, padding: tl.tensor
) -> tl.tensor:
    VECTOR: tl.constexpr = access.vector
    lanes = tl.arange(0, VECTOR)[None, None, :]
    if VECTOR == 1 and len(walk[2]) == 1:
        pointers, mask = _word_pointers(base, walk, access, slow, fast, padding is not None)
        tile = tl.permute(tl.load(pointers, mask, padding), (1, 0, 2, 3))
    elif access.packed == 0:
        starts, mask = _vector_starts(walk, access, slow, fast, 1, VECTOR)
        tile = tl.load(base + starts + lanes, mask, padding)
        if access.reverse:
            tile = reverse_vectors(tile)
    elif access.packed == access.fast and not (access.reverse or access.descending):
        starts, mask = _vector_starts(walk, access, slow, fast, VECTOR // access.fast, access.fast)
        tile = tl.load(base + starts + lanes, mask, padding)
    else:
        # VECTOR records of `packed` words fill `packed` vectors. One thread reads them and pads each record.
        GROUPS: tl.constexpr = access.slow // VECTOR
        starts, mask = _vector_starts(walk, access, slow, fast, VECTOR, access.fast)
        words = ()
        for vector in tl.static_range(access.packed):
            loaded = tl.load(base + starts + (vector * VECTOR + lanes), mask, padding)
            words = words + unzip(tl.reshape(loaded, (GROUPS, VECTOR)))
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
    lanes = tl.arange(0, VECTOR)[None, None, :]
    if access.packed == 0:
        starts, mask = _vector_starts(walk, access, slow, fast, 1, VECTOR)
    elif access.packed == access.fast:
        starts, mask = _vector_starts(walk, access, slow, fast, VECTOR // access.fast, access.fast)
    else:
        # Close the gaps between records. The padding gathers into whole vectors, which are masked.
        starts, mask = _vector_starts(walk, access, slow, fast, VECTOR, access.fast)
        words = unzip(tl.reshape(tile, (access.slow // VECTOR, VECTOR * access.fast)))
        dense = ()
        for record in tl.static_range(VECTOR):
            for word in tl.static_range(access.packed):
                dense = dense + (words[record * access.fast + word],)
        for _padding in tl.static_range(len(words) - len(dense)):
            dense = dense + (words[0],)
        tile = zip_columns(dense)
        vectors = tl.arange(0, access.fast)[None, :, None]
        starts = starts + vectors * VECTOR
        mask = mask & (vectors < access.packed)
    pointers = base + starts + lanes
    tl.store(pointers, tl.reshape(tile, pointers.shape), mask)


@triton.jit
def _store(base: tl.tensor, walk: tl.tuple, access: tl.tuple, slow: tl.tuple, fast: tl.tuple, tile: tl.tensor) -> None:
    if access.vector == 1 and len(walk[2]) == 1:
        pointers, mask = _word_pointers(base, walk, access, slow, fast, True)
        words = tl.reshape(tile, (access.slow, pointers.shape[0], pointers.shape[2], 1))
        tl.store(pointers, tl.permute(words, (1, 0, 2, 3)), mask)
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
