"""roll."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from triton_ops.ops import channels_last
from triton_ops.ops.arguments import check_tensor, describe, fail, wrap_axis
from triton_ops.ops.copy import plan as planners
from triton_ops.ops.copy.moves import FAR, Move, any_dtype, row_major_clone
from triton_ops.ops.spelling import OPS, Axes, either, either_axes, listed, written
from triton_ops.registration import Primitive, Request, composite, register
from triton_ops.shapes import at_least, inverse_order, is_certain, is_known, is_unknown
from triton_ops.tiling.launch import Plan
from triton_ops.tiling.layout import Layout


def roll(
    x: Tensor,
    shifts: int | Sequence[int],
    axis: Axes | None = None,
    *,
    dim: Axes | None = None,
    dims: Axes | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Shift elements along axes, wrapping around. With no axis, x is rolled as if it were flat.

    >>> triton_ops.roll(torch.arange(4), 1)
    tensor([3, 0, 1, 2])
    """
    if not isinstance(shifts, (list, tuple)):
        shifts = [shifts] if type(shifts) is int else listed(shifts)
    axes = either_axes("roll", axis, dim if dims is None else either("roll", dim, dims))
    return OPS.roll.default(x, shifts, axes) if out is None else written(OPS.roll.out, out, x, shifts, axes)


@composite("roll(Tensor x, SymInt[] shifts, int[1]? axis=None) -> Tensor")
def roll_op(x: Tensor, shifts: Sequence[int], axis: Sequence[int] | None = None) -> Request:
    check_tensor("roll", "x", x)
    order = channels_last.result_order([x])
    return channels_last.in_order(rolling(x, shifts, axis, order), [x], order)


@composite("roll.single(Tensor x, SymInt shifts, int[1]? axis=None) -> Tensor")
def roll_single(x: Tensor, shifts: int, axis: Sequence[int] | None = None) -> Request:
    return roll_op(x, [shifts], axis)


def rolling(x: Tensor, shifts: Sequence[int], axis: Sequence[int] | None, order: Sequence[int]) -> "Roll | FlatRoll":
    """For x with its axes in this order."""
    if len(shifts) != (len(axis) if axis else 1):
        fail(
            "roll",
            f"shifts {list(shifts)} and axis {axis} for {describe('x', x)} must pair up, or be one shift and no axis",
        )
    if not axis:
        return FlatRoll(_short_shift(shifts[0], x.numel()), inverse_order(order))
    shape = x.shape
    totals = [0] * max(len(shape), 1)
    for shift, along in zip(shifts, axis, strict=True):
        along = wrap_axis("roll", "axis", along, shape)
        totals[along] += _short_shift(shift, shape[along] if shape else 1)
    return Roll([totals[along] for along in order])


def _short_shift(shift: int, length: int) -> int:
    return shift % at_least(length, 1) if is_known(abs(shift) > FAR) else shift


def _rolled(x: Tensor, shift: int, axis: int) -> Tensor:
    if not is_unknown(x.numel() == 0):
        return x.roll(shift, axis)
    # PyTorch's roll asks whether x is empty.
    return x.index_select(axis, (torch.arange(x.shape[axis], device=x.device) - shift) % at_least(x.shape[axis], 1))


@register("_roll(Tensor x, SymInt[] shifts) -> Tensor")
@dataclass
class Roll(Move):
    shifts: Sequence[int]  # one for every axis

    def allocate(self, x: Tensor) -> Tensor:
        return x.new_empty(x.shape)

    def fits(self, x: Tensor) -> bool:
        return len(self.shifts) == x.dim()

    def plan(self, layouts: Sequence[Layout]) -> Plan:
        return planners.plan_roll(layouts, self.shifts)

    @any_dtype
    def lower(self, x: Tensor) -> Tensor:
        axes = [axis for axis, shift in enumerate(self.shifts) if not is_certain(shift == 0)]
        for axis in axes:
            x = _rolled(x, self.shifts[axis], axis)
        return x if axes else row_major_clone(x)

    def backward(self, ctx: Any, gradient: Tensor) -> Tensor:
        return Roll([-shift for shift in self.shifts])(gradient)

    def batched(self, batch: int) -> Primitive:
        return Roll([0, *self.shifts])


@register("_flat_roll(Tensor x, SymInt shift, int[] order) -> Tensor")
@dataclass
class FlatRoll(Move):
    """Roll the elements of `x.permute(order)`, taken as one sequence."""

    shift: int
    order: Sequence[int]

    def allocate(self, x: Tensor) -> Tensor:
        return x.new_empty(x.shape)

    def fits(self, x: Tensor) -> bool:
        return len(self.order) == x.dim()

    def plan(self, layouts: Sequence[Layout]) -> Plan:
        return planners.plan_flat_roll(layouts, self.shift, self.order)

    @any_dtype
    def lower(self, x: Tensor) -> Tensor:
        x = x.permute(list(self.order))
        return _rolled(x.reshape(x.numel()), self.shift, 0).view(x.shape).permute(inverse_order(self.order))

    def backward(self, ctx: Any, gradient: Tensor) -> Tensor:
        return FlatRoll(-self.shift, self.order)(gradient)

    def batched(self, batch: int) -> Primitive:
        # With the batch innermost, a shift by whole batches keeps its members apart.
        return FlatRoll(self.shift * batch, [*(axis + 1 for axis in self.order), 0])
