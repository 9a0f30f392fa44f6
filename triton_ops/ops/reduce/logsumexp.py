"""logsumexp."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from triton_ops.dtypes import FLOAT_DTYPES
from triton_ops.ops.arguments import check_result_dtype, default_sum_dtype
from triton_ops.ops.reduce.axes import AlongAxes, reduced_axes
from triton_ops.ops.reduce.plan.exponentials import LogSumExpPlan
from triton_ops.ops.reduce.softmax import SoftmaxGradient, logarithm, maxima_and_totals, wide_dtype
from triton_ops.ops.spelling import OPS, Axes, either_axes
from triton_ops.registration import Fusion, Request, composite, keep, register, under_cuda_autocast
from triton_ops.shapes import reduced_shape
from triton_ops.tiling.launch import Plan
from triton_ops.tiling.layout import Layout


def logsumexp(
    x: Tensor,
    axis: Axes | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    dim: Axes | None = None,
) -> Tensor:
    """`x.exp().sum().log()` over axes, all by default, in one read that cannot overflow, rounded once to `dtype`.

    >>> triton_ops.logsumexp(torch.tensor([[0.0, 0.0], [1000.0, -torch.inf]]), 1)
    tensor([6.9315e-01, 1.0000e+03])
    """
    return OPS.logsumexp.default(x, either_axes("logsumexp", axis, dim), keepdim, dtype=dtype)


@under_cuda_autocast("logsumexp")
@composite("logsumexp(Tensor x, int[1]? axis=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor")
def logsumexp_op(
    x: Tensor, axis: Sequence[int] | None = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Request:
    axes = reduced_axes("logsumexp", x, axis, FLOAT_DTYPES)
    dtype = dtype or default_sum_dtype(x)
    check_result_dtype("logsumexp", x, dtype, FLOAT_DTYPES)
    if x.requires_grad and torch.is_grad_enabled():
        return SavingLogSumExp(axes, keepdim, dtype).on(x, keep=0)
    return LogSumExp(axes, keepdim, dtype).on(x)


@dataclass
class _LogSumExp(AlongAxes):
    axes: Sequence[int]
    keepdim: bool
    dtype: torch.dtype

    def fits(self, x: Tensor) -> bool:
        return True

    def fill(self, layouts: Sequence[Layout]) -> float | None:
        return -math.inf if 0 in layouts[0].shape else None

    def plan(self, layouts: Sequence[Layout]) -> Plan:
        return LogSumExpPlan(layouts, self.axes)

    def fusion(self, x: Tensor) -> Fusion:
        return Fusion.REREADS

    def _saved(self, ctx: Any) -> Sequence[Tensor]:
        """x, its maxima and its totals. Under vmap or in forward mode, the op did not know to keep them."""
        x, *kept = ctx.saved_tensors
        return x, *(kept or SavingLogSumExp(*self.options)(x.detach())[1:])

    def save(self, ctx: Any, result: Any, x: Tensor) -> None:
        kept = result[1:] if type(result) is tuple else ()
        ctx.mark_non_differentiable(*kept)
        keep(ctx, x, *kept)

    def backward(self, ctx: Any, gradient: Tensor, *_kept: None) -> Tensor:
        return SoftmaxGradient(self.axes)(*self._saved(ctx), gradient, None)

    def jvp(self, ctx: Any, tangent: Tensor) -> Any:
        x, maxima, totals = self._saved(ctx)
        result = SoftmaxGradient(self.axes).transposed(tangent, self.keepdim, x, maxima, totals, None).to(self.dtype)
        return result if len(ctx.saved_tensors) == 1 else (result, None, None)


@register("_logsumexp(Tensor x, int[] axes, bool keepdim, ScalarType dtype) -> Tensor")
@dataclass
class LogSumExp(_LogSumExp):
    def allocate(self, x: Tensor) -> Tensor:
        return x.new_empty(reduced_shape(x.shape, self.axes, self.keepdim), dtype=self.dtype)

    def lower(self, x: Tensor) -> Tensor:
        return SavingLogSumExp(*self.options).lower(x)[0]


@register("_saving_logsumexp(Tensor x, int[] axes, bool keepdim, ScalarType dtype) -> (Tensor, Tensor, Tensor)")
@dataclass
class SavingLogSumExp(_LogSumExp):
    """Also the maxima and totals that its gradient needs. Those of an empty segment are unspecified."""

    def allocate(self, x: Tensor) -> tuple[Tensor, ...]:
        shape, wide = reduced_shape(x.shape, self.axes, self.keepdim), wide_dtype(x.dtype, self.dtype)
        return tuple(x.new_empty(shape, dtype=dtype) for dtype in (self.dtype, wide, wide))

    def lower(self, x: Tensor) -> tuple[Tensor, ...]:
        maxima, totals = maxima_and_totals(x.to(wide_dtype(x.dtype, self.dtype)), self.axes, self.keepdim)
        return (maxima + logarithm(totals)).to(self.dtype), maxima, totals.detach()
