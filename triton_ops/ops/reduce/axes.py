"""The axes that a reduction removes. To a primitive, no axes means that nothing is reduced."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from triton_ops.ops.arguments import check_dtype, check_tensor, describe, distinct_axes, require
from triton_ops.registration import Primitive
from triton_ops.shapes import reduced_shape


def reduced_axes(op: str, x: Tensor, axis: Sequence[int] | None, dtypes: Collection[torch.dtype]) -> list[int]:
    check_tensor(op, "x", x)
    check_dtype(op, "x", x, dtypes)
    if not axis:
        return list(range(x.dim()))
    shape = x.shape
    axes = sorted(distinct_axes(op, "axis", axis, shape))
    return axes if shape else []


def extremum_axes(op: str, x: Tensor, axis: Sequence[int] | None, dtypes: Collection[torch.dtype]) -> list[int]:
    axes, shape = reduced_axes(op, x, axis, dtypes), x.shape
    length = math.prod([shape[reduced] for reduced in axes])
    require(op, length != 0, lambda: f"axis {axes} of {describe('x', x)} has length 0, so there is no extremum")
    return axes


def with_kept_axes(per_segment: Tensor, rank: int, axes: Sequence[int]) -> Tensor:
    """A reduction's result, or its gradient, as a view that broadcasts against the input."""
    if per_segment.dim() < rank:
        for axis in sorted(axes):
            per_segment = per_segment.unsqueeze(axis)
    return per_segment


class AlongAxes(Primitive):
    """Works on each segment of x, which is the elements along `axes`."""

    axes: Sequence[int]
    repeatable = True

    def batched(self, batch: int) -> Primitive:
        return replace(self, axes=[axis + 1 for axis in self.axes])  # type: ignore[type-var]


class SegmentGradient(AlongAxes):
    """Has x's shape. Its other tensors have a value for each segment, with the kept axes or without."""

    def allocate(self, x: Tensor, *per_segment: Tensor | None) -> Tensor:
        return x.new_empty(x.shape)

    def fits(self, x: Tensor, *per_segment: Tensor | None) -> bool:
        shapes = [reduced_shape(x.shape, self.axes, keepdim) for keepdim in (False, True)]
        return all(each is None or list(each.shape) in shapes for each in per_segment)
