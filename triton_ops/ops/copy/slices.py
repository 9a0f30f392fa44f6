"""flip and strided_slice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from triton_ops._compat.autograd import view_with_gradient
from triton_ops.ops import channels_last
from triton_ops.ops.arguments import MAX_RANK, check_tensor, describe, distinct_axes, fail, require
from triton_ops.ops.copy import plan as planners
from triton_ops.ops.copy.moves import FAR, Move, any_dtype
from triton_ops.ops.spelling import OPS, Axes, either, either_axes, required, written
from triton_ops.registration import Primitive, Request, View, composite, register
from triton_ops.runtime.calls import Job
from triton_ops.shapes import at_least, at_most, is_certain, is_known, is_unknown
from triton_ops.tiling.launch import Plan
from triton_ops.tiling.layout import Layout


def flip(
    x: Tensor, axis: Axes | None = None, *, dim: Axes | None = None, dims: Axes | None = None, out: Tensor | None = None
) -> Tensor:
    """A copy of x, reversed along the given axes.

    >>> triton_ops.flip(torch.arange(3), 0)
    tensor([2, 1, 0])
    """
    axes = required("flip", x, either_axes("flip", axis, dim if dims is None else either("flip", dim, dims)))
    return OPS.flip.default(x, axes) if out is None else written(OPS.flip.out, out, x, axes)


@composite("flip(Tensor x, int[1] axis) -> Tensor")
def flip_op(x: Tensor, axis: Sequence[int]) -> Request:
    check_tensor("flip", "x", x)
    order = channels_last.result_order([x])
    return channels_last.in_order(flipping(x, axis, order), [x], order)


def flipping(x: Tensor, axis: Sequence[int], order: Sequence[int]) -> "TakeSlice":
    """For x with its axes in this order."""
    sizes = x.shape
    axes = distinct_axes("flip", "axis", axis, sizes)
    starts = [sizes[axis] - 1 if axis in axes else 0 for axis in order]
    steps = [-1 if axis in axes else 1 for axis in order]
    return TakeSlice(starts, steps, [sizes[axis] for axis in order])


def strided_slice(
    x: Tensor, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int], strides: Sequence[int]
) -> Tensor:
    """Python slicing along each of `axes`: a view if every stride is positive, else a copy.

    >>> triton_ops.strided_slice(torch.arange(6), [0], [5], [0], [-2])
    tensor([5, 3, 1])
    """
    return OPS.strided_slice.default(x, axes, starts, ends, strides)


@composite("strided_slice(Tensor(a) x, int[] axes, SymInt[] starts, SymInt[] ends, SymInt[] strides) -> Tensor(a)")
def strided_slice_op(
    x: Tensor, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int], strides: Sequence[int]
) -> Request | View:
    op = "strided_slice"
    check_tensor(op, "x", x)
    if not len(axes) == len(starts) == len(ends) == len(strides):
        given = f"axes {list(axes)}, starts {list(starts)}, ends {list(ends)} and strides {list(strides)}"
        fail(op, f"{given} for {describe('x', x)} must be equally long")
    if axes and x.dim() == 0:
        raise IndexError(f"phi_triton.{op}: axes {list(axes[:MAX_RANK])} is out of range for {describe('x', x)}")
    whole_shape = x.shape
    axes = distinct_axes(op, "axes", axes, whole_shape)
    firsts, steps, shape = [0] * x.dim(), [1] * x.dim(), list(whole_shape)
    for axis, start, end, step in zip(axes, starts, ends, strides, strict=True):
        # The sign decides between a view and a copy, so one that depends on data is taken to be positive.
        if not is_known(step < 0):
            require(op, step > 0, lambda: f"strides {list(strides)} for {describe('x', x)} holds a 0")
        if not is_known(abs(step) <= FAR):
            step = at_most(abs(step), whole_shape[axis] + 1) * (-1 if is_known(step < 0) else 1)
        firsts[axis], shape[axis] = _slice_bounds(whole_shape[axis], start, end, step)
        # A step that is never taken would make a needless stride.
        concrete = isinstance(step, int) and isinstance(shape[axis], int)
        steps[axis] = (1 if step > 0 else -1) if concrete and shape[axis] <= 1 else step
    if any(is_known(step < 0) for step in steps):
        return TakeSlice(firsts, steps, shape).on(x)

    def view(whole: Tensor) -> Tensor:
        for axis in axes:
            end = firsts[axis] + shape[axis] * steps[axis]
            whole = torch.ops.aten.slice(whole, axis, firsts[axis], end, steps[axis])
        return whole if axes else torch.ops.aten.alias(whole)

    return View(op, x, lambda whole: view_with_gradient(whole, view, ScatterSlice(firsts, steps, whole_shape)))


def _slice_bounds(size: int, start: int, end: int, step: int) -> tuple[int, int]:
    """The first index and the length of a Python slice, without comparing symbolic sizes."""
    forward = not is_known(step < 0)
    low, high = (0, size) if forward else (-1, size - 1)

    def clamped(index: Any) -> Any:
        if is_unknown(index < 0):
            is_negative = at_most(at_least(-index, 0), 1)
            return at_least(at_most(index + size * is_negative, high), low)
        return at_least(index + size, low) if index < 0 else at_most(index, high)

    first, stop = clamped(start), clamped(end)
    distance, stride = (stop - first, step) if forward else (first - stop, -step)
    return first, (at_least(distance, 0) + stride - 1) // stride


@dataclass
class _Slicing(Move):
    """Two ops, each the other's gradient. `starts` and `steps` have an entry for every axis."""

    starts: Sequence[int]
    steps: Sequence[int]
    shape: Sequence[int]

    def allocate(self, x: Tensor) -> Tensor:
        return x.new_empty(self.shape)

    def _lies_within(self, part: Sequence[int], whole: Sequence[int]) -> bool:
        axes = zip(self.starts, self.steps, part, whole, strict=True)
        return 0 in part or all(0 <= at < size and 0 <= at + (n - 1) * step < size for at, step, n, size in axes)

    def _reversed(self, x: Tensor) -> Tensor:
        """The sign of a step is always known: `strided_slice` sees to that."""
        return x.flip([axis for axis, step in enumerate(self.steps) if is_known(step < 0)])

    def _ascending(self, axis: int, length: int) -> tuple[int, int, int]:
        """The start, end and step that take the same elements, from the lowest up."""
        start, step = self.starts[axis], self.steps[axis]
        if is_known(step < 0):
            start, step = start + (length - 1) * step, -step
        return start, start + length * step, step

    def batched(self, batch: int) -> Primitive:
        return type(self)([0, *self.starts], [1, *self.steps], [batch, *self.shape])


@register("_take_slice(Tensor x, SymInt[] starts, SymInt[] steps, SymInt[] shape) -> Tensor")
class TakeSlice(_Slicing):
    """A copy of the slice of x that has this shape. A flip is a slice with steps of -1."""

    def fits(self, x: Tensor) -> bool:
        return self._lies_within(self.shape, x.shape)

    def reach(self, x: Tensor) -> dict[int, int]:
        return {0: math.prod(self.shape)}

    def plan(self, layouts: Sequence[Layout]) -> Plan:
        return planners.plan_slice(layouts, self.starts, self.steps)

    @any_dtype
    def lower(self, x: Tensor) -> Tensor:
        for axis, length in enumerate(self.shape):
            x = torch.ops.aten.slice(x, axis, *self._ascending(axis, length))
        return self._reversed(x)

    def backward(self, ctx: Any, gradient: Tensor) -> Tensor:
        return ScatterSlice(self.starts, self.steps, ctx.input_shape)(gradient)


@register("_scatter_slice(Tensor x, SymInt[] starts, SymInt[] steps, SymInt[] shape) -> Tensor")
class ScatterSlice(_Slicing):
    """Zeros of this shape, with x as their slice."""

    def fits(self, x: Tensor) -> bool:
        return self._lies_within(x.shape, self.shape)

    def jobs(self, layouts: Sequence[Layout]) -> list[Job]:
        return [] if 0 in self.shape else [Job(planners.plan_scatter(layouts, self.starts, self.steps))]

    @any_dtype
    def lower(self, x: Tensor) -> Tensor:
        x = self._reversed(x)
        for axis, size in enumerate(self.shape):
            if not is_certain(x.shape[axis] == size):
                zeros = x.new_zeros((*x.shape[:axis], size, *x.shape[axis + 1 :]))
                x = zeros.slice_scatter(x, axis, *self._ascending(axis, x.shape[axis]))
        return x

    def backward(self, ctx: Any, gradient: Tensor) -> Tensor:
        return TakeSlice(self.starts, self.steps, ctx.input_shape)(gradient)
