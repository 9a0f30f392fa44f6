"""Plans for `kernel.realign.periods`: a short stretch is rearranged, and the next one alike, many times over."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from triton_ops.ops.copy.arguments import Realign
from triton_ops.ops.copy.plan.boxes import Transfer
from triton_ops.ops.copy.plan.realign import options
from triton_ops.ops.copy.plan.realign.options import AXIS_INSTRUCTIONS, REGISTER_BYTES, Design, Option
from triton_ops.tiling.grids import coarse, thread_count
from triton_ops.tiling.launch import Config, Hardware, once_a_kind
from triton_ops.tiling.layout import SECTOR_BYTES
from triton_ops.tiling.operands import make_operand
from triton_ops.tiling.tracks import count, distinct_count, extent, fused_suffix, merged

_LONGEST_PERIOD_BYTES = 1024
_LOAD_INSTRUCTIONS, _STORE_INSTRUCTIONS, _PICK_INSTRUCTIONS = 6, 4, 2


class _Kind(NamedTuple):
    word_bytes: int
    source_words: int  # of one period
    target_words: int
    periods: int  # coarse, of one row
    rank: int
    skewed: bool  # the source's rows may start inside a register
    descending: bool
    ragged: bool  # the target's rows end inside a register


@once_a_kind
def _design(kind: _Kind, config: Config, hardware: Hardware) -> tuple[Design, int] | None:
    """With the periods in each row of the tile, which must fill whole registers on both sides."""
    words, threads = REGISTER_BYTES // kind.word_bytes, thread_count(config, hardware)
    registers = options.large_tile_bytes(config, hardware) // REGISTER_BYTES
    least = words // math.gcd(words, kind.source_words, kind.target_words)
    target_bytes, found = 0 if kind.ragged else REGISTER_BYTES, {}
    for loaded, stored in ((4, 4), (2, 4), (1, 4), (4, 2), (4, 1)):
        loaded, stored = registers * loaded // 4, registers * stored // 4
        for columns in (threads, 2 * threads, 4 * threads):
            rows = stored // columns
            periods = min(
                columns * words // kind.target_words, (loaded // rows - kind.skewed) * words // kind.source_words
            )
            if periods := periods // least * least:
                instructions = threads * (options.PROLOGUE_INSTRUCTIONS + kind.ragged * options.END_INSTRUCTIONS)
                instructions += loaded * _LOAD_INSTRUCTIONS + columns * words * kind.rank * AXIS_INSTRUCTIONS
                instructions += stored * (_STORE_INSTRUCTIONS + words * _PICK_INSTRUCTIONS)
                moved = rows * periods * 2 * kind.target_words * kind.word_bytes
                how = Realign("periods", rows, columns, 0, target_bytes, loaded, descending=kind.descending)
                # The tile's length is no power of two, so a coarse size may lie on either side of it.
                busy = min(options.busy_share(kind.periods * share // 7, rows * periods) for share in (7, 8))
                found[options.judged(how, hardware, instructions, moved * busy)] = periods
    return max(found.items(), key=lambda item: item[0].merit, default=None)


def period_options(transfer: Transfer, config: Config, hardware: Hardware) -> Iterator[Option]:
    (origin, track, alignment), word_bytes = transfer.source, transfer.word_bytes
    writes = transfer.target.track
    if len(transfer.ends.pieces) > 1 or writes[-1].stride != 1:
        return
    # The axis that counts periods is the outermost one that can.
    for outer in range(len(track) - fused_suffix(writes), len(track)):
        (periods, stride, shift), period = track[outer], track[outer + 1 :]
        if shift or count(period) * word_bytes > _LONGEST_PERIOD_BYTES:
            continue
        lowest, end = extent(0, period)
        gaps = abs(stride) - distinct_count(period)
        if end - lowest <= abs(stride) and (gaps * word_bytes < SECTOR_BYTES or 8 * gaps <= abs(stride)):
            break
    else:
        return
    words = REGISTER_BYTES // word_bytes
    slow, fast = merged(writes[:outer]), merged(writes[outer:])
    starts = [transfer.target.origin, *[axis.stride for axis in slow if axis.size > 1]]
    if transfer.target.alignment < REGISTER_BYTES or math.gcd(*starts) % words:
        return
    # A row of descending periods starts a whole number of registers below this.
    start = origin + lowest - min(stride, 0)
    skewed = alignment < REGISTER_BYTES or math.gcd(start, *[axis.stride for axis in track[:outer]]) % words > 0
    sizes = abs(stride), count(period), coarse(periods), len(track) - outer
    kind = _Kind(word_bytes, *sizes, skewed, stride < 0, count(fast) % words > 0)
    if found := _design(kind, config, hardware):
        design, in_a_row = found
        source = make_operand(origin, merged(track[:outer]), track[outer:], word_bytes, alignment, False, True)
        target = make_operand(transfer.target.origin, slow, fast, word_bytes, transfer.target.alignment, False, True)
        row_words = in_a_row * kind.target_words
        length = (periods - 1) * abs(stride) + end - lowest
        stretches = (lowest + (in_a_row - 1) * min(stride, 0), in_a_row * stride, row_words, length)
        yield Option(design, source, target, count(slow), count(fast), design.how.rows * row_words, stretches)
