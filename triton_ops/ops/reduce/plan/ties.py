"""Plans for `kernel.ties`: one launch if the ties are known or a segment fits in a program, else a count first."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from triton_ops.ops.reduce.arguments import TieRule
from triton_ops.ops.reduce.plan.cost import SegmentsKind, Tiling, Work, launch_microseconds
from triton_ops.ops.reduce.plan.gradients import GradientPlan, SegmentLoop
from triton_ops.ops.reduce.plan.reduce import COUNT_BYTES, HALF_DTYPES, Pass, Side
from triton_ops.ops.reduce.plan.segments import Segments, variant_of
from triton_ops.ops.reduce.plan.tiles import Choice, choose
from triton_ops.tiling.launch import Config, Hardware, Launch, Schedule, once_a_kind
from triton_ops.tiling.layout import Layout, ceil_div
from triton_ops.tiling.operands import Operand

# A program remembers its ties as one bit per tile, in an int32.
_MOST_TILES = 32
# Up to this length a segment fits in one program whatever its layout, so the backward pass counts its own ties.
LONGEST_UNCOUNTED_SEGMENT = 256


class TiesKind(NamedTuple):
    segments: SegmentsKind
    known: bool  # the forward pass has counted the ties
    absolute: bool
    pairs: bool
    unlike: bool  # the result is not laid out as x is
    crossed: bool  # nor does it run in the same direction
    family: str = "ties"

    @property
    def variant(self) -> str:
        return f"{'known' if self.known else 'counting'}-{variant_of(self.segments)}"


class _Works(NamedTuple):
    counting: Work
    writing: Work
    both: Choice | None  # in one launch, if that is possible and quicker


@once_a_kind
def _works(kind: TiesKind, config: Config, hardware: Hardware) -> _Works:
    segments, known, absolute, pairs, unlike, crossed, _ = kind
    widening, registers = segments.x.word_bytes < 4, max(segments.x.word_bytes // 4, 1)
    counting = Work(2 + widening, 10, 1, registers + 1, 4, pairs)
    writing = Work(2 + 2 * widening + 2 * absolute, 40, 0, (3 + absolute) * registers, 0, pairs)
    writing = writing._replace(combines=False, writes=True, unlike=unlike, crossed=crossed)
    if known:
        return _Works(counting, writing, None)
    fused = writing._replace(
        word_instructions=counting.word_instructions + writing.word_instructions + 1,
        lane_registers=1 + absolute,
        partial_bytes=None,
        combines=True,
        most_tiles=_MOST_TILES,
    )
    both = choose(segments, fused, config, hardware)
    if segments.length <= LONGEST_UNCOUNTED_SEGMENT and math.isfinite(both.microseconds):
        return _Works(counting, writing, both)
    apart = sum(choose(segments, work, config, hardware).microseconds for work in (counting, writing))
    return _Works(counting, writing, both if both.microseconds <= apart + launch_microseconds(segments) else None)


class TieGradientPlan(GradientPlan):
    """Takes the layouts of x, out, out_grad, the counts of ties if they are known, and the result."""

    kind: TiesKind
    shortlist_length = 2  # a candidate can take three binaries

    def __init__(self, layouts: Sequence[Layout], axes: Sequence[int], nan_equal: bool, absolute: bool) -> None:
        x = layouts[0]
        self.rule, self.last, known = TieRule(x.dtype, nan_equal, absolute), len(layouts) - 1, len(layouts) == 5
        super().__init__(layouts, axes, known)
        self.kind = TiesKind(self.segments.kind, known, absolute, x.dtype in HALF_DTYPES, self.unlike, self.crossed)

    def _launch(
        self, segments: Segments, tiling: Tiling, trips: int, per_segment: Sequence[Operand | None], counts: int
    ) -> Launch:
        """`per_segment` is out and the counts, to count them; or out, out_grad and the counts if there are any.

        `counts` is their position among the call's tensors.
        """
        x, rows, loop = segments.x, self.segments.row_count, SegmentLoop(segments, tiling, trips, self.bits)
        count_bytes = per_segment[-1].pattern.word_bytes if per_segment[-1] else 0
        if len(per_segment) == 2:
            written = segments.row_count * ceil_div(segments.length, trips * tiling.trip_columns) * count_bytes
            moved = self.read_bytes + rows * x.pattern.word_bytes, written
            return loop.launch("count_ties", self.rule, (x, *per_segment, None), (0, 1, counts), moved)
        operands = x, *per_segment, self.x_grad if self.unlike else x
        positions = (0, 1, 2, counts, self.last) if count_bytes else (0, 1, 2, self.last)
        moved = self.read_bytes + rows * (2 * x.pattern.word_bytes + count_bytes), self.segments.size_bytes
        return loop.launch("tie_gradient", self.rule, operands, positions, moved)

    def _counting(self, work: Work, config: Config, hardware: Hardware) -> tuple[Schedule, int]:
        """Leaves each segment's count in the first scratch buffer. Also returns the bytes of a count."""
        segments, choice, (out, _) = self._arranged(work, config, hardware)
        word_bytes, rows, position = self.bits // 8, self.segments.row_count, self.last + 1
        splits, trips = segments.shared_out(choice, word_bytes)
        partials = segments.per_split(splits, word_bytes)
        if splits == 1 and not segments.deferred:
            launch = self._launch(segments, choice.tiling, trips, (out, partials), position)
            return Schedule((launch,), (rows * word_bytes,)), word_bytes
        launch = self._launch(segments, choice.tiling, trips, (out, partials), position + 1)
        source = Side(partials, f"int{self.bits}", (position + 1,))
        result = Side(self.segments.per_split(1, COUNT_BYTES), "int64", (position,))
        adding = Pass("sum", "int64", source, result, self.segments.length, position + 2)
        rest = adding.combining(segments, splits, hardware)
        scratch_bytes = (rows * COUNT_BYTES, segments.row_count * splits * word_bytes, *rest.scratch_bytes)
        return Schedule((launch, *rest.launches), scratch_bytes), COUNT_BYTES

    def build(self, config: Config, hardware: Hardware) -> Schedule:
        counting, writing, both = _works(self.kind, config, hardware)
        if both:
            trips = ceil_div(self.segments.length, both.tiling.trip_columns)
            return Schedule((self._launch(self.segments, both.tiling, trips, (*self.operands, None), 0),))
        segments, choice, operands = self._arranged(writing, config, hardware)
        _, trips = segments.shared_out(choice, 0)
        if self.kind.known:
            return Schedule((self._launch(segments, choice.tiling, trips, operands, 3),))
        (launches, scratch_bytes), count_bytes = self._counting(counting, config, hardware)
        counts = segments.per_segment(self.segments.scratch_strides(), count_bytes, count_bytes)
        last = self._launch(segments, choice.tiling, trips, (*operands, counts), self.last + 1)
        return Schedule((*launches, last), scratch_bytes)
