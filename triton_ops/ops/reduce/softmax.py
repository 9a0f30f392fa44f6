"""The gradient that logsumexp and the loss share: a softmax, from what their forward passes keep of each segment.

That is its *maximum*, made finite, and its *total*, the sum of `exp(x - maximum)`. Both are float32 at least.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from triton_ops.ops.reduce.axes import SegmentGradient, with_kept_axes
from triton_ops.ops.reduce.plan.exponentials import SoftmaxGradientPlan
from triton_ops.ops.reduce.reductions import Reduce
from triton_ops.registration import Fusion, keep, register
from triton_ops.shapes import is_known, reduced_shape
from triton_ops.tiling.launch import Plan
from triton_ops.tiling.layout import Layout


def wide_dtype(*dtypes: torch.dtype) -> torch.dtype:
    return torch.float64 if torch.float64 in dtypes else torch.float32


def maxima_and_totals(x: Tensor, axes: Sequence[int], keepdim: bool) -> tuple[Tensor, Tensor]:
    """In plain PyTorch, and in x's dtype."""
    limits = torch.finfo(x.dtype)
    if is_known(math.prod([x.shape[axis] for axis in axes]) == 0):
        maxima = x.new_full(reduced_shape(x.shape, axes, keepdim), limits.min)
    else:
        maxima = Reduce("amax", axes, keepdim, x.dtype).lower(x.detach()).clamp(limits.min, limits.max)
    exponentials = (x - with_kept_axes(maxima, x.dim(), axes)).exp()
    return maxima, Reduce("sum", axes, keepdim, x.dtype).lower(exponentials)


def logarithm(totals: Tensor) -> Tensor:
    """Its gradient at 0 is 0, for a program that is trained after it was exported."""
    empty = totals == 0
    return totals.masked_fill(empty, 1).log().masked_fill(empty, -math.inf)


def ignored(labels: Tensor, ignore_index: int) -> Tensor:
    """Compared in int64, where a narrower dtype would wrap."""
    return labels.long() == ignore_index


@register(
    "_softmax_gradient(Tensor x, Tensor maxima, Tensor totals, Tensor out_grad, Tensor? labels, int[] axes,"
    " int ignore_index) -> Tensor"
)
@dataclass
class SoftmaxGradient(SegmentGradient):
    """`out_grad * softmax(x)`, less `out_grad` at any labels, which count along the last axis.

    The maxima and totals must be x's own, and the gradient in x accounts for them.
    A segment that is ignored or all -inf has a softmax of zeros.
    """

    axes: Sequence[int]
    ignore_index: int = -100

    indices = (4,)

    def plan(self, layouts: Sequence[Layout]) -> Plan:
        return SoftmaxGradientPlan(layouts, self.axes, self.ignore_index)

    def _kept(self, x: Tensor, per_segment: Tensor) -> Tensor:
        return with_kept_axes(per_segment, x.dim(), self.axes)

    def _counted(self, values: Tensor, labels: Tensor | None, otherwise: float = 0) -> Tensor:
        """Whatever an ignored position holds must reach no result."""
        if labels is None:
            return values
        return values.masked_fill(self._kept(values, ignored(labels, self.ignore_index)), otherwise)

    def lower(self, x: Tensor, maxima: Tensor, totals: Tensor, out_grad: Tensor, labels: Tensor | None) -> Tensor:
        maxima, totals, gradient = (self._kept(x, each).to(maxima.dtype) for each in (maxima, totals, out_grad))
        result = (x - maxima).exp() * (gradient / totals).masked_fill(totals == 0, 0)
        if labels is not None:
            is_label = torch.arange(x.shape[-1], device=x.device) == self._kept(x, labels)
            result = self._counted(result - torch.where(is_label, gradient, 0), labels)
        return result.to(x.dtype).contiguous()

    def fusion(self, x: Tensor, maxima: Tensor, totals: Tensor, out_grad: Tensor, labels: Tensor | None) -> Fusion:
        return Fusion.COMPUTES if labels is None else Fusion.KEPT

    def transposed(
        self, values: Tensor, keepdim: bool, x: Tensor, maxima: Tensor, totals: Tensor, labels: Any
    ) -> Tensor:
        """Each segment's sum of `values` times the gradient for an `out_grad` of 1, in the totals' dtype."""
        weights = self(x.to(totals.dtype), maxima, totals, torch.ones_like(totals), labels)
        return Reduce("sum", self.axes, keepdim, totals.dtype)(self._counted(values, labels) * weights)

    def _curvature(
        self, values: Tensor, x: Tensor, maxima: Tensor, totals: Tensor, out_grad: Tensor, labels: Tensor | None
    ) -> Tensor:
        """The derivative in x, which is symmetric, applied to `values`."""
        wide, values = self._counted(x.to(totals.dtype), labels, -math.inf), self._counted(values, labels)
        mean = self.transposed(values, True, wide, maxima, totals, None)
        return (self(wide, maxima, totals, out_grad, None) * (values - mean)).to(x.dtype)

    def save(self, ctx: Any, result: Any, *tensors: Any) -> None:
        keep(ctx, *tensors)

    def backward(self, ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, maxima, totals, out_grad, labels = saved = ctx.saved_tensors
        of_x, of_out_grad = self._curvature(gradient, *saved) if ctx.wanted[0] else None, None
        if ctx.wanted[3]:
            keepdim = out_grad.dim() == x.dim()
            of_out_grad = self.transposed(gradient, keepdim, x, maxima, totals, labels).to(out_grad.dtype)
        return of_x, None, None, of_out_grad, None

    def jvp(self, ctx: Any, of_x: Tensor | None, _maxima: Any, _totals: Any, of_out_grad: Any, _labels: Any) -> Tensor:
        x, maxima, totals, _, labels = saved = ctx.saved_tensors
        tangent = x.new_zeros(x.shape) if of_x is None else self._curvature(of_x, *saved)
        return tangent if of_out_grad is None else tangent + self(x, maxima, totals, of_out_grad, labels)
