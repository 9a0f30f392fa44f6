"""expand, expand_as, expand_grad, tile and repeat_interleave."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from triton_ops._compat.tensors import unsafe_view
from triton_ops.dtypes import SUMMED_DTYPES
from triton_ops.ops.arguments import (
    check_dtype,
    check_rank,
    check_result_size,
    check_tensor,
    checker,
    describe,
    require,
    wrap_axis,
)
from triton_ops.ops.copy.lists import Join
from triton_ops.ops.copy.moves import Move, any_dtype, row_major_clone
from triton_ops.ops.copy.plan import plan_expand
from triton_ops.ops.copy.slices import TakeSlice
from triton_ops.ops.reduce.reductions import Reduce
from triton_ops.ops.spelling import OPS, either, written
from triton_ops.registration import Fusion, Request, composite, register
from triton_ops.shapes import at_least, at_most, broadcasts, cached_unless_symbolic, is_certain, is_known, is_unknown
from triton_ops.tiling.launch import Plan
from triton_ops.tiling.layout import Layout

GATHERERS: dict[type, Callable[[Tensor, Sequence[int]], Tensor]] = {}
"""For a sharded tensor type, how to make x whole along some axes. A repeat of a shard is no shard of the result."""


def expand(x: Tensor, shape: int | Sequence[int]) -> Tensor:
    """x broadcast to `shape` and written out. A -1 keeps x's size.

    >>> triton_ops.expand(torch.tensor([1, 2]), [2, -1]).tolist()
    [[1, 2], [1, 2]]
    """
    return OPS.expand.default(x, [shape] if type(shape) is int else shape)


@composite("expand(Tensor x, SymInt[] shape) -> Tensor")
def expand_op(x: Tensor, shape: Sequence[int]) -> Request:
    check_tensor("expand", "x", x)
    return Expand(broadcast_sizes("expand", "shape", x.shape, tuple(shape))).on(x)


def expand_as(x: Tensor, y: Tensor) -> Tensor:
    """x broadcast to y's shape and written out. Only the shape of y is used.

    >>> triton_ops.expand_as(torch.tensor([7]), torch.empty(3))
    tensor([7, 7, 7])
    """
    return OPS.expand_as.default(x, y)


@composite("expand_as(Tensor x, Tensor y) -> Tensor")
def expand_as_op(x: Tensor, y: Tensor) -> Request:
    check_tensor("expand_as", "x", x)
    return Expand(broadcast_sizes("expand_as", "y of shape", x.shape, y.shape)).on(x)


def expand_grad(x: Tensor, out_grad: Tensor) -> Tensor:
    """`out_grad` summed down to x's shape, in its own dtype. Only the shape of x is used.

    >>> triton_ops.expand_grad(torch.empty(2), torch.ones(3, 2))
    tensor([3., 3.])
    """
    return OPS.expand_grad.default(x, out_grad)


@composite("expand_grad(Tensor x, Tensor out_grad) -> Tensor")
def expand_grad_op(x: Tensor, out_grad: Tensor) -> Request:
    check_tensor("expand_grad", "out_grad", out_grad)
    check_dtype("expand_grad", "out_grad", out_grad, SUMMED_DTYPES)
    broadcast_sizes("expand_grad", "out_grad of shape", x.shape, out_grad.shape)
    return sum_to_shape(out_grad, x.shape)


@cached_unless_symbolic
def broadcast_sizes(
    op: str, name: str, shape: Sequence[int], target: Sequence[int], source: str = "x"
) -> tuple[int, ...]:
    """`target` with each -1 replaced. `name` is the argument that it came from."""
    check = checker(op, lambda: f"{source} of shape {list(shape)} does not broadcast to {name} {list(target)}:")
    check_rank(op, name, target)
    new = len(target) - len(shape)
    check(new >= 0, f"{source} has more axes")
    sizes = []
    for axis, size in enumerate(target):
        if is_known(size == -1):
            check(axis >= new, "a new leading axis cannot be -1")
            size = shape[axis - new]
        check(size >= 0, "a size is below -1")
        if axis >= new and not is_known(shape[axis - new] == 1):
            own = shape[axis - new]
            fits = (own == 1) | (own == size) if is_unknown(own == 1) else own == size
            check(fits, f"each of {source}'s sizes must be 1 or equal the target")
        sizes.append(size)
    return tuple(sizes)


def tile(x: Tensor, repeat_times: int | Sequence[int], *, out: Tensor | None = None) -> Tensor:
    """x repeated along each axis. The shorter of x's shape and `repeat_times` is padded on the left with 1.

    >>> triton_ops.tile(torch.tensor([1, 2]), [2])
    tensor([1, 2, 1, 2])
    """
    repeats = [repeat_times] if type(repeat_times) is int else repeat_times
    return OPS.tile.default(x, repeats) if out is None else written(OPS.tile.out, out, x, repeats)


@composite("tile(Tensor x, SymInt[] repeat_times) -> Tensor")
def tile_op(x: Tensor, repeat_times: Sequence[int]) -> Request:
    x, spaced, expanded, tiled = tiling(x, repeat_times)
    return Expand(expanded).on(x, before=lambda x: x.view(spaced), after=lambda out: unsafe_view(out, tiled))


def tiling(x: Tensor, repeat_times: Sequence[int]) -> tuple[Tensor, list[int], list[int], list[int]]:
    """x, the shape to view it in, the shape to broadcast that to, and the result's."""
    check_tensor("tile", "x", x)
    check_rank("tile", "repeat_times", repeat_times)
    for repeat in repeat_times:
        require("tile", repeat >= 0, lambda: f"repeat_times {list(repeat_times)} for {describe('x', x)} is negative")
    rank = max(x.dim(), len(repeat_times))
    shape, repeats = ([1] * (rank - len(sizes)) + list(sizes) for sizes in (x.shape, repeat_times))
    x = whole_along(x, [axis + x.dim() - rank for axis, repeat in enumerate(repeats) if not is_certain(repeat == 1)])
    # A repeat is a broadcast along a new axis in front of the old one.
    spaced: list[int] = []
    expanded: list[int] = []
    for size, repeat in zip(shape, repeats, strict=True):
        if not is_certain(repeat == 1):
            spaced.append(1)
            expanded.append(repeat)
        spaced.append(size)
        expanded.append(size)
    tiled = [size * repeat for size, repeat in zip(shape, repeats, strict=True)]
    for size in tiled:
        check_result_size("tile", size)
    return x, spaced, expanded, tiled


def repeat_interleave(x: Tensor, repeats: int, axis: int | None = None, *, dim: int | None = None) -> Tensor:
    """Each element along an axis `repeats` times in a row. With no axis, x is flattened first.

    >>> triton_ops.repeat_interleave(torch.tensor([1, 2]), 2)
    tensor([1, 1, 2, 2])
    """
    if isinstance(repeats, (list, tuple)) or (isinstance(repeats, Tensor) and repeats.dim()):
        raise RuntimeError(f"phi_triton.repeat_interleave: repeats must be one count for all elements, not {repeats}")
    return OPS.repeat_interleave.default(x, repeats, either("repeat_interleave", axis, dim))


@composite("repeat_interleave(Tensor x, SymInt repeats, int? axis=None) -> Tensor")
def repeat_interleave_op(x: Tensor, repeats: int, axis: int | None = None) -> Request:
    op = "repeat_interleave"
    check_tensor(op, "x", x)
    require(op, repeats >= 0, lambda: f"repeats {repeats} for {describe('x', x)} is negative")
    shape = list(x.shape)
    # The axes that become one, together with a new one behind them.
    first = 0 if axis is None else wrap_axis(op, "axis", axis, shape)
    end = len(shape) if axis is None else min(first + 1, len(shape))
    result = [*shape[:first], math.prod(shape[first:end]) * repeats, *shape[end:]]
    check_result_size(op, result[first])
    return Expand([*shape[:end], repeats, *shape[end:]]).on(
        whole_along(x, range(first, end)), before=lambda x: x.unsqueeze(end), after=lambda out: unsafe_view(out, result)
    )


def whole_along(x: Tensor, axes: Sequence[int]) -> Tensor:
    return GATHERERS[type(x)](x, axes) if type(x) in GATHERERS else x


@register("_expand(Tensor x, SymInt[] shape) -> Tensor")
@dataclass
class Expand(Move):
    """x broadcast to this shape, written out."""

    shape: Sequence[int]

    def allocate(self, x: Tensor) -> Tensor:
        return x.new_empty(self.shape)

    def fits(self, x: Tensor) -> bool:
        return broadcasts(x.shape, self.shape)

    def plan(self, layouts: Sequence[Layout]) -> Plan:
        return plan_expand(layouts)

    @any_dtype
    def lower(self, x: Tensor) -> Tensor:
        return row_major_clone(x.expand(self.shape))

    def fusion(self, x: Tensor) -> Fusion:
        return Fusion.CUTS

    def backward(self, ctx: Any, gradient: Tensor) -> Tensor:
        # Reductions do not take 8-bit floats.
        widened = gradient.float() if gradient.itemsize == 1 else gradient
        return sum_to_shape(widened, ctx.input_shape).run().to(gradient.dtype)

    def vmap(self, batch: int, x: Tensor) -> Tensor:
        for _ in range(len(self.shape) + 1 - x.dim()):
            x = x.unsqueeze(1)
        return Expand([batch, *self.shape])(x)


def sum_to_shape(x: Tensor, shape: Sequence[int]) -> Request:
    new = x.dim() - len(shape)
    axes = [axis for axis in range(x.dim()) if axis < new or is_known(shape[axis - new] == 1)]
    for axis, size in enumerate(shape, start=new):
        if is_unknown(size == 1) and not is_known(size == x.shape[axis]):
            x = _summed_if_one(x, axis, size)
    keepdim = len(axes) > new
    after = (lambda total: unsafe_view(total, shape)) if new and keepdim else None
    return Reduce("sum", axes, keepdim, x.dtype).on(x, after=after)


def _summed_if_one(x: Tensor, axis: int, size: int) -> Tensor:
    """For a size that data makes either 1 or x's own: the sum and x are joined, and the size picks its part."""
    both = Join(axis, [1, x.shape[axis]])(Reduce("sum", [axis], True, x.dtype)(x), x)
    starts, shape = [0] * x.dim(), list(x.shape)
    starts[axis], shape[axis] = at_most(at_least(size - 1, 1 - size), 1), size
    return TakeSlice(starts, [1] * x.dim(), shape)(both)
