"""Plans for `kernel.realign.runs`: both sides run along the same axis, but do not line up."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from triton_ops.ops.copy.arguments import Realign
from triton_ops.ops.copy.plan.boxes import Transfer
from triton_ops.ops.copy.plan.realign import options
from triton_ops.ops.copy.plan.realign.options import AXIS_INSTRUCTIONS, Design, Option
from triton_ops.tiling.grids import coarse, thread_count
from triton_ops.tiling.launch import Config, Hardware, once_a_kind
from triton_ops.tiling.layout import VECTOR_BYTES, ceil_div
from triton_ops.tiling.operands import Pattern, make_operand
from triton_ops.tiling.tracks import count, fused_suffix, merged
from triton_ops.tiling.varying import largest, per_piece

_MOST_WINDOWS = 3
# Each shape of tile is a binary, so their rows come in steps of 2 to this power.
_SHAPE_STEP = 3
_VECTOR_INSTRUCTIONS, _FURTHER_WINDOW_INSTRUCTIONS = 36, 55
# From here on a row's ends cost less than a second window for every vector would.
_LONG_RUN_BYTES = 2048


class _Kind(NamedTuple):
    source: Pattern
    target: Pattern
    row_count: int  # coarse
    column_count: int
    windows: int
    repeats: int  # coarse: neighbouring rows that have the same source
    evenness: int  # the pieces' mean size over the largest, in eighths
    dense_target: bool  # its rows follow each other


@once_a_kind
def _design(kind: _Kind, config: Config, hardware: Hardware) -> Design:
    source, target, threads = kind.source, kind.target, thread_count(config, hardware)
    vectors, row_bytes = options.tile_bytes(config, hardware) // VECTOR_BYTES, kind.column_count * source.word_bytes
    target_bytes = VECTOR_BYTES if options.aligned_bytes(target) == VECTOR_BYTES else 0
    if kind.row_count >= 1 << _SHAPE_STEP:
        # Beyond this, a longer tile gains too little to be worth compiling.
        row_bytes = min(row_bytes, _LONG_RUN_BYTES)
    per_vector = _VECTOR_INSTRUCTIONS + (kind.windows - 1) * _FURTHER_WINDOW_INSTRUCTIONS
    per_row = AXIS_INSTRUCTIONS * (source.slow_rank + target.slow_rank - 2)
    designs: list[Design] = []
    for rows in (1 << power for power in range(0, vectors.bit_length(), _SHAPE_STEP)):
        columns = vectors // rows
        ends = 0 if target_bytes else max(2 * rows * VECTOR_BYTES // source.word_bytes, threads)
        if ends > 8 * threads and designs:
            break
        instructions = threads * options.PROLOGUE_INSTRUCTIONS + vectors * (per_vector + per_row * (rows > 1))
        instructions += ends * (options.END_INSTRUCTIONS + per_row)
        busy = kind.evenness / 8 * options.busy_share(kind.row_count, rows)
        busy *= options.busy_share(row_bytes, columns * VECTOR_BYTES)
        run = min(row_bytes, columns * VECTOR_BYTES)
        written = run * rows if kind.dense_target and run == row_bytes else run
        # A source that several programs read is read several times.
        reread = (1 + 1 / kind.repeats) / (1 + 1 / min(kind.repeats, rows))
        sides = options.run_share(run, source) * reread, options.run_share(written, target) * reread
        how = Realign("runs", rows, columns, 0, target_bytes, kind.windows)
        designs.append(options.judged(how, hardware, instructions, 2 * vectors * VECTOR_BYTES * busy, *sides))
    return options.best(designs)


def _option(
    transfer: Transfer, rows: Sequence[int], columns: int, windows: int, config: Config, hardware: Hardware
) -> Option:
    """The last `columns` axes lie along the columns."""
    source, target = (
        make_operand(
            box.origin,
            merged([box.track[position] for position in rows]),
            merged(box.track[-columns:]) if box is transfer.target and columns > 1 else box.track[-columns:],
            transfer.word_bytes,
            box.alignment,
            False,
            True,
        )
        for box in (transfer.source, transfer.target)
    )
    row_count, column_count = count(target.slow), count(target.fast)
    sizes = per_piece(column_count, 1)
    kind = _Kind(
        source.pattern,
        target.pattern,
        coarse(largest(row_count)),
        coarse(largest(column_count)),
        windows,
        1 if source.slow[-1].stride else coarse(largest(source.slow[-1].size)),
        ceil_div(8 * sum(sizes), len(sizes) * max(sizes)) if largest(column_count) < _LONG_RUN_BYTES else 8,
        target.slow[-1].stride == column_count,
    )
    design = _design(kind, config, hardware)
    span = design.how.columns * VECTOR_BYTES // transfer.word_bytes
    return Option(design, source, target, row_count, column_count, span)


def run_options(transfer: Transfer, config: Config, hardware: Hardware) -> Iterator[Option]:
    """A row for each run. Or, where runs are short and adjoin in the target, rows of many."""
    track = transfer.source.track
    size, stride, shift = track[-1]
    if stride not in (1, -1) or transfer.target.track[-1].stride != 1:
        return
    joints = VECTOR_BYTES // transfer.word_bytes - 1  # between the words of a vector
    if largest(size) <= joints // 2:
        return
    if largest(size) > joints:
        rows = sorted(range(len(track) - 1), key=lambda position: track[position].stride == 0)
        yield _option(transfer, rows, 1, 2 if shift else 1, config, hardware)
    shortest = min(per_piece(size, 1))
    if shortest * transfer.word_bytes < _LONG_RUN_BYTES and (columns := fused_suffix(transfer.target.track)) > 1:
        seams = ceil_div(joints, shortest)
        if shift:
            seams = 1 if min(shift, size - shift) >= joints else 2 * seams
        if seams < _MOST_WINDOWS:
            yield _option(transfer, range(len(track) - columns), columns, seams + 1, config, hardware)
