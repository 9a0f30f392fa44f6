"""moe_permute and moe_unpermute: from tokens to the experts' buffer, and back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from triton_ops.ops.arguments import check_device
from triton_ops.ops.index import plain, typical
from triton_ops.ops.index.checks import check_axes, check_index, check_shape, check_summed, check_weights
from triton_ops.ops.index.plan.choices import CombineRows, DotRows, SpreadRows
from triton_ops.ops.index.rows import summed
from triton_ops.ops.index.segments import Product, sum_of_tangents
from triton_ops.ops.spelling import OPS
from triton_ops.registration import Request, composite, keep, register
from triton_ops.runtime.calls import Job
from triton_ops.shapes import at_least


def moe_permute(x: Tensor, rows: Tensor, slots: Tensor) -> Tensor:
    """The experts' buffer [R, H], with a copy of token t of x [T, H] in each of its `rows`, and zeros in the others.

    >>> rows, slots, _, _ = triton_ops.moe_route(torch.tensor([[1, 0], [1, 9]]), 2, alignment=2)
    >>> triton_ops.moe_permute(torch.tensor([[5], [7]]), rows, slots).flatten()
    tensor([5, 0, 5, 7, 0, 0])
    """
    return OPS.moe_permute.default(x, rows, slots)


def _check_routing(op: str, name: str, data: Tensor, rows: Tensor, slots: Tensor) -> None:
    check_axes(op, name, data, 2)
    for index_name, index, rank in (("rows", rows, 2), ("slots", slots, 1)):
        check_index(op, index_name, index, rank)
        check_device(op, index_name, index, name, data)


@composite("moe_permute(Tensor x, Tensor rows, Tensor slots) -> Tensor")
def moe_permute_op(x: Tensor, rows: Tensor, slots: Tensor) -> Request:
    _check_routing("moe_permute", "x", x, rows, slots)
    check_shape("moe_permute", "x", x, [rows.shape[0], x.shape[1]], "one row for each token of rows")
    return Permute().on(x, rows, slots, None)


def moe_unpermute(y: Tensor, rows: Tensor, slots: Tensor, weights: Tensor | None = None) -> Tensor:
    """Tokens [T, H] from the buffer y [R, H]: token t is the sum of `weights[t, k] * y[rows[t, k]]`, in y's dtype.

    Rows of y that no choice has are never read.

    >>> rows, slots, _, _ = triton_ops.moe_route(torch.tensor([[1, 0], [1, 9]]), 2)
    >>> triton_ops.moe_unpermute(torch.tensor([[1.0], [10], [20], [torch.nan]]), rows, slots).flatten()
    tensor([11., 20.])
    """
    return OPS.moe_unpermute.default(y, rows, slots, weights)


@composite("moe_unpermute(Tensor y, Tensor rows, Tensor slots, Tensor? weights=None) -> Tensor")
def moe_unpermute_op(y: Tensor, rows: Tensor, slots: Tensor, weights: Tensor | None = None) -> Request:
    _check_routing("moe_unpermute", "y", y, rows, slots)
    check_shape("moe_unpermute", "y", y, [slots.shape[0], y.shape[1]], "one row for each entry of slots")
    check_summed("moe_unpermute", "y", y)
    if weights is not None:
        check_weights("moe_unpermute", weights, rows.shape, "that of rows", "y", y)
    return Unpermute().on(y, rows, slots, weights)


def _kept(index: Tensor, size: int) -> Tensor:
    """-1 for whatever names none of this many rows."""
    return index.long().masked_fill((index < 0) | (index.long() >= size), -1)


class _Routed(Product):
    """Takes data, rows, slots, weights or None, and perhaps more data. Results have a row for each token or slot."""

    indices = (1, 2)

    def make_valid(self, data: Tensor, rows: Tensor, slots: Tensor, *others: Any) -> None:
        typical.fill_routing(rows, slots)

    def vmap(self, batch: int, data: Tensor, rows: Tensor, slots: Tensor, *others: Any) -> Any:
        """The batch's tokens, and its buffers, lie end to end."""
        blanks = self.allocate(*[x if x is None else x.new_empty(x.shape[1:]) for x in (data, rows, slots, *others)])
        length, choices = slots.shape[1], rows.shape[1] * rows.shape[2]
        tensors = data, plain.into_one_table(rows, length), plain.into_one_table(slots, choices), *others
        results = self(*[x if x is None else x.flatten(0, 1) for x in tensors])
        if isinstance(results, Tensor):
            return results.view(batch, *blanks.shape)
        return tuple(result.view(batch, *blank.shape) for result, blank in zip(results, blanks, strict=True))

    def save(self, ctx: Any, result: Any, data: Tensor, rows: Tensor, slots: Tensor, weights: Any) -> None:
        ctx.save_for_backward(data if weights is not None and weights.requires_grad else None, rows, slots, weights)
        ctx.save_for_forward(data, rows, slots, weights)


def _fit(tokens: Any, buffer: Any, rows: Tensor, slots: Tensor, weights: Any) -> bool:
    shapes = (tokens, rows.shape[:1]), (buffer, slots.shape), (weights, rows.shape)
    return all(x is None or x.shape[: len(shape)] == shape for x, shape in shapes)


@register("_moe_permute(Tensor x, Tensor rows, Tensor slots, Tensor? weights) -> Tensor")
@dataclass
class Permute(_Routed):
    """Each copy is multiplied by its weight, in the gradient of `Unpermute`."""

    def allocate(self, x: Tensor, rows: Tensor, slots: Tensor, weights: Tensor | None) -> Tensor:
        return x.new_empty([slots.shape[0], x.shape[1]])

    def fits(self, x: Tensor, rows: Tensor, slots: Tensor, weights: Tensor | None) -> bool:
        return _fit(x, None, rows, slots, weights)

    def jobs(self, layouts: Sequence[Any]) -> Iterator[Job]:
        if 0 not in layouts[-1].shape:
            yield Job(SpreadRows(layouts))

    def lower(self, x: Tensor, rows: Tensor, slots: Tensor, weights: Tensor | None) -> Tensor:
        choices = _kept(slots, rows.numel())
        copies = plain.take(x, (choices // at_least(rows.shape[1], 1)).masked_fill(choices < 0, -1), 0, True)
        if weights is None:
            return copies
        return (plain.widened(copies) * plain.take(weights.flatten(), choices, 0, True)[:, None]).to(x.dtype)

    def backward(self, ctx: Any, gradient: Tensor) -> tuple[Tensor | None, None, None, Tensor | None]:
        x, rows, slots, weights = ctx.saved_tensors
        x_grad = summed(Unpermute(), gradient, rows, slots, weights) if ctx.wanted[0] else None
        return x_grad, None, None, UnpermuteGradients()(x, rows, slots, weights, gradient)[1] if ctx.wanted[3] else None


@register("_moe_unpermute(Tensor y, Tensor rows, Tensor slots, Tensor? weights) -> Tensor")
@dataclass
class Unpermute(_Routed):
    def allocate(self, y: Tensor, rows: Tensor, slots: Tensor, weights: Tensor | None) -> Tensor:
        return y.new_empty([rows.shape[0], y.shape[1]])

    def fits(self, y: Tensor, rows: Tensor, slots: Tensor, weights: Tensor | None) -> bool:
        return _fit(None, y, rows, slots, weights)

    def jobs(self, layouts: Sequence[Any]) -> Iterator[Job]:
        if 0 not in layouts[-1].shape:
            yield Job(CombineRows(layouts))

    def lower(self, y: Tensor, rows: Tensor, slots: Tensor, weights: Tensor | None) -> Tensor:
        rows = _kept(rows, y.shape[0])
        terms = plain.widened(plain.take(y, rows, 0, True))
        if weights is not None:
            terms = terms * weights.masked_fill(rows < 0, 0)[..., None]
        return plain.rounded(terms.sum(1), y.dtype)

    def reach(self, y: Tensor, rows: Tensor, slots: Tensor, weights: Tensor | None) -> dict[int, int]:
        return {0: rows.numel() * y.shape[1], 2: 0}

    def backward(self, ctx: Any, gradient: Tensor) -> tuple[Tensor | None, None, None, Tensor | None]:
        y, rows, slots, weights = ctx.saved_tensors
        if not ctx.wanted[3]:
            return Permute()(gradient, rows, slots, weights), None, None, None
        y_grad, weights_grad = UnpermuteGradients()(gradient, rows, slots, weights, y)
        return y_grad if ctx.wanted[0] else None, None, None, weights_grad


@register(
    "_moe_unpermute_grad(Tensor out_grad, Tensor rows, Tensor slots, Tensor weights, Tensor y) -> (Tensor, Tensor)"
)
@dataclass
class UnpermuteGradients(_Routed):
    """The gradients of y and of the weights, in one launch."""

    def allocate(self, out_grad: Tensor, rows: Tensor, slots: Tensor, weights: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        return y.new_empty(y.shape), weights.new_empty(weights.shape)

    def fits(self, out_grad: Tensor, rows: Tensor, slots: Tensor, weights: Tensor, y: Tensor) -> bool:
        return _fit(out_grad, y, rows, slots, weights) and out_grad.shape[1] == y.shape[1]

    def fill(self, layouts: Sequence[Any]) -> int | None:
        return 0 if 0 in (*layouts[0].shape, *layouts[1].shape) else None

    def jobs(self, layouts: Sequence[Any]) -> Iterator[Job]:
        if self.fill(layouts) is None:
            positions = [0, 0, 4, 1, 2, 3, 5, 6]
            yield Job(DotRows([layouts[0], None, *[layouts[each] for each in positions[2:]]], positions))

    def lower(self, out_grad: Tensor, rows: Tensor, slots: Tensor, weights: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        kept = _kept(rows, y.shape[0])
        dots = (plain.widened(plain.take(y, kept, 0, True)) * plain.widened(out_grad)[:, None]).sum(2)
        y_grad = Permute().lower(out_grad, rows, slots, weights)
        return y_grad, plain.rounded(dots.masked_fill(kept < 0, 0), weights.dtype)

    def reach(self, out_grad: Tensor, rows: Tensor, slots: Tensor, weights: Tensor, y: Tensor) -> dict[int, int]:
        return {4: rows.numel() * y.shape[1]}

    def save(self, ctx: Any, result: Any, *tensors: Any) -> None:  # type: ignore[override]
        keep(ctx, *tensors)

    def backward(self, ctx: Any, of_rows: Any, of_dots: Any) -> tuple[Tensor | None, ...]:
        out_grad, rows, slots, weights, y = ctx.saved_tensors
        by_rows = None if of_rows is None else Unpermute()(of_rows, rows, slots, weights)
        by_dots = None if of_dots is None else Unpermute()(y, rows, slots, of_dots)
        weights_grad = (
            self(out_grad, rows, slots, weights, of_rows)[1] if of_rows is not None and ctx.wanted[3] else None
        )
        y_grad = Permute()(out_grad, rows, slots, of_dots) if of_dots is not None and ctx.wanted[4] else None
        return sum_of_tangents(by_rows, by_dots), None, None, weights_grad, y_grad

    def jvp(self, ctx: Any, tangent: Any, _rows: None, _slots: None, weights_tangent: Any, y_tangent: Any) -> Any:  # type: ignore[override]
        out_grad, rows, slots, weights, y = ctx.saved_tensors
        first = self(out_grad.new_zeros(out_grad.shape) if tangent is None else tangent, rows, slots, weights, y)
        by_weights = None if weights_tangent is None else Permute()(out_grad, rows, slots, weights_tangent)
        by_y = None if y_tangent is None else self(out_grad, rows, slots, weights, y_tangent)[1]
        return sum_of_tangents(first[0], by_weights), sum_of_tangents(first[1], by_y)
