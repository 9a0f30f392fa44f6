"""The product of two quantised tensors, of any sizes and on any device. It records no gradient."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from triton_ops.ops.arguments import check_device, describe, require
from triton_ops.ops.fp8 import formula, scaled_mm
from triton_ops.ops.fp8.checks import WIDE_DTYPES, check_quantized, checked_dtype
from triton_ops.ops.fp8.dequantize import Dequantize
from triton_ops.ops.fp8.formula import product_shape, with_every_axis
from triton_ops.ops.spelling import OPS
from triton_ops.registration import Primitive, composite, register
from triton_ops.shapes import is_known


def fp8_matmul(
    a: Tensor,
    a_scale: Tensor,
    b: Tensor,
    b_scale: Tensor,
    a_block: Sequence[int],
    b_block: Sequence[int],
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`a @ b.mT` of the dequantised `[..., M, K]` and `[..., N, K]`, by default in bfloat16. Batch axes broadcast.

    Scales are as for `fp8_dequantize`. It multiplies in fp8 where the GPU can, and elsewhere dequantises first.

    >>> a = triton_ops.fp8_quantize(torch.tensor([[1.0, 2.0, 4.0]]), [1, -1])
    >>> b = triton_ops.fp8_quantize(torch.tensor([[1.0, 1.0, 1.0], [2.0, 0.0, -2.0]]), [1, -1])
    >>> triton_ops.fp8_matmul(*a, *b, [1, -1], [1, -1]).tolist()
    [[7.0, -6.0]]
    """
    return OPS.fp8_matmul.default(a, a_scale, b, b_scale, a_block, b_block, dtype)


@composite(
    "fp8_matmul(Tensor a, Tensor a_scale, Tensor b, Tensor b_scale, int[2] a_block, int[2] b_block,"
    " ScalarType? dtype=None) -> Tensor"
)
def fp8_matmul_op(
    a: Tensor,
    a_scale: Tensor,
    b: Tensor,
    b_scale: Tensor,
    a_block: Sequence[int],
    b_block: Sequence[int],
    dtype: torch.dtype | None = None,
) -> Tensor:
    op = "fp8_matmul"
    check_quantized(op, ("a", "a_scale", "a_block"), a, a_scale, a_block)
    check_quantized(op, ("b", "b_scale", "b_block"), b, b_scale, b_block)
    check_device(op, "b", b, "a", a)

    def message() -> str:
        return f"{describe('a', a)} and {describe('b', b)} must be [..., M, K] and [..., N, K], whose batches broadcast"

    require(op, a.shape[-1] == b.shape[-1], message)
    for size, other in zip(a.shape[-3::-1], b.shape[-3::-1], strict=False):
        require(op, is_known(size == 1) or is_known(other == 1) or size == other, message)
    tensors = []
    for q, scale, block in ((a, a_scale, a_block), (b, b_scale, b_block)):
        new_axes = (None,) * (max(a.dim(), b.dim()) - q.dim())
        tensors += [x[new_axes] if new_axes else x for x in (q, with_every_axis(scale, q.shape, block))]
    return ScaledMatmul(a_block, b_block, checked_dtype(op, "dtype", dtype or torch.bfloat16, WIDE_DTYPES))(*tensors)


@register(
    "_scaled_matmul(Tensor a, Tensor a_scale, Tensor b, Tensor b_scale, int[] a_block, int[] b_block, ScalarType dtype)"
    " -> Tensor"
)
@dataclass
class ScaledMatmul(Primitive):
    """`a @ b.mT`, for operands of one rank with scales as for `Dequantize`.

    It is opaque since cuBLAS's rules are about strides and addresses, which only the running call knows.
    """

    differentiable = False
    repeatable = True

    a_block: Sequence[int]
    b_block: Sequence[int]
    dtype: torch.dtype

    def allocate(self, a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor) -> Tensor:
        return a.new_empty(product_shape(a, b), dtype=self.dtype)

    def fits(self, a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor) -> bool:
        left, right = Dequantize(self.a_block, self.dtype), Dequantize(self.b_block, self.dtype)
        sizes = zip(a.shape[:-2], b.shape[:-2], strict=True)
        broadcast = all(size == other or 1 in (size, other) for size, other in sizes)
        return broadcast and a.shape[-1] == b.shape[-1] and left.fits(a, a_scale) and right.fits(b, b_scale)

    def flops(self, a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor) -> int:
        return 2 * math.prod(product_shape(a, b)) * a.shape[-1]

    def delegate(self, a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor) -> Tensor:
        left = scaled_mm.Quantized(a.detach(), a_scale.detach(), self.a_block)
        right = scaled_mm.Quantized(b.detach(), b_scale.detach(), self.b_block)
        scaling = scaled_mm.scaling_for(scaled_mm.gpu_of(a.device), left, right, self.dtype)
        if scaling is None:
            return formula.wide_product(Dequantize.op, left, right, self.dtype)
        return scaled_mm.multiply(scaling, left, right, self.dtype)

    def lower(self, a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor) -> Tensor:
        return formula.fp8_matmul(a, a_scale, b, b_scale, *self.options)

    def vmap(self, batch: int, a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor) -> Tensor:
        if is_known(b.stride(0) == 0) and is_known(b_scale.stride(0) == 0):  # one weight for the whole batch
            b, b_scale = b[:1], b_scale[:1]
        return self(a, a_scale, b, b_scale)
