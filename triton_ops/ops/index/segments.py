"""segment_sum, and the primitives of its gradients."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from triton_ops.ops.arguments import check_device, describe, require
from triton_ops.ops.index import plain, typical
from triton_ops.ops.index.checks import (
    check_axes,
    check_in_range,
    check_index,
    check_offsets,
    check_summed,
    check_weights,
)
from triton_ops.ops.index.plan.choices import DotRows
from triton_ops.ops.index.plan.keys import Untuned, search
from triton_ops.ops.index.plan.sums import Placed, SumRuns
from triton_ops.ops.index.rows import IndexSelect
from triton_ops.ops.index.sorting import GroupBy
from triton_ops.ops.spelling import OPS
from triton_ops.registration import Primitive, Request, composite, keep, register
from triton_ops.runtime.calls import Job
from triton_ops.tiling.layout import Layout


def segment_sum(x: Tensor, offsets: Tensor, index: Tensor | None = None, weights: Tensor | None = None) -> Tensor:
    """Row s is the sum of `weights[j] * x[index[j]]`, for j from `offsets[s]` up to `offsets[s + 1]`.

    With no index the term is `x[j]`. An empty segment gives zeros.

    >>> triton_ops.segment_sum(torch.tensor([1.0, 10.0]), torch.tensor([0, 3, 3, 4]), torch.tensor([0, 1, 1, 0]))
    tensor([21.,  0.,  1.])
    """
    return OPS.segment_sum.default(x, offsets, index, weights)


@composite("segment_sum(Tensor x, Tensor offsets, Tensor? index=None, Tensor? weights=None) -> Tensor")
def segment_sum_op(x: Tensor, offsets: Tensor, index: Tensor | None = None, weights: Tensor | None = None) -> Request:
    check_axes("segment_sum", "x", x)
    check_summed("segment_sum", "x", x)
    for name, given in (("offsets", offsets), ("index", index)):
        if given is not None:
            check_index("segment_sum", name, given, 1)
            check_device("segment_sum", name, given, "x", x)
    reason = "one more entry than there are segments"
    require("segment_sum", offsets.shape[0] >= 1, lambda: f"{describe('offsets', offsets)} must have {reason}")
    if weights is not None:
        reason = "one for each row of x" if index is None else "one for each entry of index"
        check_weights("segment_sum", weights, [_count(x, index)], reason, "x", x)
    return SegmentSum().on(x, offsets, index, weights)


def _count(x: Any, index: Any) -> int:
    """Of positions."""
    return (x if index is None else index).shape[0]


def _numbered(like: Tensor, count: int) -> Tensor:
    """`arange`, as a tensor of the same class, which may be a DTensor."""
    return like.new_ones(count, dtype=torch.int64).cumsum(0) - 1


def _scattered(rows: Tensor, sources: Tensor, targets: Tensor, weights: Any, counted: Tensor, size: int) -> Tensor:
    """Zeros of `size` rows, with `weights[j] * rows[sources[j]]` added at `targets[j]` wherever `counted[j]`."""
    order, offsets = GroupBy(size, True)(targets.masked_fill(~counted, -1))
    in_order = IndexSelect(0, False)
    return SegmentSum()(
        rows, offsets, in_order(sources, order), weights if weights is None else in_order(weights, order)
    )


def sum_of_tangents(*terms: Tensor | None) -> Tensor | None:
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


class Product(Primitive):
    """Linear in each of its tensors of floats, all of which it has saved for `jvp`."""

    repeatable = True

    def jvp(self, ctx: Any, *tangents: Tensor | None) -> Any:
        saved = ctx.saved_tensors
        terms = [self(*saved[:at], each, *saved[at + 1 :]) for at, each in enumerate(tangents) if each is not None]
        return sum_of_tangents(*terms)


@register("_segment_sum(Tensor x, Tensor offsets, Tensor? index, Tensor? weights) -> Tensor")
@dataclass
class SegmentSum(Product):
    """A position that is in no segment is not looked at."""

    shares_unbatched, indices = True, (1, 2)

    def allocate(self, x: Tensor, offsets: Tensor, index: Tensor | None, weights: Tensor | None) -> Tensor:
        return x.new_empty([offsets.shape[0] - 1, *x.shape[1:]])

    def fits(self, x: Tensor, offsets: Tensor, index: Tensor | None, weights: Tensor | None) -> bool:
        return offsets.shape[0] >= 1 and (weights is None or weights.shape[0] == _count(x, index))

    def check_values(self, x: Tensor, offsets: Tensor, index: Tensor | None, weights: Tensor | None) -> None:
        if offsets.is_cpu and offsets.shape[0] > 1 and 0 not in x.shape[1:]:
            check_offsets(offsets, _count(x, index))
            if index is not None:
                check_in_range(index[int(offsets[0]) : int(offsets[-1])], x.shape[0])

    def jobs(self, layouts: Sequence[Any]) -> Iterator[Job]:
        x, offsets, index, weights, out = (each and Placed(each, at) for at, each in enumerate(layouts))
        if 0 not in out.layout.shape:
            count = _count(layouts[0], layouts[2])
            yield Job(SumRuns(x, out, 0, count, scratch=5, offsets=offsets, sources=index, weights=weights))

    def lower(self, x: Tensor, offsets: Tensor, index: Tensor | None, weights: Tensor | None) -> Tensor:
        blank, count = self.allocate(x, offsets, index, weights), _count(x, index)
        if plain.is_empty(blank):
            return blank
        size, segments = blank.shape[0], SegmentIds(count).lower(offsets)
        if index is not None:
            x = plain.take(x, index.long().masked_fill(index < 0, x.shape[0]).masked_fill(segments < 0, -1), 0, True)
        terms = plain.widened(x) if weights is None else plain.widened(x) * plain.along(weights, 0, x.dim())
        ascend = (offsets[1:] >= offsets[:-1]).all() & (offsets[0] >= 0) & (offsets[-1] <= count)
        return plain.rounded(plain.added_up(terms, segments.masked_fill(~ascend, size), 0, size, True), x.dtype)

    def reach(self, x: Tensor, offsets: Tensor, index: Tensor | None, weights: Tensor | None) -> dict[int, int]:
        return {0: _count(x, index) * math.prod(x.shape[1:])}

    def make_valid(self, x: Tensor, offsets: Tensor, index: Tensor | None, weights: Tensor | None) -> None:
        typical.fill_offsets(offsets, _count(x, index))
        if index is not None:
            typical.fill_index(index, x.shape[0])

    def save(self, ctx: Any, result: Any, x: Tensor, offsets: Tensor, index: Any, weights: Any) -> None:
        ctx.size = x.shape[0]
        ctx.save_for_backward(x if weights is not None and weights.requires_grad else None, offsets, index, weights)
        ctx.save_for_forward(x, offsets, index, weights)

    def backward(self, ctx: Any, gradient: Tensor) -> tuple[Tensor | None, None, None, Tensor | None]:
        x, offsets, index, weights = ctx.saved_tensors
        count = ctx.size if index is None else index.shape[0]
        segments, x_grad = SegmentIds(count)(offsets), None
        if ctx.wanted[0] and index is not None:
            x_grad = _scattered(gradient, segments, index, weights, segments >= 0, ctx.size)
        elif ctx.wanted[0] and weights is not None:
            # Each position is a segment of its own, which is empty if it was in none.
            singles = _numbered(offsets, count + 1).maximum(offsets[:1]).minimum(offsets[-1:])
            x_grad = self(gradient, singles, segments, weights)
        elif ctx.wanted[0]:
            x_grad = IndexSelect(0, True)(gradient, segments)
        return x_grad, None, None, RowDots(weights.dtype)(gradient, segments, x, index) if ctx.wanted[3] else None

    def vmap(self, batch: int, x: Tensor, *others: Any) -> Tensor:
        if plain.is_shared(*others):
            return self(x.movedim(0, 1), *[each if each is None else each[0] for each in others]).movedim(1, 0)
        return plain.one_by_one(self, batch, x, *others)


@register("_segment_ids(Tensor offsets, SymInt count) -> Tensor")
@dataclass
class SegmentIds(Primitive):
    """The segment that holds each of `count` positions, or -1."""

    count: int

    repeatable, differentiable = True, False

    def allocate(self, offsets: Tensor) -> Tensor:
        return offsets.new_empty(self.count, dtype=torch.int64)

    def fits(self, offsets: Tensor) -> bool:
        return offsets.dim() == 1 and offsets.shape[0] >= 1

    def plan(self, layouts: Sequence[Layout]) -> Untuned:
        return Untuned("segments", search(layouts[0], layouts[1], (0, 1), True))

    def lower(self, offsets: Tensor) -> Tensor:
        positions = torch.arange(self.count, device=offsets.device)
        passed = torch.searchsorted(offsets.long().contiguous(), positions, right=True)
        return (passed - 1).masked_fill(passed == offsets.shape[0], -1)

    def make_valid(self, offsets: Tensor) -> None:
        typical.fill_offsets(offsets, self.count)

    def vmap(self, batch: int, offsets: Tensor) -> Tensor:
        return plain.one_by_one(self, batch, offsets)


@register("_row_dots(Tensor x, Tensor x_rows, Tensor y, Tensor? y_rows, ScalarType dtype) -> Tensor")
@dataclass
class RowDots(Product):
    """Entry j is the sum of `x[x_rows[j]] * y[y_rows[j]]`, or 0 where `x_rows[j]` is -1. No `y_rows` stands for j."""

    dtype: torch.dtype

    indices = (1, 3)

    def allocate(self, x: Tensor, x_rows: Tensor, y: Tensor, y_rows: Tensor | None) -> Tensor:
        return x.new_empty(x_rows.shape, dtype=self.dtype)

    def fits(self, x: Tensor, x_rows: Tensor, y: Tensor, y_rows: Tensor | None) -> bool:
        return x.shape[1:] == y.shape[1:] and x_rows.shape == (_count(y, y_rows),)

    def fill(self, layouts: Sequence[Any]) -> int | None:
        return 0 if 0 in layouts[0].shape[1:] else None

    def jobs(self, layouts: Sequence[Any]) -> Iterator[Job]:
        x, x_rows, y, y_rows, dots = layouts
        if 0 not in (*dots.shape, *x.shape[1:]):
            yield Job(DotRows([x, x_rows, y, y_rows, None, None, None, dots], [0, 1, 2, 3, 0, 0, 0, 4]))

    def lower(self, x: Tensor, x_rows: Tensor, y: Tensor, y_rows: Tensor | None) -> Tensor:
        if y_rows is not None:
            y = plain.take(y, y_rows.masked_fill(x_rows < 0, -1), 0, True)
        products = plain.widened(plain.take(x, x_rows, 0, True)) * plain.widened(y)
        return products.unsqueeze(-1).flatten(1).sum(1).masked_fill(x_rows < 0, 0).to(self.dtype)

    def reach(self, x: Tensor, x_rows: Tensor, y: Tensor, y_rows: Tensor | None) -> dict[int, int]:
        return dict.fromkeys((0, 2), x_rows.numel() * math.prod(x.shape[1:]))

    def make_valid(self, x: Tensor, x_rows: Tensor, y: Tensor, y_rows: Tensor | None) -> None:
        for table, index in ((x, x_rows), (y, y_rows)):
            if index is not None:
                typical.fill_index(index, table.shape[0])

    def save(self, ctx: Any, result: Any, *tensors: Any) -> None:
        keep(ctx, *tensors)

    def backward(self, ctx: Any, gradient: Tensor) -> tuple[Tensor | None, None, Tensor | None, None]:
        x, x_rows, y, y_rows = ctx.saved_tensors
        y_rows, counted = _numbered(x_rows, x_rows.shape[0]) if y_rows is None else y_rows, x_rows >= 0
        x_grad = _scattered(y, y_rows, x_rows, gradient, counted, x.shape[0]) if ctx.wanted[0] else None
        y_grad = _scattered(x, x_rows, y_rows, gradient, counted, y.shape[0]) if ctx.wanted[2] else None
        return x_grad, None, y_grad, None

    def vmap(self, batch: int, x: Tensor, x_rows: Tensor, y: Tensor, y_rows: Tensor | None) -> Tensor:
        shape, x_rows = x_rows.shape, plain.into_one_table(x_rows, x.shape[1]).flatten()
        y_rows = y_rows if y_rows is None else plain.into_one_table(y_rows, y.shape[1]).flatten()
        return self(x.flatten(0, 1), x_rows, y.flatten(0, 1), y_rows).view(shape)
