"""cast, and which dtypes convert to which."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from triton_ops.dtypes import COMPLEX_DTYPES, ORDERED_DTYPES
from triton_ops.ops import channels_last
from triton_ops.ops.arguments import check_tensor, describe, fail
from triton_ops.ops.copy import plan as planners
from triton_ops.ops.copy.moves import Move
from triton_ops.ops.copy.reshape import Copy
from triton_ops.ops.spelling import OPS
from triton_ops.registration import Fusion, Primitive, Request, composite, register
from triton_ops.tiling.launch import Plan
from triton_ops.tiling.layout import Layout

FLOAT8_DTYPES = (
    torch.float8_e4m3fn,
    torch.float8_e5m2,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2fnuz,
    torch.float8_e8m0fnu,
)
_REAL_DTYPES = frozenset((*ORDERED_DTYPES, *FLOAT8_DTYPES, torch.uint16, torch.uint32, torch.uint64))


def cast(x: Tensor, dtype: torch.dtype, *, memory_format: torch.memory_format = torch.contiguous_format) -> Tensor:
    """A fresh copy of x in another dtype, and in this format.

    >>> triton_ops.cast(torch.tensor([2049.0, 70000.0]), torch.float16)
    tensor([2048.,   inf], dtype=torch.float16)
    """
    if memory_format == torch.contiguous_format:
        return OPS.cast.default(x, dtype)
    return OPS.cast.default(x, dtype, memory_format=memory_format)


@composite("cast(Tensor x, ScalarType dtype, *, MemoryFormat memory_format=contiguous_format) -> Tensor")
def cast_op(x: Tensor, dtype: torch.dtype, *, memory_format: torch.memory_format = torch.contiguous_format) -> Request:
    check_tensor("cast", "x", x)
    check_conversion("cast", "x", x, dtype)
    keeps = memory_format == torch.preserve_format
    order = x.dim_order() if keeps else channels_last.order_of("cast", x, memory_format)
    return channels_last.in_order(Cast(dtype), [x], order)


def converts(source: torch.dtype, target: torch.dtype) -> bool:
    return source == target or any(source in kind and target in kind for kind in (_REAL_DTYPES, COMPLEX_DTYPES))


def check_conversion(op: str, name: str, x: Tensor, dtype: torch.dtype) -> None:
    if not converts(x.dtype, dtype):
        rule = "real numbers convert among themselves, as do complex ones"
        fail(op, f"{describe(name, x)} is {x.dtype}, which does not convert to {dtype}: {rule}")


@register("_cast(Tensor x, ScalarType dtype) -> Tensor")
@dataclass
class Cast(Move):
    dtype: torch.dtype

    def allocate(self, x: Tensor) -> Tensor:
        return x.new_empty(x.shape, dtype=self.dtype)

    def fits(self, x: Tensor) -> bool:
        return True

    def plan(self, layouts: Sequence[Layout]) -> Plan:
        return planners.plan_copy(layouts)

    def lower(self, x: Tensor) -> Tensor:
        if x.dtype == self.dtype:
            return Copy(x.shape).lower(x)
        if self.dtype == torch.float8_e4m3fn:
            # PyTorch 2.11 gives NaN where later versions saturate.
            x = x.float().clamp(-448, 448)
        return x.to(self.dtype, memory_format=torch.contiguous_format)

    def fusion(self, x: Tensor) -> Fusion:
        if x.dtype == self.dtype:
            return Fusion.MOVES
        # Inductor's conversions to the other 8-bit floats saturate, or are missing.
        exact = self.dtype not in FLOAT8_DTYPES or (self.dtype == torch.float8_e4m3fn and x.dtype not in FLOAT8_DTYPES)
        return Fusion.COMPUTES if exact and x.dtype != torch.float8_e8m0fnu else Fusion.KEPT

    def backward(self, ctx: Any, gradient: Tensor) -> Tensor:
        return gradient if gradient.dtype == ctx.input_dtype else Cast(ctx.input_dtype)(gradient)

    def jvp(self, ctx: Any, tangent: Tensor) -> Tensor | None:
        return self(tangent) if self.dtype.is_floating_point or self.dtype.is_complex else None

    def batched(self, batch: int) -> Primitive:
        return self
