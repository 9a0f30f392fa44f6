"""amax_grad and amin_grad: the elements that tie for an extremum share its gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from triton_ops.dtypes import ORDERED_DTYPES
from triton_ops.ops.arguments import check_alike, check_tensor, describe, require_shape
from triton_ops.ops.reduce.axes import SegmentGradient, reduced_axes, with_kept_axes
from triton_ops.ops.reduce.plan.ties import TieGradientPlan
from triton_ops.ops.spelling import OPS, Axes, either_axes
from triton_ops.registration import Fusion, Request, composite, keep, register
from triton_ops.shapes import reduced_shape
from triton_ops.tiling.launch import Plan
from triton_ops.tiling.layout import Layout


def amax_grad(
    x: Tensor,
    out: Tensor,
    out_grad: Tensor,
    axis: Axes | None = None,
    keepdim: bool = False,
    reduce_all: bool = False,
    nan_equal: bool = False,
    *,
    dim: Axes | None = None,
) -> Tensor:
    """`out_grad * mask / count`, where `mask` is `x == out` and `count` is its sum over the axes.

    `out` and `out_grad` may have the kept axes or not. `reduce_all` ignores `axis`; `nan_equal` lets NaN match NaN.

    >>> triton_ops.amax_grad(torch.tensor([5.0, 1.0, 5.0]), torch.tensor(5.0), torch.tensor(4.0))
    tensor([2., 0., 2.])
    """
    return OPS.amax_grad.default(x, out, out_grad, either_axes("amax_grad", axis, dim), keepdim, reduce_all, nan_equal)


def amin_grad(
    x: Tensor,
    out: Tensor,
    out_grad: Tensor,
    axis: Axes | None = None,
    keepdim: bool = False,
    reduce_all: bool = False,
    nan_equal: bool = False,
    *,
    dim: Axes | None = None,
) -> Tensor:
    """The gradient of `amin`, by the formula of `amax_grad`.

    >>> triton_ops.amin_grad(torch.tensor([5.0, 1.0, 5.0]), torch.tensor(1.0), torch.tensor(4.0))
    tensor([0., 4., 0.])
    """
    return OPS.amin_grad.default(x, out, out_grad, either_axes("amin_grad", axis, dim), keepdim, reduce_all, nan_equal)


def _extremum_grad(
    op: str,
    x: Tensor,
    out: Tensor,
    out_grad: Tensor,
    axis: Sequence[int] | None = None,
    keepdim: bool = False,
    reduce_all: bool = False,
    nan_equal: bool = False,
) -> Request:
    axes = reduced_axes(op, x, None if reduce_all else axis, ORDERED_DTYPES)

    def mismatch(name: str, tensor: Tensor) -> str:
        shapes = f"{reduced_shape(x.shape, axes, keepdim)} or {reduced_shape(x.shape, axes, not keepdim)}"
        return f"{describe(name, tensor)} must have shape {shapes}, for axis {axes} of {describe('x', x)}"

    shape = x.shape
    for name, tensor in (("out", out), ("out_grad", out_grad)):
        check_tensor(op, name, tensor)
        check_alike(op, name, tensor, "x", x)
        expected = reduced_shape(shape, axes, tensor.dim() == len(shape))
        require_shape(op, tensor, expected, partial(mismatch, name, tensor))
    return TieGradient(axes, nan_equal, False).on(x, out, out_grad, None)


_PARAMETERS = "int[1]? axis=None, bool keepdim=False, bool reduce_all=False, bool nan_equal=False"
for _op in ("amax_grad", "amin_grad"):
    composite(f"{_op}(Tensor x, Tensor out, Tensor out_grad, {_PARAMETERS}) -> Tensor")(partial(_extremum_grad, _op))


@register(
    "_tie_gradient(Tensor x, Tensor out, Tensor out_grad, Tensor? counts, int[] axes, bool nan_equal, bool absolute)"
    " -> Tensor"
)
@dataclass
class TieGradient(SegmentGradient):
    """Linear in `out_grad`, and piecewise constant in the rest."""

    axes: Sequence[int]
    nan_equal: bool
    absolute: bool

    def plan(self, layouts: Sequence[Layout]) -> Plan:
        return TieGradientPlan(layouts, self.axes, self.nan_equal, self.absolute)

    def mask(self, x: Tensor, out: Tensor) -> Tensor:
        out = with_kept_axes(out, x.dim(), self.axes)
        mask = (x.abs() if self.absolute else x) == out
        return mask | (x.isnan() & out.isnan()) if self.nan_equal else mask

    def count(self, mask: Tensor, keepdim: bool) -> Tensor:
        return (mask.sum(list(self.axes), keepdim) if self.axes else mask.long()).contiguous()

    def lower(self, x: Tensor, out: Tensor, out_grad: Tensor, counts: Tensor | None) -> Tensor:
        mask = self.mask(x, out)
        if counts is None:
            counts = self.count(mask, keepdim=True)
        counts, gradient = (with_kept_axes(tensor, x.dim(), self.axes) for tensor in (counts, out_grad))
        if x.is_floating_point():
            share = gradient.to(torch.promote_types(x.dtype, torch.float32)) / counts
        else:
            share = gradient.to(torch.int64).div(counts.clamp(min=1), rounding_mode="trunc")
        result = torch.where(mask, share.to(x.dtype), (share * 0).to(x.dtype))
        return (result * x.detach().sign() if self.absolute else result).contiguous()

    def fusion(self, *tensors: Tensor | None) -> Fusion:
        return Fusion.FINDS_SELECTED

    def transposed(self, values: Tensor, x: Tensor, out: Tensor, counts: Tensor | None, keepdim: bool) -> Tensor:
        """The mean of `values` over the ties. Weights are float32 at least: 1 / count can be subnormal in float16."""
        wide = torch.promote_types(x.dtype, torch.float32)
        x, out = x.detach().to(wide), out.detach().to(wide)
        weights = self(x, out, torch.ones_like(out), counts)
        return OPS._reduce.default(values * weights, "sum", self.axes, keepdim, wide).to(values.dtype)

    def save(self, ctx: Any, result: Any, x: Tensor, out: Tensor, out_grad: Tensor, counts: Tensor | None) -> None:
        ctx.keepdim = out_grad.dim() == x.dim()
        keep(ctx, x, out, counts)

    def backward(self, ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, out, counts = ctx.saved_tensors
        _, _, wanted, _ = ctx.wanted
        return None, None, self.transposed(gradient, x, out, counts, ctx.keepdim) if wanted else None, None

    def jvp(self, ctx: Any, _x: Any, _out: Any, tangent: Tensor | None, _counts: Any) -> Tensor:
        x, out, counts = ctx.saved_tensors
        return x.new_zeros(x.shape) if tangent is None else self(x.detach(), out.detach(), tangent, counts)
