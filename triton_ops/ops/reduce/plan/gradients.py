"""What the plans share that read x and a few values for each segment, and write a gradient of x's shape."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from triton_ops.ops.reduce.plan.cost import Tiling, Work
from triton_ops.ops.reduce.plan.segments import Segments, segment_strides
from triton_ops.ops.reduce.plan.tiles import (
    GRID_SIGNATURE,
    Choice,
    bulk_access,
    choose,
    grid_integers,
    loop_binary,
    over_a_trip,
)
from triton_ops.tiling.arguments import ABSENT
from triton_ops.tiling.grids import SINGLE
from triton_ops.tiling.launch import Binary, Config, Hardware, Launch, Plan, once_a_kind
from triton_ops.tiling.layout import SECTOR_BYTES, Layout, by_stride, index_bits, make_track
from triton_ops.tiling.operands import Operand, Pattern
from triton_ops.tiling.tracks import distinct_count


class _Patch(NamedTuple):
    shape: Sequence[int]
    strides: Sequence[Sequence[int]]  # of each tensor
    axes: Sequence[int]
    innermost: int | None = None


def _patched(whole: _Patch, itemsize: int, elementwise: bool) -> _Patch:
    """Split a sector's worth off the result's fastest axis, when that shares a tile edge with x's fastest.

    Visiting the new axis first makes a tile cover a patch of both, and so whole sectors of both.
    """
    shape, strides, axes, _ = whole
    x_order, result_order = by_stride(make_track(shape, strides[0])), by_stride(make_track(shape, strides[-1]))
    if not x_order or x_order[0] == result_order[0] or (x_order[0] in axes) != (result_order[0] in axes):
        return whole
    if elementwise and x_order[0] in axes:
        # Nothing is reduced any more, so the axis can join the rows, and the tile is a plain transpose.
        per_segment = [[0 if axis in axes else stride for axis, stride in enumerate(each)] for each in strides[1:-1]]
        return _Patch(shape, [strides[0], *per_segment, strides[-1]], [axis for axis in axes if axis != x_order[0]])
    at = result_order[0]
    run = next(run for run in range(2 * SECTOR_BYTES // itemsize, 0, -1) if shape[at] % run == 0)
    return _Patch(
        (*shape[:at], shape[at] // run, *shape[at + 1 :], run),
        [(*each[:at], each[at] * run, *each[at + 1 :], each[at]) for each in strides],
        [*axes, len(shape)] if at in axes else axes,
        len(shape),
    )


@once_a_kind
def _code(
    kernel: str, patterns: tuple[Any, ...], tiling: Tiling, bits: int, has_leftover: bool, labelling: Any, rule: Any
) -> tuple[Binary, list[Any], list[Any]]:
    """Also each tensor's access, and those of x and the result over a trip."""
    x, *per_segment, x_grad = patterns
    lead: Pattern = x or x_grad
    load = bulk_access(lead, tiling)
    # A thread that holds neighbouring rows takes their values as it takes x's.
    widest = load.vector if lead.transposed else x.packing.group if x and x.packing and load.packed else 1
    store = x_grad and (load if x_grad == lead else x_grad.access(*tiling.tile))
    accesses = [load, *[each and each.access(tiling.tile.rows, SINGLE, widest=widest) for each in per_segment], store]
    pairs = list(zip(patterns, accesses, strict=True))[: None if x_grad else -1]
    signature = (
        *[pattern.pointer(access) if pattern else ABSENT for pattern, access in pairs],
        GRID_SIGNATURE,
        *[pattern.walk(access) if pattern else ABSENT for pattern, access in pairs],
        *labelling,
    )
    binary = loop_binary(kernel, lead, tiling, bits, has_leftover, signature, rule)
    return binary, accesses, [each and over_a_trip(each, tiling) for each in (load, store)]


class SegmentLoop(NamedTuple):
    """How a launch goes along the segments."""

    segments: Segments
    tiling: Tiling
    trips: int
    bits: int

    def launch(
        self,
        kernel: str,
        rule: object,
        operands: Sequence[Operand | None],
        positions: tuple[int, ...],
        moved: tuple[int, int],
        labelling: tuple[object, ...] = (),
        label_integers: Sequence[int] = (),
    ) -> Launch:
        """`operands` are x, the tensors with a value for each segment, and the result. Any may be None.

        `moved` is the bytes read and written. `labelling` is the signature of a kernel's argument of that name.
        """
        segments, tiling, trips, bits = self
        patterns, leftover = tuple([each and each.pattern for each in operands]), segments.leftover
        binary, accesses, of_trip = _code(kernel, patterns, tiling, bits, leftover is not None, labelling, rule)
        row_step, span = tiling.row_step(segments.run), trips * tiling.trip_columns
        programs, *integers = grid_integers(segments.row_count, row_step, segments.length, span, bits)
        known: dict[int, list[int]] = {}  # tensors that are laid out alike share an operand
        for operand, access in zip(operands, accesses, strict=True):
            if operand:
                integers += known.get(id(operand)) or known.setdefault(id(operand), operand.integers(access, bits))
        integers += label_integers if leftover is None else (leftover,)
        bulk = tuple([pair for pair in zip((operands[0], operands[-1]), of_trip, strict=True) if pair[0]])
        return Launch(binary, programs, positions, tuple(integers), *moved, bulk, trips)


class GradientPlan(Plan):
    """Takes the layouts of x, of the tensors that hold a value for each segment, and of the result."""

    def __init__(self, layouts: Sequence[Layout], axes: Sequence[int], elementwise: bool) -> None:
        """If `elementwise`, the kernel needs neither a whole segment nor an element's place in it."""
        x, *per_segment, x_grad = layouts
        rank, unlike = len(x.shape), x != x_grad
        shape: Sequence[int] = x.shape
        innermost = None
        strides: Sequence[Sequence[int]] = [x.strides, *[segment_strides(rank, axes, each) for each in per_segment]]
        if unlike:
            whole = _Patch(shape, [*strides, x_grad.strides], axes)
            shape, (*strides, result_strides), axes, innermost = _patched(whole, x.itemsize, elementwise)
        track = make_track(shape, strides[0])
        self.segments = segments = Segments(track, axes, x.itemsize, x.alignment, innermost)
        # Tensors that are laid out alike, as most are, share an operand.
        self.x_grad, crossed = segments.x, False
        if unlike:
            self.x_grad = segments.per_element(make_track(shape, result_strides), x.itemsize, x_grad.alignment)
            crossed = innermost is not None or self.x_grad.pattern.transposed != segments.x.pattern.transposed
        self.per_segment, self.strides = per_segment, strides
        self.operands = self._per_segment(segments)
        self.bits = index_bits(max([each.largest_index for each in (segments.x, self.x_grad, *self.operands)]))
        self.read_bytes = distinct_count(track) * x.itemsize
        self.size_bytes = self.read_bytes + segments.size_bytes
        self.unlike, self.crossed = unlike, crossed

    def _per_segment(self, segments: Segments) -> list[Operand]:
        operands: list[Operand] = []
        previous = None
        for position, layout in enumerate(self.per_segment, 1):
            if layout != previous:
                previous = layout
                operand = segments.per_segment(self.strides[position], layout.itemsize, layout.alignment)
            operands.append(operand)
        return operands

    def _arranged(self, work: Work, config: Config, hardware: Hardware) -> tuple[Segments, Choice, list[Operand]]:
        """The segments to work through, their tiling, and the tensors that hold a value for each."""
        segments = self.segments
        choice = choose(segments.kind, work, config, hardware)
        if choice.is_poor and not self.unlike:
            segments, choice = segments.widened_if_quicker(choice, work, config, hardware)
        return segments, choice, self._per_segment(segments) if segments.deferred else self.operands
