"""Plans for `realigned_copy`, which takes over where `strided_copy` would move narrow words singly.

Each method offers what it can do for a transfer, with the tile that the speed model's arithmetic likes best.
"""

import math

from triton_ops.ops.copy.arguments import Realign
from triton_ops.ops.copy.plan.boxes import Transfer
from triton_ops.ops.copy.plan.realign.options import REGISTER_BYTES, Option, Stretch, has_byte_permutation
from triton_ops.ops.copy.plan.realign.periods import period_options
from triton_ops.ops.copy.plan.realign.runs import run_options
from triton_ops.ops.copy.plan.realign.transposes import transpose_options
from triton_ops.tiling.arguments import INTEGER, Access, Const, Piece, Span, constant
from triton_ops.tiling.grids import Edge, cover, grid_signature
from triton_ops.tiling.launch import Binary, Config, Hardware, Launch, once_a_kind
from triton_ops.tiling.operands import Pattern
from triton_ops.tiling.pieces import Sharing, pack, packed_signature
from triton_ops.tiling.tracks import count, distinct_count, extent
from triton_ops.tiling.varying import common_divisor, per_piece, piecewise, total

# No window may reach both ends of its tensor.
_LEAST_EXTENT_BYTES = 128
# Per 16 bytes. With more, most lanes are idle, and moving words singly is no worse.
_MOST_INSTRUCTIONS = 200


def _row_step(how: Realign) -> int:
    return 1 if how.method == "periods" else how.rows


@once_a_kind
def _binary(
    how: Realign,
    tile: tuple[int, int],
    source: tuple[Pattern, Access],
    target: tuple[Pattern, Access],
    sizes: int,
    sharing: Sharing,
    gather: bool,
    num_warps: int,
    registers: int | None,
) -> Binary:
    reading, writing = (side.walk(access) for side, access in (source, target))
    pointers = [side.pointer(access) for side, access in (source, target)]
    grid = grid_signature(Edge.of(_row_step(how)))
    piece = Piece(grid, reading, writing, Const(0), Span(INTEGER, INTEGER), (INTEGER,) * sizes)
    each, whole = pointers if gather else pointers[::-1]
    signature = (whole, (each,) * sharing.length, *packed_signature(piece, sharing), Const(gather), constant(how))
    return Binary("realigned_copy", num_warps, 32, tile, signature, registers)


def _launch(transfer: Transfer, option: Option, owned: Span, num_warps: int, native: bool) -> Launch:
    design, source, target, row_count, column_count, column_span, sizes = option
    (whole, pieces, gather), (load, store) = transfer.ends, option.accesses()
    programs, *integers = piecewise(cover, row_count, _row_step(design.how), column_count, column_span, 32)
    integers += [*source.integers(load, 32), *target.integers(store, 32), *owned, *sizes]
    programs, sharing, packed = pack(programs, integers, len(pieces), False)
    sides = (source.pattern, load), (target.pattern, store)
    start = transfer.word_bytes * common_divisor([owned.first])
    head = not design.how.source_bytes and math.gcd(start, transfer.source.alignment) % REGISTER_BYTES > 0
    how, warps = design.how._replace(head=head, native=native), num_warps * design.warp_factor
    return Launch(
        _binary(how, option.tile(), *sides, len(sizes), sharing, gather, warps, design.registers),
        programs,
        (whole, *pieces, *[pieces[-1]] * (sharing.length - len(pieces))),  # type: ignore[arg-type]
        packed,
        transfer.word_bytes * total(distinct_count(transfer.source.track), len(pieces)),
        transfer.word_bytes * total(count(transfer.target.track), len(pieces)),
        ((Stretch(column_span * transfer.word_bytes), None),)
        if design.how.method == "periods"
        else ((source, load), (target, store)),
    )


def realigned_launch(transfer: Transfer, config: Config, hardware: Hardware) -> Launch | None:
    """For a transfer of 1- or 2-byte words, with 32-bit indices. None if no method suits it."""
    if None in transfer.ends.pieces or transfer.conversion:
        return None
    owned = extent(transfer.source.origin, transfer.source.track)
    is_short = min(per_piece(owned.end + owned.first * -1, 1)) * transfer.word_bytes < _LEAST_EXTENT_BYTES
    offered = [
        option
        for method in (run_options, transpose_options, period_options)
        for option in method(transfer, config, hardware)
        if option.design.instructions <= _MOST_INSTRUCTIONS
        and not (is_short and (option.design.how.method, option.design.how.depth) != ("runs", 1))
    ]
    if not offered:
        return None
    best = max(offered, key=lambda option: option.design.merit)
    return _launch(transfer, best, owned, config.num_warps, has_byte_permutation(hardware))
