"""reshape, reshape_grad, flatten and contiguous: a view where strides allow, else one copy."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from triton_ops._compat.autograd import strided
from triton_ops._compat.eager_strides import viewable
from triton_ops.ops import channels_last
from triton_ops.ops.arguments import (
    check_rank,
    check_result_size,
    check_tensor,
    checker,
    describe,
    fail,
    require,
    wrap_axis,
)
from triton_ops.ops.copy import plan as planners
from triton_ops.ops.copy.moves import Move, any_dtype, row_major_clone
from triton_ops.ops.spelling import OPS, either
from triton_ops.registration import Primitive, Request, View, composite, register
from triton_ops.shapes import cached_unless_symbolic, can_view, is_certain, is_dense_in, is_known, run_sizes
from triton_ops.tiling.launch import Plan
from triton_ops.tiling.layout import Layout


def reshape(x: Tensor, shape: int | Sequence[int]) -> Tensor:
    """x in another shape: a view if its strides allow, else a row-major copy.

    One size may be -1, and is inferred. A 0 keeps x's size at that position, unless x is empty.

    >>> triton_ops.reshape(torch.tensor([[1, 2], [3, 4]]).t(), [-1])
    tensor([1, 3, 2, 4])
    """
    return OPS.reshape.default(x, [shape] if type(shape) is int else shape)


@composite("reshape(Tensor(a) x, SymInt[] shape) -> Tensor(a)")
def reshape_op(x: Tensor, shape: Sequence[int]) -> View | Request:
    check_tensor("reshape", "x", x)
    return view_or_copy("reshape", x, _resolve(x.shape, tuple(shape)))


@cached_unless_symbolic
def _resolve(shape: Sequence[int], target: Sequence[int]) -> tuple[int, ...]:
    """Replace the -1, and any 0 that stands for one of x's sizes."""
    check = checker("reshape", lambda: f"shape {list(target)} does not fit x of shape {list(shape)}:")
    check_rank("reshape", "shape", target)
    inferred = [axis for axis, size in enumerate(target) if is_known(size == -1)]
    check(len(inferred) <= 1, "only one size may be -1")
    sizes = [1 if axis in inferred else size for axis, size in enumerate(target)]
    for size in sizes:
        check(size >= 0, "a size is below -1")
    zeros = [axis for axis, size in enumerate(sizes) if is_known(size == 0)]
    elements = math.prod(shape)

    if zeros and not is_known(elements == 0):
        check(elements != 0, "x was assumed not to be empty, because its size depends on data and shape holds a 0")
        check(zeros[-1] < len(shape), "a 0 copies the size of an axis that x does not have")
        sizes = [shape[axis] if axis in zeros else size for axis, size in enumerate(sizes)]
        zeros = []
    if not inferred:
        check(math.prod(sizes) == elements, "the numbers of elements differ")
        return tuple(sizes)

    if zeros:
        filled = [size for size in shape if not is_known(size == 0)]
        check(len(shape) - len(filled) == len(zeros), "beside a -1, both must hold the same number of zeros")
        elements = math.prod(filled)
        check(elements != 0, "a size that depends on data was assumed not to be 0")
    known = math.prod(size for axis, size in enumerate(sizes) if axis not in zeros)
    check(known != 0, "a size that depends on data was assumed not to be 0")
    check(elements % known == 0, "no size for the -1 gives the same number of elements")
    sizes[inferred[0]] = elements // known
    return tuple(sizes)


def reshape_grad(x: Tensor, out_grad: Tensor) -> Tensor:
    """`out_grad` in x's shape, as a view if its strides allow. Only the shape of x is used.

    >>> triton_ops.reshape_grad(torch.empty(2, 2), torch.arange(4)).tolist()
    [[0, 1], [2, 3]]
    """
    return OPS.reshape_grad.default(x, out_grad)


@composite("reshape_grad(Tensor x, Tensor(a) out_grad) -> Tensor(a)")
def reshape_grad_op(x: Tensor, out_grad: Tensor) -> View | Request | Tensor:
    check_tensor("reshape_grad", "out_grad", out_grad)
    check_rank("reshape_grad", "x", x.shape)
    if is_known(x.numel() == 0) != is_known(out_grad.numel() == 0):
        return out_grad.new_zeros(x.shape)
    require(
        "reshape_grad",
        x.numel() == out_grad.numel(),
        lambda: f"{describe('out_grad', out_grad)} and {describe('x', x)} differ in their numbers of elements",
    )
    return view_or_copy("reshape_grad", out_grad, x.shape)


def flatten(
    x: Tensor, start_axis: int = 0, stop_axis: int = -1, *, start_dim: int | None = None, end_dim: int | None = None
) -> Tensor:
    """Merge an inclusive range of axes, as a view if strides allow.

    >>> triton_ops.flatten(torch.ones(2, 3, 4), 1).shape
    torch.Size([2, 12])
    """
    if start_dim is not None:
        start_axis = either("flatten", start_axis or None, start_dim)
    if end_dim is not None:
        stop_axis = either("flatten", None if stop_axis == -1 else stop_axis, end_dim)
    return OPS.flatten.default(x, start_axis, stop_axis)


@composite("flatten(Tensor(a) x, int start_axis=0, int stop_axis=-1) -> Tensor(a)")
def flatten_op(x: Tensor, start_axis: int = 0, stop_axis: int = -1) -> View | Request:
    check_tensor("flatten", "x", x)
    shape = x.shape
    start = wrap_axis("flatten", "start_axis", start_axis, shape)
    stop = wrap_axis("flatten", "stop_axis", stop_axis, shape)
    if start > stop:
        fail("flatten", f"start_axis {start_axis} comes after stop_axis {stop_axis} in {describe('x', x)}")
    merged = math.prod(shape[start : stop + 1])
    check_result_size("flatten", merged)
    return view_or_copy("flatten", x, (*shape[:start], merged, *shape[stop + 1 :]))


def contiguous(x: Tensor, *, memory_format: torch.memory_format = torch.contiguous_format) -> Tensor:
    """x itself if it is dense in this format, else a copy that is.

    >>> triton_ops.contiguous(torch.ones(2, 3).t()).stride()
    (2, 1)
    """
    if memory_format == torch.contiguous_format:
        return OPS.contiguous.default(x)  # keywords are slow to dispatch
    return OPS.contiguous.default(x, memory_format=memory_format)


@composite("contiguous(Tensor(a) x, *, MemoryFormat memory_format=contiguous_format) -> Tensor(a)")
def contiguous_op(x: Tensor, *, memory_format: torch.memory_format = torch.contiguous_format) -> View | Request:
    check_tensor("contiguous", "x", x)
    shape, order = x.shape, channels_last.order_of("contiguous", x, memory_format)
    if (dense := viewable(x, lambda strides: is_dense_in(shape, strides, order))) is not None:
        return View("contiguous", dense, lambda x: x)
    return channels_last.in_order(Copy([shape[axis] for axis in order]), [x], order)


def view_or_copy(op: str, x: Tensor, shape: Sequence[int]) -> View | Request:
    source = viewable(x, lambda strides: can_view(x.shape, strides, shape))
    return Copy(shape).on(x) if source is None else View(op, source, functools.partial(viewed, shape))


def viewed(shape: Sequence[int], x: Tensor) -> Tensor:
    """`x.view(shape)`, whose backward pass copies with our kernel if it must."""
    if type(x) is not Tensor and isinstance(x.numel(), torch.SymInt):
        # PyTorch guards a general view on which sizes divide which. Merging and then splitting needs no guard.
        x = x.view(run_sizes(x.shape, x.stride()))
    view = x.view(*shape) if shape else x.view(())  # unpacked sizes parse faster
    if view.requires_grad and view.grad_fn is not None:
        view.grad_fn.register_prehook(_ViewableGradient(x.shape))
    return view


class _ViewableGradient:
    """Runs before a view's backward, which would make its own copy of a gradient that cannot be viewed."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = shape

    def __call__(self, gradients: tuple[Tensor | None, ...]) -> tuple[Tensor] | None:
        (gradient,) = gradients
        if gradient is None or gradient.layout is not torch.strided:
            return None
        return None if can_view(gradient.shape, gradient.stride(), self.shape) else (Copy(gradient.shape)(gradient),)


@register("_copy(Tensor x, SymInt[] shape) -> Tensor")
@dataclass
class Copy(Move):
    """x's elements in row-major order, in a shape with as many."""

    shape: Sequence[int]

    def allocate(self, x: Tensor) -> Tensor:
        return x.new_empty(self.shape)

    def fits(self, x: Tensor) -> bool:
        return x.numel() == math.prod(self.shape)

    def plan(self, layouts: Sequence[Layout]) -> Plan:
        return planners.plan_copy(layouts)

    @any_dtype
    def lower(self, x: Tensor) -> Tensor:
        copy = row_major_clone(x)
        if x.dim() == len(self.shape) and all(is_certain(a == b) for a, b in zip(x.shape, self.shape, strict=True)):
            return copy
        # PyTorch guards a general view on which sizes divide which. Merging and then splitting needs no guard.
        return (copy.view(-1) if isinstance(x.numel(), torch.SymInt) else copy).view(self.shape)

    def accept(self, gradient: Tensor | None) -> Tensor | None:
        return gradient

    def backward(self, ctx: Any, gradient: Tensor) -> Tensor:
        shape = ctx.input_shape
        if gradient.layout is not torch.strided and is_certain(gradient.shape == shape):
            return gradient
        return view_or_copy("reshape_grad", strided(gradient), shape).run()

    def batched(self, batch: int) -> Primitive:
        return Copy([batch, *self.shape])
