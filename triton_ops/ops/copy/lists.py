"""stack, unstack, unstack_grad, concat, split and split_with_num, on two primitives, each the other's gradient.

With `lengths`, a primitive's pieces lie end to end along `axis`. Without, they lack that axis and are stacked along it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from triton_ops.ops import channels_last
from triton_ops.ops.arguments import (
    check_list_length,
    check_rank,
    check_result_size,
    check_tensor,
    checker,
    describe,
    fail,
    require,
    wrap_axis,
)
from triton_ops.ops.copy.list_checks import check_pieces, model_piece
from triton_ops.ops.copy.moves import Move, any_dtype
from triton_ops.ops.copy.plan import plan_cut, plan_join
from triton_ops.ops.spelling import OPS, either, written
from triton_ops.registration import Fusion, Primitive, Request, composite, register
from triton_ops.registration.primitive import first_tensor
from triton_ops.runtime.calls import Job
from triton_ops.shapes import is_known
from triton_ops.tiling.layout import Layout
from triton_ops.tiling.pieces import LIST_LENGTHS

Lengths = Sequence[int] | None


def stack(x: Sequence[Tensor], axis: int | None = None, *, dim: int | None = None, out: Tensor | None = None) -> Tensor:
    """Join tensors of one shape along a new axis, 0 by default.

    >>> triton_ops.stack([torch.tensor([1, 2]), torch.tensor([3, 4])], 1).tolist()
    [[1, 3], [2, 4]]
    """
    axis = either("stack", axis, dim, 0)
    return OPS.stack.default(x, axis) if out is None else written(OPS.stack.out, out, x, axis)


@composite("stack(Tensor[] x, int axis=0) -> Tensor")
def stack_op(x: Sequence[Tensor], axis: int = 0) -> Request:
    return _stack("stack", "x", x, axis)


def unstack_grad(out_grad: Sequence[Tensor | None], axis: int | None = None, *, dim: int | None = None) -> Tensor:
    """Like `stack`, with None standing for zeros.

    >>> triton_ops.unstack_grad([None, torch.tensor([1, 2])]).tolist()
    [[0, 0], [1, 2]]
    """
    return OPS.unstack_grad.default(out_grad, either("unstack_grad", axis, dim, 0))


@composite("unstack_grad(Tensor?[] out_grad, int axis=0) -> Tensor")
def unstack_grad_op(out_grad: Sequence[Tensor | None], axis: int = 0) -> Request:
    return _stack("unstack_grad", "out_grad", out_grad, axis)


def _stack(op: str, name: str, pieces: Sequence[Tensor | None], axis: int) -> Request:
    model_name, model = model_piece(op, name, pieces)
    shape = tuple(model.shape)
    axis = wrap_axis(op, "axis", axis, shape, len(shape) + 1)
    check_rank(op, "the result", (*shape[:axis], len(pieces), *shape[axis:]))
    check_pieces(op, name, pieces, model_name, model)
    return Join(axis, None).on(*pieces)


def concat(
    x: Sequence[Tensor], axis: int | None = None, *, dim: int | None = None, out: Tensor | None = None
) -> Tensor:
    """Join tensors end to end along an axis, 0 by default.

    >>> triton_ops.concat([torch.tensor([1, 2]), torch.tensor([3])])
    tensor([1, 2, 3])
    """
    axis = either("concat", axis, dim, 0)
    return OPS.concat.default(x, axis) if out is None else written(OPS.concat.out, out, x, axis)


@composite("concat(Tensor[] x, int axis=0) -> Tensor")
def concat_op(x: Sequence[Tensor], axis: int = 0) -> Request:
    axis, lengths = concat_options(x, axis)
    order = channels_last.result_order(x)
    return channels_last.in_order(Join(order.index(axis), lengths), x, order)


def concat_options(x: Sequence[Tensor], axis: int) -> tuple[int, list[int]]:
    model = model_piece("concat", "x", x)
    axis = _existing_axis("concat", *model, axis)
    check_pieces("concat", "x", x, *model, axis)
    lengths = [piece.shape[axis] for piece in x]
    check_result_size("concat", sum(lengths))
    return axis, lengths


def unstack(x: Tensor, axis: int | None = None, num: int | None = 0, *, dim: int | None = None) -> list[Tensor]:
    """Copies of the slices along an axis, 0 by default. `num`, unless it is 0 or None, must be their number.

    >>> triton_ops.unstack(torch.tensor([[1, 2], [3, 4]]), 1)
    [tensor([1, 3]), tensor([2, 4])]
    """
    return OPS.unstack.default(x, either("unstack", axis, dim, 0), 0 if num is None else num)


@composite("unstack(Tensor x, int axis=0, int num=0) -> Tensor[]")
def unstack_op(x: Tensor, axis: int = 0, num: int = 0) -> Request | list[Tensor]:
    check_tensor("unstack", "x", x)
    axis = _existing_axis("unstack", "x", x, axis)
    require(
        "unstack",
        num == 0 or x.shape[axis] == num,
        lambda: f"num {num} must be 0 or the length of axis {axis} of {describe('x', x)}",
    )
    length = num or int(x.shape[axis])
    check_list_length("unstack", f"axis {axis} of x", length)
    return Cut(axis, None).on(x) if length else []


def split(x: Tensor, sections: Sequence[int], axis: int | None = None, *, dim: int | None = None) -> list[Tensor]:
    """Copies of pieces of these lengths along an axis, 0 by default. One length may be -1, and is inferred.

    >>> triton_ops.split(torch.arange(4), [1, -1])
    [tensor([0]), tensor([1, 2, 3])]
    """
    if isinstance(sections, int):
        raise RuntimeError(
            f"phi_triton.split: sections must be a list of lengths, not {sections}. "
            f"For {sections} equal pieces, call split_with_num(x, {sections})"
        )
    return OPS.split.default(x, sections, either("split", axis, dim, 0))


@composite("split(Tensor x, SymInt[] sections, int axis=0) -> Tensor[]")
def split_op(x: Tensor, sections: Sequence[int], axis: int = 0) -> Request | list[Tensor]:
    check = checker("split", lambda: f"sections {list(sections)} for axis {axis} of {describe('x', x)}:")
    check_tensor("split", "x", x)
    axis = _existing_axis("split", "x", x, axis)
    check_list_length("split", "sections", len(sections))
    inferred = [position for position, length in enumerate(sections) if is_known(length == -1)]
    check(len(inferred) <= 1, "only one may be -1")
    lengths = [0 if position in inferred else length for position, length in enumerate(sections)]
    for length in lengths:
        check(length >= 0, "one is below -1")
    rest = x.shape[axis] - sum(lengths)
    check(rest >= 0 if inferred else rest == 0, "they must add up to the length of the axis")
    if inferred:
        lengths[inferred[0]] = rest
    return Cut(axis, lengths).on(x) if lengths else []


def split_with_num(x: Tensor, num: int, axis: int | None = None, *, dim: int | None = None) -> list[Tensor]:
    """Copies of `num` equal pieces along an axis, 0 by default.

    >>> triton_ops.split_with_num(torch.arange(4), 2)
    [tensor([0, 1]), tensor([2, 3])]
    """
    return OPS.split_with_num.default(x, num, either("split_with_num", axis, dim, 0))


@composite("split_with_num(Tensor x, int num, int axis=0) -> Tensor[]")
def split_with_num_op(x: Tensor, num: int, axis: int = 0) -> Request:
    check_tensor("split_with_num", "x", x)
    axis = _existing_axis("split_with_num", "x", x, axis)
    check_list_length("split_with_num", "num", num)
    require(
        "split_with_num",
        num > 0 and x.shape[axis] % num == 0,
        lambda: f"num {num} must be positive and divide the length of axis {axis} of {describe('x', x)}",
    )
    return Cut(axis, [x.shape[axis] // num] * num).on(x)


def _existing_axis(op: str, name: str, x: Tensor, axis: int) -> int:
    if x.dim() == 0:
        fail(op, f"{describe(name, x)} has no axis {axis}: it must have at least one axis")
    return wrap_axis(op, "axis", axis, x.shape)


@register("_join(Tensor?[] pieces, int axis, SymInt[]? lengths) -> Tensor")
@dataclass
class Join(Move):
    """A piece that is None stands for zeros."""

    axis: int
    lengths: Lengths

    def result_shape(self, *pieces: Tensor | None) -> list[int]:
        shape = list(first_tensor(pieces).shape)
        if self.lengths is None:
            shape.insert(self.axis, len(pieces))
        else:
            shape[self.axis] = sum(self.lengths)
        return shape

    def allocate(self, *pieces: Tensor | None) -> Tensor:
        return first_tensor(pieces).new_empty(self.result_shape(*pieces))

    def _with_shapes(self, pieces: Sequence[Tensor | None]) -> Iterator[tuple[Tensor | None, list[int]]]:
        """Each piece, and the shape that it should have."""
        shape = list(first_tensor(pieces).shape)
        for position, piece in enumerate(pieces):
            if self.lengths is not None:
                shape[self.axis] = self.lengths[position]
            yield piece, shape

    def fits(self, *pieces: Tensor | None) -> bool:
        return all(piece is None or list(piece.shape) == shape for piece, shape in self._with_shapes(pieces))

    def jobs(self, layouts: Sequence[Any]) -> Iterator[Job]:
        *pieces, out = layouts
        if 0 in out.shape:
            return
        starts, lengths = _ranges(self.lengths, len(pieces))
        if _fits_one_launch(lengths) and all(pieces):
            yield Job(plan_join(pieces, out, self.axis, starts, lengths))
            return
        for batch, *ranges in _batches(starts, lengths):
            plan = plan_join([pieces[piece] for piece in batch], out, self.axis, *ranges)
            yield Job(plan, [*(piece for piece in batch if pieces[piece]), len(pieces)])

    @any_dtype
    def lower(self, *pieces: Tensor | None) -> Tensor:
        zeros = first_tensor(pieces).new_zeros
        filled = [zeros(shape) if piece is None else piece for piece, shape in self._with_shapes(pieces)]
        # Autocast refuses a list of the other half type.
        with torch.autocast("cpu", enabled=False):
            return (torch.stack if self.lengths is None else torch.cat)(filled, self.axis)

    def save(self, ctx: Any, result: Any, *pieces: Any) -> None:
        """The options say all that the gradient needs."""

    def backward(self, ctx: Any, gradient: Tensor) -> list[Tensor | None]:
        wanted = [position for position, needed in enumerate(ctx.wanted) if needed]
        gradients = iter(Cut(self.axis, self.lengths, wanted)(gradient))
        return [next(gradients) if needed else None for needed in ctx.wanted]

    def batched(self, batch: int) -> Primitive:
        return Join(self.axis + 1, self.lengths)


@register("_cut(Tensor x, int axis, SymInt[]? lengths, int[]? wanted) -> Tensor[]")
@dataclass
class Cut(Move):
    """Copies of the pieces, or only of those at the ascending positions `wanted`."""

    axis: int
    lengths: Lengths
    wanted: Sequence[int] | None = None

    def allocate(self, x: Tensor) -> list[Tensor]:
        axis, lengths, wanted, whole = self.axis, self.lengths, self.wanted, x.shape
        before, after = whole[:axis], whole[axis + 1 :]
        if lengths is None:
            shape = before + after
            return [x.new_empty(shape) for _ in (range(whole[axis]) if wanted is None else wanted)]
        chosen = lengths if wanted is None else [lengths[position] for position in wanted]
        return [x.new_empty((*before, length, *after)) for length in chosen]

    def fits(self, x: Tensor) -> bool:
        size = x.shape[self.axis]
        return max(self.wanted or [-1]) < size if self.lengths is None else sum(self.lengths) == size

    def jobs(self, layouts: Sequence[Layout]) -> Iterator[Job]:
        x, *pieces = layouts
        if 0 in x.shape:
            return
        starts, lengths = _ranges(self.lengths, x.shape[self.axis])
        if self.wanted is not None:
            starts, lengths = [starts[piece] for piece in self.wanted], [lengths[piece] for piece in self.wanted]
        if _fits_one_launch(lengths):
            yield Job(plan_cut(x, pieces, self.axis, starts, lengths))
            return
        for batch, *ranges in _batches(starts, lengths):
            plan = plan_cut(x, [pieces[piece] for piece in batch], self.axis, *ranges)
            yield Job(plan, [0, *(piece + 1 for piece in batch)])

    @any_dtype
    def lower(self, x: Tensor) -> list[Tensor]:
        views = x.unbind(self.axis) if self.lengths is None else x.split_with_sizes(self.lengths, self.axis)
        chosen = views if self.wanted is None else [views[position] for position in self.wanted]
        # The older vmap, which runs this too, takes no memory format.
        return [view.clone() for view in chosen]

    def fusion(self, x: Tensor) -> Fusion:
        return Fusion.CUTS

    def backward(self, ctx: Any, *gradients: Tensor | None) -> Tensor:
        if self.wanted is not None:
            given = dict(zip(self.wanted, gradients, strict=True))
            count = ctx.input_shape[self.axis] if self.lengths is None else len(self.lengths)
            gradients = tuple(given.get(position) for position in range(count))
        return Join(self.axis, self.lengths)(*gradients)

    def batched(self, batch: int) -> Primitive:
        return Cut(self.axis + 1, self.lengths, self.wanted)


def _ranges(lengths: Lengths, count: int) -> tuple[Sequence[int], Sequence[int]]:
    """The start and the length of each piece."""
    return (range(count), [1] * count) if lengths is None else (list(accumulate(lengths[:-1], initial=0)), lengths)


def _batches(starts: Sequence[int], lengths: Sequence[int]) -> Iterator[tuple[list[int], list[int], list[int]]]:
    """For each launch, its pieces with their starts and lengths. Empty pieces take no place in one."""
    filled = [piece for piece, length in enumerate(lengths) if length]
    for first in range(0, len(filled), LIST_LENGTHS[-1]):
        pieces = filled[first : first + LIST_LENGTHS[-1]]
        yield pieces, [starts[piece] for piece in pieces], [lengths[piece] for piece in pieces]


def _fits_one_launch(lengths: Sequence[int]) -> bool:
    return 0 < len(lengths) <= LIST_LENGTHS[-1] and 0 not in lengths
