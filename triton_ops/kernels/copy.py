"""Kernels that move words unchanged: between strided tensors, and between a list and one tensor."""

import triton
import triton.language as tl

from triton_ops.kernels.indexing import locate
from triton_ops.kernels.shuffle import unzip, zip_columns
from triton_ops.kernels.tiles import load_tile, store_tile


@triton.jit
def _find_piece(pieces: tl.tuple, records: tl.tuple, program: tl.tensor) -> tl.tuple:
    """Binary search on each record's first field, its first program. A whole program takes the same branches."""
    HALF: tl.constexpr = len(records) // 2
    if len(records) == 1:
        piece, record = pieces[0], records[0]
    elif program < records[HALF][0]:
        piece, record = _find_piece(pieces[:HALF], records[:HALF], program)
    else:
        piece, record = _find_piece(pieces[HALF:], records[HALF:], program)
    return piece, record


@triton.jit
def _fill_walk(slots: tl.tuple, fields: tl.tuple) -> tl.tuple:
    slow = [[fields[slot] for slot in axis] for axis in slots[1]]
    fast = [[fields[slot] for slot in axis] for axis in slots[2]]
    return fields[slots[0]], slow, fast


@triton.jit
def strided_copy(
    whole: tl.tensor,
    pieces: tl.tuple,
    records: tl.tuple,
    shared: tl.tuple,
    slots: tl.tuple,
    load: tl.tuple,
    store: tl.tuple,
    GATHER: tl.constexpr,
    ZEROS: tl.constexpr,
    first_program: tl.tensor,
) -> None:
    """Copy pieces into `whole` (GATHER) or out of it, one tile per program. A plain copy is a list of one.

    Integers that differ between pieces are in `records` and the others in `shared`, which keeps 64 pieces
    within the limit on kernel parameters. `slots` says at compile time where each one is. With ZEROS, a piece
    that has no readable rows stands for zeros.
    """
    program = first_program + tl.program_id(0)
    piece, record = _find_piece(pieces, records, program)
    fields = record + shared
    rows, columns, _split = locate(program - record[0], [fields[slot] for slot in slots.grid])
    source = piece if GATHER else whole
    target = whole if GATHER else piece
    readable = (rows[0], tl.minimum(rows[1], fields[slots.readable])) if ZEROS else rows
    tile = load_tile(source, _fill_walk(slots.source, fields), load, readable, columns, 0 if ZEROS else None)
    store_tile(target, _fill_walk(slots.target, fields), store, rows, columns, tile)


@triton.jit
def weave(
    whole: tl.tensor,
    planes: tl.tuple,
    grid: tl.tuple,
    whole_walk: tl.tuple,
    origins: tl.tuple,
    lengths: tl.tuple,
    plane_axes: tl.tuple,
    whole_access: tl.tuple,
    plane_access: tl.tuple,
    GATHER: tl.constexpr,
    first_program: tl.tensor,
) -> None:
    """Interleave planes into the columns of `whole` (GATHER), or the reverse.

    One program handles every plane, so that narrow pieces do not share a sector between programs.
    `plane_axes` has one entry for each plane, or one for all. A plane of length 0 is zeros, or is skipped.
    """
    rows, columns, _split = locate(first_program + tl.program_id(0), grid)
    values = () if GATHER else unzip(load_tile(whole, whole_walk, whole_access, rows, columns, None))
    for lane in tl.static_range(len(planes)):
        walk = (origins[lane], ((1, 0, 0, 0, 0),), plane_axes[lane % len(plane_axes)])
        present = (rows[0], tl.minimum(rows[1], lengths[lane]))
        if GATHER:
            values = values + (load_tile(planes[lane], walk, plane_access, present, (0, 1), 0),)
        else:
            store_tile(planes[lane], walk, plane_access, present, (0, 1), values[lane])
    if GATHER:
        for _padding in tl.static_range(whole_access.fast - len(planes)):
            values = values + (values[0],)
        store_tile(whole, whole_walk, whole_access, rows, columns, zip_columns(values))
