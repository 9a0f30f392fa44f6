"""softmax_cross_entropy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from triton_ops.dtypes import FLOAT_DTYPES
from triton_ops.ops.arguments import check_device, check_dtype, check_tensor, describe, require_shape
from triton_ops.ops.reduce.plan.exponentials import CrossEntropyPlan
from triton_ops.ops.reduce.softmax import SoftmaxGradient, ignored, logarithm, maxima_and_totals, wide_dtype
from triton_ops.ops.spelling import OPS
from triton_ops.registration import Primitive, Request, composite, keep, register
from triton_ops.shapes import is_known
from triton_ops.tiling.launch import Plan
from triton_ops.tiling.layout import Layout

_OP = "softmax_cross_entropy"
_LABEL_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def softmax_cross_entropy(logits: Tensor, labels: Tensor, ignore_index: int = -100) -> Tensor:
    """Each position's loss, `logsumexp(logits) - logits[label]`, for logits `[..., V]` and integer labels `[...]`.

    It is float32, or float64 for float64. A position whose label is `ignore_index` gives 0, and a gradient of zeros.

    >>> triton_ops.softmax_cross_entropy(torch.zeros(2, 4), torch.tensor([3, -100]))
    tensor([1.3863, 0.0000])
    """
    return OPS.softmax_cross_entropy.default(logits, labels, ignore_index)


@composite("softmax_cross_entropy(Tensor logits, Tensor labels, int ignore_index=-100) -> Tensor")
def softmax_cross_entropy_op(logits: Tensor, labels: Tensor, ignore_index: int = -100) -> Request:
    for name, tensor, dtypes in (("logits", logits, FLOAT_DTYPES), ("labels", labels, _LABEL_DTYPES)):
        check_tensor(_OP, name, tensor)
        check_dtype(_OP, name, tensor, dtypes)

    def mismatch() -> str:
        return f"{describe('logits', logits)} must have the axes of {describe('labels', labels)}, and then the classes"

    require_shape(_OP, logits, [*labels.shape, None], mismatch)
    check_device(_OP, "labels", labels, "logits", logits)
    if is_known(logits.shape[-1] == 0):
        # No kernel runs on an empty tensor, and yet a label that is not ignored must fail.
        return CrossEntropy(0).on(logits.sum(-1, True), torch.where(ignored(labels, ignore_index), 0, -1), keep=0)
    return CrossEntropy(ignore_index).on(logits, labels, keep=0)


@register("_cross_entropy(Tensor logits, Tensor labels, int ignore_index) -> (Tensor, Tensor, Tensor)")
@dataclass
class CrossEntropy(Primitive):
    """The loss, and the maxima and totals that its gradient needs."""

    ignore_index: int

    repeatable = True
    indices = (1,)

    def allocate(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        return tuple(logits.new_empty(logits.shape[:-1], dtype=wide_dtype(logits.dtype)) for _ in range(3))

    def fits(self, logits: Tensor, labels: Tensor) -> bool:
        return logits.shape[:-1] == labels.shape and logits.shape[-1] > 0

    def plan(self, layouts: Sequence[Layout]) -> Plan:
        return CrossEntropyPlan(layouts, self.ignore_index)

    def make_valid(self, logits: Tensor, labels: Tensor) -> None:
        labels.zero_()

    def out_of_range(self, labels: Tensor, classes: int) -> Tensor:
        labels = labels.long()
        return ((labels < 0) | (labels >= classes)) & (labels != self.ignore_index)

    def check_values(self, logits: Tensor, labels: Tensor) -> None:
        # On a GPU, reading the labels would wait for it. There `gather` asserts.
        if labels.is_cpu and (wrong := labels[self.out_of_range(labels, logits.shape[-1])]).numel():
            raise IndexError(
                f"phi_triton.{_OP}: label {int(wrong[0])} is out of range for {describe('logits', logits)}"
            )

    def lower(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        skipped, classes = ignored(labels, self.ignore_index), logits.shape[-1]
        x = logits.to(wide_dtype(logits.dtype)).masked_fill(skipped.unsqueeze(-1), -math.inf)
        maxima, totals = maxima_and_totals(x, [labels.dim()], False)
        # Compiled, `gather` would count a negative label from the end. Past the end, it asserts.
        index = labels.long().masked_fill(labels < 0, classes).masked_fill(skipped, 0)
        loss = (maxima - x.gather(-1, index.unsqueeze(-1)).squeeze(-1)) + logarithm(totals)
        return loss.masked_fill(skipped, 0).contiguous(), maxima, totals.detach()

    def save(self, ctx: Any, result: Any, logits: Tensor, labels: Tensor) -> None:
        ctx.mark_non_differentiable(*result[1:])
        keep(ctx, logits, *result[1:], labels)

    def backward(self, ctx: Any, gradient: Tensor, *_kept: None) -> tuple[Tensor, None]:
        *saved, labels = ctx.saved_tensors
        return SoftmaxGradient([labels.dim()], self.ignore_index)(*saved, gradient, labels), None

    def jvp(self, ctx: Any, tangent: Tensor, _labels: None) -> tuple[Tensor, None, None]:
        gradient = SoftmaxGradient([tangent.dim() - 1], self.ignore_index)
        return gradient.transposed(tangent, False, *ctx.saved_tensors), None, None

    def batched(self, batch: int) -> Primitive:
        return self
