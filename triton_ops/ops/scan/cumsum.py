"""cumsum."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from triton_ops._compat.tensors import unsafe_view
from triton_ops.dtypes import HALF_DTYPES, SUMMED_DTYPES, name_of
from triton_ops.ops.arguments import check_dtype, check_result_dtype, check_tensor, default_sum_dtype, wrap_axis
from triton_ops.ops.scan.plan import ScanPlan
from triton_ops.ops.spelling import OPS, either
from triton_ops.registration import Primitive, Request, composite, register, under_cuda_autocast
from triton_ops.tiling.launch import Plan
from triton_ops.tiling.layout import Layout, as_real

_RESULT_DTYPES = tuple(dtype for dtype in SUMMED_DTYPES if dtype != torch.bool)


def cumsum(
    x: Tensor,
    axis: int | None = None,
    exclusive: bool = False,
    reverse: bool = False,
    *,
    dtype: torch.dtype | None = None,
    dim: int | None = None,
) -> Tensor:
    """Running sums along an axis, or of x flattened. Integers widen to int64, unless elements are converted to `dtype`.

    `exclusive` leaves each element out of its own sum, and `reverse` runs from the end.

    >>> triton_ops.cumsum(torch.tensor([3, 1, 2]))
    tensor([3, 4, 6])
    >>> triton_ops.cumsum(torch.tensor([3, 1, 2]), exclusive=True, reverse=True)
    tensor([3, 2, 0])
    """
    return OPS.cumsum.default(x, either("cumsum", axis, dim), exclusive, reverse, dtype=dtype)


@under_cuda_autocast("cumsum")
@composite(
    "cumsum(Tensor x, int? axis=None, bool exclusive=False, bool reverse=False, *, ScalarType? dtype=None) -> Tensor"
)
def cumsum_op(
    x: Tensor,
    axis: int | None = None,
    exclusive: bool = False,
    reverse: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Request | Tensor:
    check_tensor("cumsum", "x", x)
    check_dtype("cumsum", "x", x, SUMMED_DTYPES)
    dtype = dtype or default_sum_dtype(x)
    check_result_dtype("cumsum", x, dtype, _RESULT_DTYPES)
    axes = list(range(x.dim())) if axis is None else [wrap_axis("cumsum", "axis", axis, x.shape)][: x.dim()]
    if dtype.is_complex and not x.is_complex():
        return cumsum(x, axis, exclusive, reverse, dtype=dtype.to_real()).to(dtype)
    if x.is_complex() and not dtype.is_complex:
        x = x.real
    flatten = (lambda sums: unsafe_view(sums, [sums.numel()])) if axis is None and x.dim() != 1 else None
    return RunningSum(axes, exclusive, reverse, dtype, dtype).on(x, after=flatten)


@register(
    "_running_sum(Tensor x, int[] axes, bool exclusive, bool reverse, ScalarType term, ScalarType dtype) -> Tensor"
)
@dataclass
class RunningSum(Primitive):
    """Of x's shape. A sequence runs through `axes`, which are neighbours, in row-major order."""

    axes: Sequence[int]
    exclusive: bool
    reverse: bool
    term: torch.dtype  # each element is converted to this first. It and `dtype` are complex if x is, and only then
    dtype: torch.dtype

    linear = repeatable = True

    def allocate(self, x: Tensor) -> Tensor:
        return x.new_empty(x.shape, dtype=self.dtype)

    def fits(self, x: Tensor) -> bool:
        return True

    def plan(self, layouts: Sequence[Layout]) -> Plan:
        if self.term.is_complex:
            layouts = list(map(as_real, layouts))
        return ScanPlan(layouts, self.axes, self.exclusive, self.reverse, name_of(self.term.to_real()))

    def lower(self, x: Tensor) -> Tensor:
        axis = self.axes[0] if self.axes else x.dim()
        terms = (x.flatten(axis, self.axes[-1]) if self.axes else x.unsqueeze(axis)).to(self.term)
        # On a GPU, PyTorch would keep the sum in a half type.
        wide = torch.float32 if self.term in HALF_DTYPES else torch.complex64 if self.term.is_complex else self.term
        terms = terms.to(torch.promote_types(wide, self.term))
        terms = terms.flip(axis) if self.reverse else terms
        if self.exclusive:
            terms = torch.constant_pad_nd(terms, [0, 0] * (terms.dim() - 1 - axis) + [1, 0])
            terms = terms.narrow(axis, 0, terms.shape[axis] - 1)
        sums = terms.cumsum(axis, dtype=terms.dtype)
        return (sums.flip(axis) if self.reverse else sums).to(self.dtype).contiguous().view(x.shape)

    def backward(self, ctx: Any, gradient: Tensor) -> Tensor:
        return replace(self, reverse=not self.reverse, term=gradient.dtype, dtype=ctx.input_dtype)(gradient)

    def batched(self, batch: int) -> Primitive:
        return replace(self, axes=[axis + 1 for axis in self.axes])
