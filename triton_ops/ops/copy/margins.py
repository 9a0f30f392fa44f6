"""The gradient of a pad that reflects, replicates or wraps around."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from triton_ops._compat.compilers import is_traced
from triton_ops.ops.copy.conversion import Cast
from triton_ops.ops.copy.reshape import Copy
from triton_ops.ops.copy.slices import TakeSlice
from triton_ops.ops.spelling import OPS
from triton_ops.registration import Fusion, Primitive, register
from triton_ops.shapes import is_certain, is_known

_Term = tuple[Tensor, dict[int, int]]  # with the index at which it starts along some axes
_MOST_TERMS_PARTED = 9  # each axis trebles them


@register("_fold(Tensor gradient, SymInt[] paddings, str mode) -> Tensor")
@dataclass
class Fold(Primitive):
    """It stands for several calls in a traced graph, since Inductor can fuse its plain form into one loop."""

    paddings: Sequence[int]  # as a pad's, and none is negative
    mode: str
    linear = repeatable = True

    @property
    def margins(self) -> list[tuple[int, int, int]]:
        pairs = enumerate(zip(self.paddings[::2], self.paddings[1::2], strict=True))
        return [(axis, *pair) for axis, pair in pairs if not is_certain(sum(pair) == 0)]

    def of(self, gradient: Tensor) -> Tensor:
        return self(gradient) if is_traced(gradient) else self.delegate(gradient)

    def result_shape(self, gradient: Tensor) -> list[int]:
        return [size - sum(self.paddings[2 * axis : 2 * axis + 2]) for axis, size in enumerate(gradient.shape)]

    def allocate(self, gradient: Tensor) -> Tensor:
        return gradient.new_empty(self.result_shape(gradient))

    def fits(self, gradient: Tensor) -> bool:
        return len(self.paddings) == 2 * gradient.dim()

    def delegate(self, gradient: Tensor) -> Tensor:
        return _folded(gradient, self.margins, self.mode)

    def lower(self, gradient: Tensor) -> Tensor:
        """One sum of the interior, the margins and their corners. Inductor would store a sum that is cut again."""
        terms: list[_Term] = [(gradient.to(_wide(gradient)), {})]
        for axis, before, after in self.margins:
            parted = []
            for part, starts in terms if len(terms) <= _MOST_TERMS_PARTED else [(_summed(terms), {})]:
                interior, added = _parted(part, axis, before, after, self.mode, Tensor.flip)
                parted += [(interior, starts), *[(margin, {**starts, axis: start}) for start, margin in added]]
            terms = parted
        return _summed(terms).to(gradient.dtype, memory_format=torch.contiguous_format, copy=True)

    def fusion(self, gradient: Tensor) -> Fusion:
        return Fusion.COMPUTES

    def backward(self, ctx: Any, gradient: Tensor) -> Tensor:
        return OPS._pad.default(gradient, self.paddings, 0, self.mode)

    def batched(self, batch: int) -> Primitive:
        return replace(self, paddings=[0, 0, *self.paddings])


def _summed(terms: Sequence[_Term]) -> Tensor:
    (total, _), *others = terms
    for part, starts in others:
        pairs = [(starts.get(axis, 0), total.shape[axis] - part.shape[axis]) for axis in reversed(range(total.dim()))]
        # Adding the zeros around it would lose the sign of a -0.0.
        total = total - torch.constant_pad_nd(-part, [each for start, room in pairs for each in (start, room - start)])
    return total


def _folded(gradient: Tensor, margins: Sequence[tuple[int, int, int]], mode: str) -> Tensor:
    """Add each margin to the elements that it was made from. `margins` has an axis and its two paddings in each entry.

    The interior is copied once. The bands that margins add to are then summed in float32 at least, in a fixed order,
    and written over it. So each element rounds once.
    """
    if not margins:
        return Copy(gradient.shape)(gradient)
    (axis, before, after), *others = margins
    interior, added = _parted(gradient, axis, before, after, mode)
    if len(added) == 2 and not is_known(added[0][0] + added[0][1].shape[axis] <= added[1][0]):
        # The bands overlap, so there is little else.
        return Cast(gradient.dtype)(_folded_in_place(Cast(_wide(gradient))(gradient), margins, mode))
    total = _folded(interior, others, mode)
    for start, margin in added:
        band = interior.narrow(axis, start, margin.shape[axis]).to(_wide(gradient)) + margin
        total.narrow(axis, start, margin.shape[axis]).copy_(_folded_in_place(band, others, mode))
    return total


def _folded_in_place(wide: Tensor, margins: Sequence[tuple[int, int, int]], mode: str) -> Tensor:
    for axis, before, after in margins:
        wide, added = _parted(wide, axis, before, after, mode)
        for start, margin in added:
            wide.narrow(axis, start, margin.shape[axis]).add_(margin)
    return wide


def _flipped(x: Tensor, axis: int) -> Tensor:
    """PyTorch 2.11 cannot flip a DTensor."""
    starts, steps = [0] * x.dim(), [1] * x.dim()
    starts[axis], steps[axis] = x.shape[axis] - 1, -1
    return TakeSlice(starts, steps, x.shape)(x)


def _parted(
    gradient: Tensor, axis: int, before: int, after: int, mode: str, flip: Callable[..., Tensor] = _flipped
) -> tuple[Tensor, list[tuple[int, Tensor]]]:
    """The interior along an axis, and what each margin adds to it, with the index at which that starts."""
    size, added = gradient.shape[axis] - before - after, []
    for is_after, width in enumerate((before, after)):
        if is_known(width == 0):
            continue
        margin = gradient.narrow(axis, before + size if is_after else 0, width)
        if mode == "reflect":
            added.append((size - 1 - width if is_after else 1, flip(margin, axis)))
        elif mode == "replicate":
            added.append((size - 1 if is_after else 0, margin.sum(axis, keepdim=True, dtype=_wide(margin))))
        else:
            added.insert(0, (0 if is_after else size - width, margin))
    return gradient.narrow(axis, before, size), added


def _wide(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)
