"""Plans that find where an extremum is, and that write a gradient there."""

from collections.abc import Sequence
from typing import NamedTuple

from triton_ops.ops.reduce.arguments import TieRule
from triton_ops.ops.reduce.plan.cost import SegmentsKind, Work
from triton_ops.ops.reduce.plan.gradients import SegmentLoop
from triton_ops.ops.reduce.plan.reduce import Reduction
from triton_ops.ops.reduce.plan.segments import Segments, segment_strides, variant_of
from triton_ops.ops.reduce.plan.tiles import choose
from triton_ops.tiling.launch import Config, Hardware, Plan, Schedule
from triton_ops.tiling.layout import Axis, Layout, index_bits, make_track, row_major_strides
from triton_ops.tiling.tracks import merged

_WRITING = Work(3, 16, 1, 3, 0, combines=False)


class IndexedReduction(Reduction):
    """Takes the layouts of x, the extrema, and their indices, which are laid out alike."""

    def __init__(self, layouts: Sequence[Layout], operation: str, axes: Sequence[int]) -> None:
        super().__init__(layouts, operation, axes)
        shape = layouts[0].shape
        strides = dict(zip(axes, row_major_strides([shape[axis] for axis in axes]), strict=True))
        places = merged([Axis(shape[axis], strides[axis]) for axis in self.segments.reduced])
        self.whole = self.whole._replace(places=places if len(places) > 1 else ())
        self.kind = self.kind._replace(indexed=True)

    def build(self, config: Config, hardware: Hardware) -> Schedule:
        # Keeping an index costs about as much again for each row and trip, so trips are twice as long.
        return super().build(config._replace(block_bytes=2 * config.block_bytes), hardware)


class IndexGradientKind(NamedTuple):
    segments: SegmentsKind
    family: str = "ties"

    @property
    def variant(self) -> str:
        return f"indexed-{variant_of(self.segments)}"


class IndexGradientPlan(Plan):
    """Takes the layouts of out_grad, the indices and the result."""

    kind: IndexGradientKind

    def __init__(self, layouts: Sequence[Layout], axis: int) -> None:
        out_grad, indices, x_grad = layouts
        self.segments = segments = Segments(
            make_track(x_grad.shape, x_grad.strides), [axis], x_grad.itemsize, x_grad.alignment
        )
        index_operand, gradient_operand = (
            segments.per_segment(segment_strides(len(x_grad.shape), [axis], each), each.itemsize, each.alignment)
            for each in (indices, out_grad)
        )
        self.operands = index_operand, gradient_operand, segments.x
        self.bytes_read = segments.row_count * (indices.itemsize + out_grad.itemsize)
        self.size_bytes, self.kind = segments.size_bytes, IndexGradientKind(segments.kind)

    def build(self, config: Config, hardware: Hardware) -> Schedule:
        (indices, out_grad, x_grad), choice = self.operands, choose(self.segments.kind, _WRITING, config, hardware)
        bits = index_bits(max([operand.largest_index for operand in self.operands]))
        loop = SegmentLoop(self.segments, choice.tiling, self.segments.shared_out(choice, 0)[1], bits)
        rule, operands = TieRule(f"int{bits}", False, False), (None, indices, out_grad, None, x_grad)
        return Schedule((loop.launch("tie_gradient", rule, operands, (1, 0, 2), (self.bytes_read, self.size_bytes)),))
