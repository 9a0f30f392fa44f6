"""Plans for `kernel.realign.transposes`."""

from collections.abc import Iterator
from typing import NamedTuple

from triton_ops.ops.copy.arguments import Realign
from triton_ops.ops.copy.plan.boxes import Transfer
from triton_ops.ops.copy.plan.realign import options
from triton_ops.ops.copy.plan.realign.options import AXIS_INSTRUCTIONS, REGISTER_BYTES, Design, Option
from triton_ops.tiling.grids import coarse, thread_count
from triton_ops.tiling.launch import Config, Hardware, once_a_kind
from triton_ops.tiling.layout import VECTOR_BYTES, Track, by_stride, ceil_div, division_constants, next_power_of_two
from triton_ops.tiling.operands import Pattern, make_operand
from triton_ops.tiling.tracks import count, fused_suffix, merged

_THREAD_COLUMNS = 16
_GOOD_RUN_BYTES = 1024
# For each register of the tile, by the bytes to which that side is aligned.
_LOAD_INSTRUCTIONS = {VECTOR_BYTES: 4, REGISTER_BYTES: 9, 0: 17}
_STORE_INSTRUCTIONS = {VECTOR_BYTES: 4, REGISTER_BYTES: 8, 0: 11}
_RECORD_INSTRUCTIONS = 8
# Enough for all of a thread's windows to be in flight together.
_WINDOW_REGISTERS = 64
_MOST_THREADS, _MANY_TILES_BYTES = 512, 1 << 25
# Fewer programs overlap their loads and stores less. This is assumed.
_LARGER_TILE_SHARE = 0.99


class _Kind(NamedTuple):
    source: Pattern
    target: Pattern
    run: int  # coarse, of the source
    runs: int  # coarse
    column_count: int  # coarse
    pitch: int  # as in `Realign`
    even: bool
    dense_source: bool  # neighbouring columns' runs follow each other
    dense_target: bool  # its rows do
    many_tiles: bool  # even the largest fill the GPU several times


def _padded(registers: int, slots: int, dense_source: bool) -> int:
    """The slots that a run takes. Where runs follow each other, a tile that can hold them whole does."""
    return next_power_of_two(registers) if dense_source and registers <= slots else registers


def _shapes(kind: _Kind, how: Realign, registers: int, threads: int, hardware: Hardware) -> Iterator[Design]:
    """Each way to lay out a tile of this many registers."""
    source, target, words = kind.source, kind.target, REGISTER_BYTES // kind.source.word_bytes
    per_register = _RECORD_INSTRUCTIONS if kind.pitch else _LOAD_INSTRUCTIONS[how.source_bytes]
    per_register += _STORE_INSTRUCTIONS[how.target_bytes] + AXIS_INSTRUCTIONS * (source.slow_rank - 1) * (how.depth > 1)
    run_bytes, row_bytes = kind.run * source.word_bytes, kind.column_count * source.word_bytes
    least = max(how.source_bytes // REGISTER_BYTES, 1)
    for slots in (least << power for power in range(8)):
        columns = registers // (slots * words)
        ends = 0 if how.target_bytes else max(2 * slots * words * words, threads)
        if columns < max(how.depth, 4) or (ends > 8 * threads and slots > least):
            break
        instructions = threads * options.PROLOGUE_INSTRUCTIONS + registers * per_register
        instructions += ends * options.END_INSTRUCTIONS
        padded = _padded(ceil_div(kind.run, words), slots, kind.dense_source)
        busy = kind.run / (padded * words) * options.busy_share(kind.runs * padded, slots)
        busy *= options.busy_share(row_bytes, columns * REGISTER_BYTES)
        read, written = min(run_bytes, slots * REGISTER_BYTES), min(row_bytes, columns * REGISTER_BYTES)
        sides = (
            options.run_share(read * columns * words if kind.dense_source and read == run_bytes else read, source),
            options.run_share(written * slots if kind.dense_target and written == row_bytes else written, target),
        )
        # One slot with many columns takes fewer registers than several with few.
        depth = min(registers // (threads * words), columns) if how.depth > 1 and not kind.pitch else how.depth
        shaped = how._replace(rows=slots, columns=columns, depth=depth)
        yield options.judged(shaped, hardware, instructions, 2 * registers * REGISTER_BYTES * busy, *sides)


@once_a_kind
def _design(kind: _Kind, config: Config, hardware: Hardware) -> Design:
    threads, words = thread_count(config, hardware), REGISTER_BYTES // kind.source.word_bytes
    source_bytes = 0 if kind.pitch else options.aligned_bytes(kind.source)
    target_bytes = options.aligned_bytes(kind.target)
    # A skewed target needs a few columns twice, so a thread takes many columns and only one register of each.
    wide_loads = source_bytes == VECTOR_BYTES and target_bytes > 0
    source_bytes, depth = (source_bytes, 1) if wide_loads else (min(source_bytes, 4), _THREAD_COLUMNS // words)
    record = kind.run if kind.pitch else 0
    how = Realign("transpose", 0, 0, source_bytes, target_bytes, depth, kind.even, record, kind.pitch, kind.runs == 1)
    usual, large = options.tile_bytes(config, hardware), options.large_tile_bytes(config, hardware)
    tiles = [(large if kind.pitch else usual, 1)]
    if kind.many_tiles and not kind.pitch and min(source_bytes, target_bytes) < VECTOR_BYTES:
        # Runs that start inside a sector may be worth a larger tile. Windows leave a thread no room for more.
        tiles += [(large, 1)] if source_bytes else []
        tiles += [(2 * (large if source_bytes else usual), 2)] if 2 * threads <= _MOST_THREADS else []
    designs = [
        design._replace(share=design.share * _LARGER_TILE_SHARE ** (size // usual - 1), warp_factor=factor)
        for size, factor in tiles
        for design in _shapes(kind, how, size // REGISTER_BYTES, threads * factor, hardware)
    ]
    windows = not source_bytes and not kind.pitch and usual < large
    return options.best(designs)._replace(registers=_WINDOW_REGISTERS if windows else None)


def _edges(track: Track, order: list[int], most_columns: int, word_bytes: int) -> tuple[list[int], int]:
    """The axes of the source's run, innermost first, and how many of the last axes make the target's.

    The shorter one grows, until both are long or neither can.
    """
    run, columns = order[:1], 1
    while True:
        run_length, column_count = count([track[position] for position in run]), count(track[-columns:])
        following = order[len(run)] if len(run) < len(order) else len(track)
        run_grows = following < len(track) - columns and track[following].stride == run_length
        columns_grow = columns < most_columns and len(track) - columns - 1 not in run
        run_grows &= run_length * word_bytes < _GOOD_RUN_BYTES
        columns_grow &= column_count * word_bytes < _GOOD_RUN_BYTES
        if run_grows and (run_length <= column_count or not columns_grow):
            run.append(following)
        elif columns_grow:
            columns += 1
        else:
            return run, columns


def transpose_options(transfer: Transfer, config: Config, hardware: Hardware) -> Iterator[Option]:
    track, word_bytes, words = transfer.source.track, transfer.word_bytes, REGISTER_BYTES // transfer.word_bytes
    if len(transfer.ends.pieces) > 1 or transfer.target.track[-1].stride != 1 or any(axis.shift for axis in track):
        return
    order = by_stride(track)
    if not order or order[0] == len(track) - 1 or track[order[0]].stride != 1:
        return
    pitch = track[-1].stride if track[order[0]].size <= track[-1].stride <= words else 0
    # One window must hold neighbouring records, so their columns have a single axis.
    run, columns = (order[:1], 1) if pitch else _edges(track, order, fused_suffix(transfer.target.track), word_bytes)
    rows = [position for position in range(len(track) - columns) if position not in run] + run[::-1]
    (origin, reads, alignment), (target_origin, writes, target_alignment) = transfer.source, transfer.target
    slow, fast = merged(reads[-columns:]), merged([reads[position] for position in rows])
    source = make_operand(origin, slow, fast, word_bytes, alignment, True, True)
    slow, fast = merged([writes[position] for position in rows]), merged(writes[-columns:])
    target = make_operand(target_origin, slow, fast, word_bytes, target_alignment, False, True)
    length, column_count = source.fast[-1].size, count(target.fast)
    if column_count < _THREAD_COLUMNS:
        return
    pitch *= length <= pitch
    runs = count(source.fast[:-1])
    even = (
        len(target.slow) == 1 or target.slow[-1].size == length or target.slow[-1].size % words == length % words == 0
    )
    dense = 0 < source.slow[-1].stride <= max(length, pitch), target.slow[-1].stride == column_count
    many_tiles = runs * length * column_count * word_bytes >= _MANY_TILES_BYTES
    sizes = coarse(length), coarse(runs), coarse(column_count)
    kind = _Kind(source.pattern, target.pattern, *sizes, pitch, even, *dense, many_tiles)
    design = _design(kind, config, hardware)
    registers = _padded(ceil_div(length, words), design.how.rows, dense[0])
    padding = (length, registers, *division_constants(registers, 32))
    yield Option(design, source, target, runs * registers, column_count, design.how.columns * words, padding)
