"""index_select, and its gradient, index_select_grad."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from triton_ops.ops.arguments import check_device
from triton_ops.ops.copy.moves import row_major_clone
from triton_ops.ops.index import plain, typical
from triton_ops.ops.index.checks import check_in_range, check_rows, check_summed, indexed_axis, taken_shape
from triton_ops.ops.index.plan.keys import flat, key_bytes
from triton_ops.ops.index.plan.moves import MoveRows
from triton_ops.ops.index.plan.sums import Placed, SumRuns
from triton_ops.ops.index.sorting import sorting_jobs
from triton_ops.ops.spelling import OPS, either
from triton_ops.registration import Fusion, Primitive, Request, composite, keep, register
from triton_ops.runtime.calls import Buffer, Job, Step
from triton_ops.tiling.layout import Layout

SKIP = "*, bool skip_negative=False"


def index_select(
    x: Tensor, index: Tensor, axis: int | None = None, *, skip_negative: bool = False, dim: int | None = None
) -> Tensor:
    """The rows of x that the index names, with its axes in place of `axis`, which is 0 by default.

    A negative index is out of range. With `skip_negative` it reads zeros.

    >>> triton_ops.index_select(torch.tensor([10, 20, 30]), torch.tensor([[2, 0], [-1, 2]]), skip_negative=True)
    tensor([[30, 10],
            [ 0, 30]])
    """
    return OPS.index_select.default(x, index, either("index_select", axis, dim, 0), skip_negative=skip_negative)


@composite(f"index_select(Tensor x, Tensor index, int axis=0, {SKIP}) -> Tensor")
def index_select_op(x: Tensor, index: Tensor, axis: int = 0, *, skip_negative: bool = False) -> Request:
    axis = indexed_axis("index_select", "x", x, index, axis)
    check_device("index_select", "index", index, "x", x)
    return IndexSelect(axis, skip_negative).on(x, index)


def index_select_grad(
    x: Tensor,
    index: Tensor,
    out_grad: Tensor,
    axis: int | None = None,
    *,
    skip_negative: bool = False,
    dim: int | None = None,
) -> Tensor:
    """Zeros of x's shape, with each row of `out_grad` added at its index. Only the shape of x is used.

    >>> ones = torch.ones(3000, dtype=torch.bfloat16)
    >>> triton_ops.index_select_grad(torch.empty(2), torch.ones(3000, dtype=torch.int64), ones)
    tensor([   0., 3008.], dtype=torch.bfloat16)
    """
    axis = either("index_select_grad", axis, dim, 0)
    return OPS.index_select_grad.default(x, index, out_grad, axis, skip_negative=skip_negative)


@composite(f"index_select_grad(Tensor x, Tensor index, Tensor out_grad, int axis=0, {SKIP}) -> Tensor")
def index_select_grad_op(
    x: Tensor, index: Tensor, out_grad: Tensor, axis: int = 0, *, skip_negative: bool = False
) -> Request:
    axis = indexed_axis("index_select_grad", "x", x, index, axis)
    check_rows("index_select_grad", "out_grad", out_grad, "x", x, index, axis)
    check_summed("index_select_grad", "out_grad", out_grad)
    return IndexSum(axis, x.shape[axis], 1, skip_negative).on(out_grad, index, None)


def summed(adding: Callable[..., Tensor], gradient: Tensor, *others: Any) -> Tensor:
    """The gradient of a move, which may be of 8-bit floats. Sums do not take those."""
    if gradient.itemsize > 1:
        return adding(gradient, *others)
    return adding(gradient.float(), *others).to(gradient.dtype)


@register("_index_select(Tensor x, Tensor index, int axis, bool skip_negative) -> Tensor")
@dataclass
class IndexSelect(Primitive):
    axis: int
    skip_negative: bool

    repeatable = shares_unbatched = True
    indices = (1,)

    def allocate(self, x: Tensor, index: Tensor) -> Tensor:
        return x.new_empty(taken_shape(x.shape, index, self.axis))

    def fits(self, x: Tensor, index: Tensor) -> bool:
        return True

    def check_values(self, x: Tensor, index: Tensor) -> None:
        if 0 not in taken_shape(x.shape, index, self.axis):
            check_in_range(index, x.shape[self.axis], self.skip_negative)

    def jobs(self, layouts: Sequence[Layout]) -> Iterator[Job]:
        x, index, out = layouts
        if 0 not in out.shape:
            yield Job(MoveRows("gather", x, out, index, self.axis, self.skip_negative), [0, 2, 1])

    def lower(self, x: Tensor, index: Tensor) -> Tensor:
        return plain.take(x, index, self.axis, self.skip_negative)

    def fusion(self, x: Tensor, index: Tensor) -> Fusion:
        return Fusion.MOVES

    def reach(self, x: Tensor, index: Tensor) -> dict[int, int]:
        return {0: math.prod(taken_shape(x.shape, index, self.axis))}

    def make_valid(self, x: Tensor, index: Tensor) -> None:
        typical.fill_index(index, x.shape[self.axis])

    def save(self, ctx: Any, result: Any, x: Tensor, index: Tensor) -> None:
        ctx.size = x.shape[self.axis]
        keep(ctx, index)

    def backward(self, ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return summed(IndexSum(self.axis, ctx.size, 1, self.skip_negative), gradient, *ctx.saved_tensors, None), None

    def jvp(self, ctx: Any, tangent: Tensor, _index: None) -> Tensor:
        return self(tangent, *ctx.saved_tensors)

    def vmap(self, batch: int, x: Tensor, index: Tensor) -> Tensor:
        axis = self.axis
        if plain.is_shared(index):
            return replace(self, axis=axis + 1)(x, index[0])
        if plain.is_shared(x):
            return self(x[0], index).movedim(axis, 0)
        index = plain.into_one_table(index, x.shape[axis + 1])
        return self(x.movedim(0, axis).flatten(axis, axis + 1), index).movedim(axis, 0)


def summing_jobs(
    value: Placed, index: Placed, base: Placed | None, out: Placed, free: int, options: Any
) -> Iterator[Job | Buffer | Step]:
    """Sort the index, then add up its runs. `free` is the first position after the call's tensors."""
    count, size = math.prod(index.layout.shape), out.layout.shape[options.axis]
    if count and 0 not in value.layout.shape:
        yield from sorting_jobs(
            index.layout, size, options.skip_negative, at=index.position, free=free, order_at=free + 2
        )
    if 0 in out.layout.shape:
        return
    if not count:
        if base != out:
            positions = base.position if base else 0, out.position
            yield Job(MoveRows("all", base and base.layout, out.layout, None, options.axis, False, positions))
        return
    keys, order = Placed(flat(count, key_bytes(size)), free + 1), Placed(flat(count, 8), free + 2)
    yield Job(
        SumRuns(
            value, out, options.axis, count, scratch=free + 3, keys=keys, sources=order, base=base, alpha=options.alpha
        )
    )


@register(
    "_index_sum(Tensor value, Tensor index, Tensor? x, int axis, SymInt size, Scalar alpha, bool skip_negative)"
    " -> Tensor"
)
@dataclass
class IndexSum(Primitive):
    """x, or zeros of `size` rows, plus alpha times the sums of value's rows at their indices."""

    axis: int
    size: int
    alpha: float
    skip_negative: bool

    repeatable = shares_unbatched = True
    indices = (1,)

    def result_shape(self, value: Tensor, index: Tensor) -> list[int]:
        return [*value.shape[: self.axis], self.size, *value.shape[self.axis + index.dim() :]]

    def allocate(self, value: Tensor, index: Tensor, x: Tensor | None) -> Tensor:
        return value.new_empty(self.result_shape(value, index))

    def fits(self, value: Tensor, index: Tensor, x: Tensor | None) -> bool:
        has_rows = value.shape[self.axis : self.axis + index.dim()] == index.shape
        return has_rows and (x is None or list(x.shape) == self.result_shape(value, index))

    def check_values(self, value: Tensor, index: Tensor, x: Tensor | None) -> None:
        if value.numel():
            check_in_range(index, self.size, self.skip_negative)

    def jobs(self, layouts: Sequence[Any]) -> Iterator[Job | Buffer | Step]:
        value, index, x, out = map(Placed, layouts, range(4))
        return summing_jobs(value, index, x if x.layout else None, out, 4, self)

    def lower(self, value: Tensor, index: Tensor, x: Tensor | None) -> Tensor:
        if x is None and isinstance(self.alpha, int) and self.alpha == 1 and not plain.is_empty(value):
            return plain.rounded(plain.added_up(value, index, self.axis, self.size, self.skip_negative), value.dtype)
        result = value.new_zeros(self.result_shape(value, index)) if x is None else row_major_clone(x)
        plain.add_rows(result, index, value, self.axis, self.alpha, self.skip_negative)
        return result

    def make_valid(self, value: Tensor, index: Tensor, x: Tensor | None) -> None:
        typical.fill_index(index, self.size)

    def save(self, ctx: Any, result: Any, value: Tensor, index: Tensor, x: Tensor | None) -> None:
        keep(ctx, index)

    def backward(self, ctx: Any, gradient: Tensor) -> tuple[Tensor | None, None, Tensor | None]:
        rows = None
        if ctx.wanted[0]:
            rows = IndexSelect(self.axis, self.skip_negative)(gradient, *ctx.saved_tensors)
            rows = rows if isinstance(self.alpha, int) and self.alpha == 1 else rows * self.alpha
        return rows, None, gradient if ctx.wanted[2] else None

    def jvp(self, ctx: Any, value: Tensor | None, _index: None, x: Any) -> Tensor:
        return row_major_clone(x) if value is None else self(value, *ctx.saved_tensors, x)

    def vmap(self, batch: int, value: Tensor, index: Tensor, x: Tensor | None) -> Tensor:
        axis, value, x = self.axis, plain.for_each(value, batch), plain.for_each(x, batch)
        if plain.is_shared(index):
            return replace(self, axis=axis + 1)(value, index[0], x)
        x = x if x is None else x.movedim(0, axis).flatten(axis, axis + 1)
        result = replace(self, size=batch * self.size)(
            value.movedim(0, axis), plain.into_one_table(index, self.size), x
        )
        return torch.unflatten(result, axis, (batch, self.size)).movedim(axis, 0)
