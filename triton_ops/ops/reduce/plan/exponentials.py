"""Plans for a logsumexp and a loss, which are reductions, and for their gradient."""

from collections.abc import Sequence
from typing import NamedTuple

from triton_ops.ops.reduce.arguments import SoftmaxDtypes
from triton_ops.ops.reduce.plan.cost import SegmentsKind, Work
from triton_ops.ops.reduce.plan.gradients import GradientPlan, SegmentLoop
from triton_ops.ops.reduce.plan.reduce import HALF_DTYPES, Labels, Reduction, Side, exponential_cost
from triton_ops.ops.reduce.plan.segments import segment_strides, variant_of
from triton_ops.ops.reduce.plan.tiles import choose
from triton_ops.tiling.arguments import ABSENT
from triton_ops.tiling.launch import Config, Hardware, Schedule, once_a_kind
from triton_ops.tiling.layout import Layout, index_bits

# To find a label among a trip's columns, and to mask the rows that are ignored.
_LABEL_REGISTERS = 32


def _unpacked(kind: SegmentsKind) -> SegmentsKind:
    """An ignored row is left unread by its mask, and packed rows share theirs."""
    return kind._replace(x=kind.x._replace(packing=None))


class LogSumExpPlan(Reduction):
    """Takes the layouts of x, the result and, if they are kept, the maxima and the totals, laid out like it."""

    def __init__(self, layouts: Sequence[Layout], axes: Sequence[int]) -> None:
        super().__init__(layouts, "logsumexp", axes)
        term = "float64" if "float64" in (layouts[0].dtype, layouts[1].dtype) else "float32"
        result = self.whole.result._replace(positions=(1, 3, 2) if len(layouts) > 2 else (1,))
        self.whole, self.kind = self.whole._replace(term=term, result=result), self.kind._replace(soft="logsumexp")
        self.config_sets_bits = True


class CrossEntropyPlan(LogSumExpPlan):
    """Takes the layouts of the logits, the labels, the loss, the maxima and the totals."""

    def __init__(self, layouts: Sequence[Layout], ignore_index: int) -> None:
        logits, labels, *results = layouts
        axes = [len(labels.shape)]
        super().__init__([logits, *results], axes)
        track = self.segments.per_segment(segment_strides(len(logits.shape), axes, labels), 1, 1).fast
        self.whole = self.whole._replace(
            result=self.whole.result._replace(positions=(2, 4, 3)),
            scratch=len(layouts),
            labels=Labels(1, track, labels.dtype, labels.itemsize, ignore_index, self.whole.source),
        )
        self.segments.kind = _unpacked(self.segments.kind)
        self.kind = self.kind._replace(soft="loss")


class SoftmaxGradientKind(NamedTuple):
    segments: SegmentsKind
    dtypes: SoftmaxDtypes
    labelled: bool
    unlike: bool  # the result is not laid out as x is
    crossed: bool  # nor does it run in the same direction
    family: str = "ties"

    @property
    def variant(self) -> str:
        return f"{'loss' if self.labelled else 'softmax'}-{variant_of(self.segments)}"


@once_a_kind
def _work(kind: SoftmaxGradientKind) -> Work:
    (each, temporaries), pairs = exponential_cost(kind.dtypes.wide), kind.dtypes.x in HALF_DTYPES
    row_registers = (2 + kind.labelled) * (1 + (kind.dtypes.wide == "float64")) + 2 * kind.labelled
    work = Work(each + 1 + 1.5 * pairs + 4 * kind.labelled, 40 + 20 * kind.labelled, 0, row_registers, 0, pairs)
    registers = temporaries + _LABEL_REGISTERS * kind.labelled
    return work._replace(combines=False, writes=True, unlike=kind.unlike, crossed=kind.crossed, registers=registers)


class SoftmaxGradientPlan(GradientPlan):
    """Takes the layouts of x, the maxima, the totals, out_grad, the labels if there are any, and the result."""

    kind: SoftmaxGradientKind

    def __init__(self, layouts: Sequence[Layout], axes: Sequence[int], ignore_index: int) -> None:
        x, maxima, _, out_grad, *labels, _ = layouts
        super().__init__(layouts, axes, elementwise=not labels)
        self.labels = None
        if labels:
            logits, (given,) = Side(self.segments.x, x.dtype, (0,)), labels
            self.labels = Labels(4, self.operands[-1].fast, given.dtype, given.itemsize, ignore_index, logits)
            self.bits = max(self.bits, index_bits(self.labels.largest_index))
        self.read_bytes += self.segments.row_count * sum(each.itemsize for each in layouts[1:-1])
        dtypes = SoftmaxDtypes(x.dtype, maxima.dtype, out_grad.dtype)
        self.kind = SoftmaxGradientKind(self.segments.kind, dtypes, bool(labels), self.unlike, self.crossed)

    def build(self, config: Config, hardware: Hardware) -> Schedule:
        work, labels, bits = _work(self.kind), self.labels, self.bits
        if labels:
            # Widening would change which column a logit is in.
            segments, per_segment = self.segments, self.operands
            choice = choose(_unpacked(segments.kind), work, config, hardware)
        else:
            segments, choice, per_segment = self._arranged(work, config, hardware)
        loop = SegmentLoop(segments, choice.tiling, segments.shared_out(choice, 0)[1], bits)
        operands = segments.x, *per_segment, *[None] * (not labels), self.x_grad if self.unlike else segments.x
        labelling = ((labels.signature(False)[2],), labels.integers(False, bits)) if labels else ((ABSENT,), ())
        positions, moved = tuple(range(len(per_segment) + 2)), (self.read_bytes, self.segments.size_bytes)
        return Schedule((loop.launch("softmax_gradient", self.kind.dtypes, operands, positions, moved, *labelling),))
