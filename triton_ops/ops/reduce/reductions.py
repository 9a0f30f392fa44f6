"""sum, mean, amax, amin and absmax."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from triton_ops.dtypes import COMPLEX_DTYPES, FLOAT_DTYPES, HALF_DTYPES, ORDERED_DTYPES, SUMMED_DTYPES
from triton_ops.ops.arguments import check_result_dtype, default_sum_dtype
from triton_ops.ops.reduce.axes import AlongAxes, extremum_axes, reduced_axes, with_kept_axes
from triton_ops.ops.reduce.plan.reduce import Reduction
from triton_ops.ops.reduce.plan.ties import LONGEST_UNCOUNTED_SEGMENT
from triton_ops.ops.reduce.ties import TieGradient
from triton_ops.ops.spelling import OPS, Axes, either_axes
from triton_ops.registration import Fusion, Request, composite, keep, register, under_cuda_autocast
from triton_ops.shapes import is_certain, reduced_shape
from triton_ops.tiling.launch import Plan
from triton_ops.tiling.layout import Layout, as_real


def sum(
    x: Tensor,
    axis: Axes | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    dim: Axes | None = None,
) -> Tensor:
    """The sum over axes, all by default. Integers widen to int64, unless elements are converted to `dtype`.

    >>> triton_ops.sum(torch.tensor([[1, 2], [3, 4]]), 0)
    tensor([4, 6])
    """
    axes = either_axes("sum", axis, dim)
    return OPS.sum.default(x, axes, keepdim) if dtype is None else OPS.sum.default(x, axes, keepdim, dtype=dtype)


@under_cuda_autocast("sum")
@composite("sum(Tensor x, int[1]? axis=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor")
def sum_op(
    x: Tensor, axis: Sequence[int] | None = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Request | Tensor:
    axes = reduced_axes("sum", x, axis, SUMMED_DTYPES)
    dtype = dtype or default_sum_dtype(x)
    check_result_dtype("sum", x, dtype, SUMMED_DTYPES)
    if dtype.is_complex and not x.is_complex():
        return Reduce("sum", axes, keepdim, dtype.to_real())(x).to(dtype)
    if x.is_complex() and not dtype.is_complex:
        x = x != 0 if dtype == torch.bool else x.real
    return Reduce("sum", axes, keepdim, dtype).on(x)


def mean(x: Tensor, axis: Axes | None = None, keepdim: bool = False, *, dim: Axes | None = None) -> Tensor:
    """The mean of floats or complex numbers over axes, all by default.

    >>> triton_ops.mean(torch.tensor([[1.0, 3.0], [4.0, 8.0]]), 1)
    tensor([2., 6.])
    """
    return OPS.mean.default(x, either_axes("mean", axis, dim), keepdim)


@composite("mean(Tensor x, int[1]? axis=None, bool keepdim=False) -> Tensor")
def mean_op(x: Tensor, axis: Sequence[int] | None = None, keepdim: bool = False) -> Request:
    return Reduce("mean", reduced_axes("mean", x, axis, FLOAT_DTYPES + COMPLEX_DTYPES), keepdim, x.dtype).on(x)


def amax(x: Tensor, axis: Axes | None = None, keepdim: bool = False, *, dim: Axes | None = None) -> Tensor:
    """The maximum over axes, all by default, or NaN where there is one. Ties share the gradient equally.

    >>> triton_ops.amax(torch.tensor([[1, 5], [3, 4]]), 0)
    tensor([3, 5])
    """
    return OPS.amax.default(x, either_axes("amax", axis, dim), keepdim)


def amin(x: Tensor, axis: Axes | None = None, keepdim: bool = False, *, dim: Axes | None = None) -> Tensor:
    """The minimum over axes, all by default, or NaN where there is one. Ties share the gradient equally.

    >>> triton_ops.amin(torch.tensor([[1, 5], [3, 4]]), 0)
    tensor([1, 4])
    """
    return OPS.amin.default(x, either_axes("amin", axis, dim), keepdim)


def _extremum_op(op: str, x: Tensor, axis: Sequence[int] | None = None, keepdim: bool = False) -> Request:
    return _extremum(op, x, extremum_axes(op, x, axis, ORDERED_DTYPES), keepdim, x.dtype)


for _op in ("amax", "amin"):
    composite(f"{_op}(Tensor x, int[1]? axis=None, bool keepdim=False) -> Tensor")(partial(_extremum_op, _op))


def absmax(
    x: Tensor,
    axis: Axes | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    dim: Axes | None = None,
) -> Tensor:
    """`x.abs().amax(axis).to(dtype)` of floats, in one read.

    >>> triton_ops.absmax(torch.tensor([2.0, -3.0]))
    tensor(3.)
    """
    axes = either_axes("absmax", axis, dim)
    return OPS.absmax.default(x, axes, keepdim) if dtype is None else OPS.absmax.default(x, axes, keepdim, dtype=dtype)


@composite("absmax(Tensor x, int[1]? axis=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor")
def absmax_op(
    x: Tensor, axis: Sequence[int] | None = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Request | Tensor:
    axes, dtype = extremum_axes("absmax", x, axis, FLOAT_DTYPES), dtype or x.dtype
    check_result_dtype("absmax", x, dtype, FLOAT_DTYPES)
    if dtype == x.dtype or dtype.itemsize > x.itemsize:
        return _extremum("absmax", x, axes, keepdim, dtype)
    # The gradient needs the maximum from before it is rounded.
    return OPS.cast.default(_extremum("absmax", x, axes, keepdim, x.dtype).run(), dtype)


def _extremum(op: str, x: Tensor, axes: Sequence[int], keepdim: bool, dtype: torch.dtype) -> Request:
    """`dtype` must hold every value of x's."""
    if x.requires_grad and torch.is_grad_enabled():
        if not is_certain(math.prod([x.shape[reduced] for reduced in axes]) <= LONGEST_UNCOUNTED_SEGMENT):
            return CountedExtremum(op, axes, keepdim, None if dtype == x.dtype else dtype).on(x, keep=0)
    return Reduce(op, axes, keepdim, dtype).on(x)


@dataclass
class _Reduction(AlongAxes):
    kind: str  # sum, mean, amax, amin or absmax
    axes: Sequence[int]
    keepdim: bool

    def fits(self, x: Tensor) -> bool:
        return self.kind in ("sum", "mean") or all(x.shape[axis] for axis in self.axes)

    def plan(self, layouts: Sequence[Layout]) -> Plan:
        if layouts[0].dtype.startswith("complex"):
            layouts = list(map(as_real, layouts))
        return Reduction(layouts, self.kind, self.axes)

    def fusion(self, x: Tensor) -> Fusion:
        return Fusion.COMPUTES if self.kind in ("sum", "mean") else Fusion.SELECTS

    def save(self, ctx: Any, result: Any, x: Tensor) -> None:
        super().save(ctx, result, x)
        if self.kind not in ("sum", "mean"):
            keep(ctx, x, *(result if type(result) is tuple else (result, None)))

    def _tie_gradient(self) -> TieGradient:
        return TieGradient(self.axes, nan_equal=False, absolute=self.kind == "absmax")

    def backward(self, ctx: Any, gradient: Tensor, *_count_gradient: Any) -> Tensor:
        if self.kind not in ("sum", "mean"):
            x, out, counts = ctx.saved_tensors
            return self._tie_gradient()(x.detach(), out.detach().to(x.dtype), gradient.to(x.dtype), counts)
        if self.kind == "mean":
            # PyTorch cannot divide complex32.
            gradient = gradient.to(torch.complex64) if gradient.dtype == torch.complex32 else gradient
            gradient = gradient / math.prod([ctx.input_shape[axis] for axis in self.axes])
        gradient = with_kept_axes(gradient.to(ctx.input_dtype), len(ctx.input_shape), self.axes)
        return OPS._expand.default(gradient, ctx.input_shape)

    def jvp(self, ctx: Any, tangent: Tensor) -> Any:
        if self.kind in ("sum", "mean"):
            return self(tangent)
        x, out, counts = ctx.saved_tensors
        tangent = self._tie_gradient().transposed(tangent, x, out, counts, self.keepdim).to(out.dtype)
        return tangent if counts is None else (tangent, None)


@register("_reduce(Tensor x, str kind, int[] axes, bool keepdim, ScalarType dtype) -> Tensor")
@dataclass
class Reduce(_Reduction):
    dtype: torch.dtype  # complex if x is, and only then

    def allocate(self, x: Tensor) -> Tensor:
        return x.new_empty(reduced_shape(x.shape, self.axes, self.keepdim), dtype=self.dtype)

    def fill(self, layouts: Sequence[Layout]) -> complex | None:
        if 0 not in layouts[0].shape:
            return None
        return 0 if self.kind != "mean" else complex(math.nan, math.nan) if self.dtype.is_complex else math.nan

    def lower(self, x: Tensor) -> Tensor:
        kind, axes, keepdim, dtype = self.options
        if not axes:
            # To PyTorch, no axes means all of them.
            return Reduce(kind, [0], False, dtype).lower(x.unsqueeze(0))
        if torch.complex32 in (dtype, x.dtype):
            return replace(self, dtype=torch.complex64).lower(x.to(dtype).to(torch.complex64)).to(dtype)
        if kind not in ("sum", "mean"):
            result = x.abs().amax(axes, keepdim) if kind == "absmax" else getattr(x, kind)(axes, keepdim)
        elif dtype in HALF_DTYPES:
            # PyTorch's own half-precision sum rounds partial results when it runs on several threads.
            result = getattr(x.to(dtype), kind)(axes, keepdim, dtype=torch.float32)
        else:
            result = getattr(x, kind)(axes, keepdim, dtype=dtype)
        return result.to(dtype).contiguous()


@register("_counted_extremum(Tensor x, str kind, int[] axes, bool keepdim, ScalarType? dtype=None) -> (Tensor, Tensor)")
@dataclass
class CountedExtremum(_Reduction):
    """An extremum, and how many elements of each segment equal it."""

    dtype: torch.dtype | None = None  # a wider one than x's

    def allocate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        shape = reduced_shape(x.shape, self.axes, self.keepdim)
        return x.new_empty(shape, dtype=self.dtype), x.new_empty(shape, dtype=torch.int64)

    def lower(self, x: Tensor) -> tuple[Tensor, Tensor]:
        out, ties = Reduce(self.kind, self.axes, self.keepdim, self.dtype or x.dtype).lower(x), self._tie_gradient()
        return out, ties.count(ties.mask(x, out), self.keepdim)
