"""pad."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from triton_ops._compat.tensors import outside_tracing
from triton_ops.dtypes import as_words, movable
from triton_ops.ops.arguments import check_result_size, check_tensor, checker, describe, fail
from triton_ops.ops.copy.conversion import Cast
from triton_ops.ops.copy.margins import Fold
from triton_ops.ops.copy.moves import restored, row_major_clone
from triton_ops.ops.copy.plan import plan_pad
from triton_ops.ops.spelling import OPS, written
from triton_ops.registration import Fusion, Primitive, Request, composite, register
from triton_ops.runtime.calls import Job
from triton_ops.shapes import at_least, at_most, is_certain, is_known, is_unknown
from triton_ops.tiling.layout import Layout

MODES = ("constant", "reflect", "replicate", "circular")


def pad(
    x: Tensor, paddings: Sequence[int], pad_value: complex = 0, mode: str = "constant", *, out: Tensor | None = None
) -> Tensor:
    """`paddings` has a before and an after for every axis, from the first. A negative one crops.

    `mode` is "constant", "reflect", "replicate" or "circular".

    >>> triton_ops.pad(torch.tensor([1, 2, 3]), [2, 1], mode="reflect")
    tensor([3, 2, 1, 2, 3, 2])
    """
    if isinstance(pad_value, str):
        raise RuntimeError(f"phi_triton.pad: the third argument is pad_value, so write mode={pad_value!r}")
    options = paddings, pad_value, mode
    return OPS.pad.default(x, *options) if out is None else written(OPS.pad.out, out, x, *options)


@composite('pad(Tensor x, SymInt[] paddings, Scalar pad_value=0, str mode="constant") -> Tensor')
def pad_op(x: Tensor, paddings: Sequence[int], pad_value: complex = 0, mode: str = "constant") -> Request:
    check_tensor("pad", "x", x)
    if mode not in MODES:
        fail("pad", f"mode {mode!r} for {describe('x', x)} is not one of {', '.join(MODES)}")
    if len(paddings) != 2 * x.dim():
        fail(
            "pad",
            f"paddings {list(paddings)} must have {2 * x.dim()} entries for {describe('x', x)}: before and after each "
            "axis, starting from the first. torch.nn.functional.pad starts from the last",
        )
    if mode != "constant":
        pad_value = 0
    elif isinstance(pad_value, int | float | complex) and not _holds(x.dtype, pad_value):
        fail("pad", f"pad_value {pad_value} does not fit in {describe('x', x)}, which is {x.dtype}")
    for axis, size in enumerate(x.shape):
        before, after = paddings[2 * axis : 2 * axis + 2]
        if mode == "constant" and type(before) is type(after) is int and min(before, after) >= 0:
            check_result_size("pad", size + before + after)
        else:
            _check_axis(x, paddings, mode, axis)
    return Pad(paddings, pad_value, mode).on(x)


def _holds(dtype: torch.dtype, value: complex) -> bool:
    if dtype == torch.bool:
        return True
    parts = (value.real, value.imag)
    if dtype.is_complex or dtype.is_floating_point:
        limits = torch.finfo(dtype)
        special = dtype.itemsize > 1 or dtype == torch.float8_e5m2
        fits = [math.isnan(part) or abs(part) <= limits.max or (special and math.isinf(part)) for part in parts]
        return all(fits) and (dtype.is_complex or not value.imag)
    return not value.imag and torch.iinfo(dtype).min <= value.real <= torch.iinfo(dtype).max


def _check_axis(x: Tensor, paddings: Sequence[int], mode: str, axis: int) -> None:
    check = checker("pad", lambda: f"paddings {list(paddings)} for {describe('x', x)}: on axis {axis},")
    size = kept = x.shape[axis]
    pair = paddings[2 * axis : 2 * axis + 2]
    for padding in pair:
        if is_unknown(padding < 0) and mode != "constant":
            check(padding >= 0, "a padding that depends on data was assumed not to crop")
        kept = kept + at_most(padding, 0)
    check(kept >= 0, "they crop more than there is")
    check_result_size("pad", size + pair[0] + pair[1])
    for padding in pair:
        if mode != "constant" and not is_known(padding <= 0):
            check(
                (size if mode == "replicate" else kept) > 0,
                f"there is nothing to {'repeat' if mode == 'circular' else mode}",
            )
            if mode == "reflect":
                check(padding < size, "a reflection must be shorter than the axis")
            elif mode == "circular":
                check(padding <= kept, "a circular padding may be at most as long as the axis")


@register("_pad(Tensor x, SymInt[] paddings, Scalar value, str mode) -> Tensor")
@dataclass
class Pad(Primitive):
    paddings: Sequence[int]  # before and after each axis. A negative one crops
    value: complex
    mode: str
    repeatable = True

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return list(zip(self.paddings[::2], self.paddings[1::2], strict=True))

    def result_shape(self, x: Tensor) -> list[int]:
        return [size + before + after for size, (before, after) in zip(x.shape, self.pairs, strict=True)]

    def allocate(self, x: Tensor) -> Tensor:
        return x.new_empty(self.result_shape(x))

    def fits(self, x: Tensor) -> bool:
        for size, pair in zip(x.shape, self.pairs, strict=True):
            kept = size + min(pair[0], 0) + min(pair[1], 0)
            widest = {"reflect": size - 1, "circular": kept}.get(self.mode, max(pair))
            has_source = size if self.mode == "replicate" else kept
            if kept < 0 or (max(pair) > 0 and self.mode != "constant" and (not has_source or max(pair) > widest)):
                return False
        return True

    def jobs(self, layouts: Sequence[Layout]) -> list[Job]:
        x, out = layouts
        fill = _element_bytes(self.value, x.dtype, repr(self.value))
        return [] if 0 in out.shape else [Job(plan_pad(layouts, self.paddings[::2], self.mode, fill))]

    def lower(self, x: Tensor) -> Tensor:
        padded, value = movable(x), self.value
        if self.mode == "constant":
            if padded is not x:
                with outside_tracing():
                    value = as_words(torch.full((), value, dtype=x.dtype, device="cpu")).item()
            from_last = [padding for pair in reversed(self.pairs) for padding in pair]
            return restored(torch.constant_pad_nd(padded, from_last, value), x.dtype)
        for axis, (before, after) in enumerate(self.pairs):
            if not (is_certain(before == 0) and is_certain(after == 0)):
                padded = padded.index_select(axis, self._sources(x.shape[axis], before, after, x.device))
        return restored(row_major_clone(padded), x.dtype)

    def fusion(self, x: Tensor) -> Fusion:
        # Triton takes a constant of -0.0 for 0.0.
        is_plain = isinstance(self.value, int | float) and repr(self.value) != "-0.0"
        return Fusion.MOVES if is_plain or self.mode != "constant" else Fusion.KEPT

    def _sources(self, size: int, before: int, after: int, device: torch.device) -> Tensor:
        """For each place along a padded axis, the index that it is read from."""
        index = torch.arange(size + before + after, device=device) - before
        if self.mode == "reflect":
            return size - 1 - (size - 1 - index.abs()).abs()
        if self.mode == "replicate":
            return index.clamp(0, size - 1)
        first = at_least(-before, 0)
        return (index - first) % (size - first + at_most(after, 0)) + first

    def backward(self, ctx: Any, gradient: Tensor) -> Tensor:
        if self.mode == "constant":
            return Pad([-padding for padding in self.paddings], 0, "constant")(gradient)
        if gradient.itemsize == 1:  # PyTorch cannot add 8-bit floats
            return Cast(gradient.dtype)(self.backward(ctx, Cast(torch.float32)(gradient)))
        cropped = [-padding if is_known(padding < 0) else 0 for padding in self.paddings]
        folded = Fold([padding + crop for padding, crop in zip(self.paddings, cropped, strict=True)], self.mode).of
        if all(is_certain(crop == 0) for crop in cropped):
            return folded(gradient)
        uncropped = Pad(cropped, 0, "constant")
        # A reflection may have read what is cropped, and a circle has not.
        if self.mode == "circular":
            return uncropped(folded(gradient))
        return folded(uncropped(gradient))

    def jvp(self, ctx: Any, tangent: Tensor) -> Tensor:
        return replace(self, value=0)(tangent)

    def batched(self, batch: int) -> Primitive:
        return replace(self, paddings=[0, 0, *self.paddings])


@functools.lru_cache(maxsize=64)
def _element_bytes(value: complex, dtype: str, spelling: str) -> bytes:
    """`spelling` keeps apart values that are equal, such as 0.0 and -0.0."""
    return bytes(torch.full((1,), value, dtype=getattr(torch, dtype), device="cpu").view(torch.uint8).tolist())
