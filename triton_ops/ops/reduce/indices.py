"""max_with_index, min_with_index, argmax and argmin."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from triton_ops.dtypes import ORDERED_DTYPES
from triton_ops.ops.reduce.axes import AlongAxes, extremum_axes, with_kept_axes
from triton_ops.ops.reduce.plan.indices import IndexedReduction, IndexGradientPlan
from triton_ops.ops.spelling import OPS, either, required
from triton_ops.registration import Fusion, Primitive, Request, composite, keep, register
from triton_ops.shapes import reduced_shape
from triton_ops.tiling.launch import Plan
from triton_ops.tiling.layout import Layout


def max_with_index(
    x: Tensor, axis: int | None = None, keepdim: bool = False, *, dim: int | None = None
) -> tuple[Tensor, Tensor]:
    """The maximum along an axis, which is required, and the index of its first occurrence, which gets the gradient.

    >>> triton_ops.max_with_index(torch.tensor([1, 7, 7]), 0)
    (tensor(7), tensor(1))
    """
    return OPS.max_with_index.default(x, required("max_with_index", x, either("max_with_index", axis, dim)), keepdim)


def min_with_index(
    x: Tensor, axis: int | None = None, keepdim: bool = False, *, dim: int | None = None
) -> tuple[Tensor, Tensor]:
    """As `max_with_index`, for the minimum.

    >>> triton_ops.min_with_index(torch.tensor([1, 7, 1]), 0)
    (tensor(1), tensor(0))
    """
    return OPS.min_with_index.default(x, required("min_with_index", x, either("min_with_index", axis, dim)), keepdim)


def argmax(x: Tensor, axis: int | None = None, keepdim: bool = False, *, dim: int | None = None) -> Tensor:
    """The index of the first NaN, or else of the first maximum. With no axis, it counts in row-major order.

    >>> triton_ops.argmax(torch.tensor([[1, 2], [9, 9]]))
    tensor(2)
    """
    return OPS.argmax.default(x, either("argmax", axis, dim), keepdim)


def argmin(x: Tensor, axis: int | None = None, keepdim: bool = False, *, dim: int | None = None) -> Tensor:
    """As `argmax`, for the minimum.

    >>> triton_ops.argmin(torch.tensor([[1, 2], [9, 0]]), 1)
    tensor([0, 1])
    """
    return OPS.argmin.default(x, either("argmin", axis, dim), keepdim)


def _indexed_op(op: str, keep: int | None, x: Tensor, axis: int | None = None, keepdim: bool = False) -> Request:
    axes = extremum_axes(op, x, None if axis is None else [axis], ORDERED_DTYPES)
    return IndexedExtremum("amax" if "max" in op else "amin", axes, keepdim).on(x, keep=keep)


for _op in ("max_with_index", "min_with_index"):
    composite(f"{_op}(Tensor x, int axis, bool keepdim=False) -> (Tensor, Tensor)")(partial(_indexed_op, _op, None))
for _op in ("argmax", "argmin"):
    composite(f"{_op}(Tensor x, int? axis=None, bool keepdim=False) -> Tensor")(partial(_indexed_op, _op, 1))


@register("_indexed_extremum(Tensor x, str kind, int[] axes, bool keepdim) -> (Tensor, Tensor)")
@dataclass
class IndexedExtremum(AlongAxes):
    """An extremum and its first place in its segment, counted in row-major order. A NaN is beyond every number."""

    kind: str  # amax or amin
    axes: Sequence[int]  # ascending
    keepdim: bool

    def allocate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        shape = reduced_shape(x.shape, self.axes, self.keepdim)
        return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)

    def fits(self, x: Tensor) -> bool:
        return all(x.shape[axis] for axis in self.axes)

    def plan(self, layouts: Sequence[Layout]) -> Plan:
        return IndexedReduction(layouts, self.kind, self.axes)

    def lower(self, x: Tensor) -> tuple[Tensor, ...]:
        results = getattr(_by_segment(x, self.axes), self.kind.removeprefix("a"))(-1)
        return tuple(each.reshape(reduced_shape(x.shape, self.axes, self.keepdim)).contiguous() for each in results)

    def fusion(self, x: Tensor) -> Fusion:
        return Fusion.SELECTS

    def save(self, ctx: Any, result: Any, x: Tensor) -> None:
        ctx.input_shape = x.shape
        keep(ctx, result[1])

    def backward(self, ctx: Any, gradient: Tensor, _index_gradient: None) -> Tensor:
        """Only `argmax` reduces several axes, and it drops the values."""
        return IndexGradient(self.axes[0], ctx.input_shape)(gradient, *ctx.saved_tensors) if self.axes else gradient

    def jvp(self, ctx: Any, tangent: Tensor) -> tuple[Tensor, None]:
        (indices,) = ctx.saved_tensors
        return _picked(tangent, indices, self.axes).view(indices.shape), None


@register("_index_gradient(Tensor out_grad, Tensor indices, int axis, SymInt[] shape) -> Tensor")
@dataclass
class IndexGradient(Primitive):
    """Zeros of this shape, with `out_grad` at `indices` along the axis. Those two may have the kept axis or not."""

    axis: int
    shape: Sequence[int]
    repeatable = True

    def allocate(self, out_grad: Tensor, indices: Tensor) -> Tensor:
        return out_grad.new_empty(self.shape)

    def fits(self, *per_segment: Tensor) -> bool:
        shapes = [reduced_shape(self.shape, [self.axis], keepdim) for keepdim in (False, True)]
        return all(list(each.shape) in shapes for each in per_segment)

    def plan(self, layouts: Sequence[Layout]) -> Plan:
        return IndexGradientPlan(layouts, self.axis)

    def lower(self, out_grad: Tensor, indices: Tensor) -> Tensor:
        out_grad, indices = (with_kept_axes(each, len(self.shape), [self.axis]) for each in (out_grad, indices))
        return out_grad.new_zeros(self.shape).scatter(self.axis, indices, out_grad)

    def fusion(self, *per_segment: Tensor) -> Fusion:
        return Fusion.FINDS_SELECTED

    def save(self, ctx: Any, result: Any, out_grad: Tensor, indices: Tensor) -> None:
        ctx.input_shape = out_grad.shape
        keep(ctx, indices)

    def backward(self, ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (indices,) = ctx.saved_tensors
        return _picked(gradient, indices, [self.axis]).view(ctx.input_shape), None

    def jvp(self, ctx: Any, tangent: Tensor, _indices: None) -> Tensor:
        return self(tangent, *ctx.saved_tensors)

    def batched(self, batch: int) -> Primitive:
        return IndexGradient(self.axis + 1, [batch, *self.shape])


def _by_segment(x: Tensor, axes: Sequence[int]) -> Tensor:
    """x with these axes merged into a last one."""
    kept = [axis for axis in range(x.dim()) if axis not in axes]
    return x.permute(*kept, *axes).flatten(len(kept)) if axes else x.unsqueeze(-1)


def _picked(x: Tensor, indices: Tensor, axes: Sequence[int]) -> Tensor:
    return _by_segment(x, axes).gather(-1, indices.reshape(*reduced_shape(x.shape, axes, False), 1))
