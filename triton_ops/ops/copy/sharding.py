"""DTensor rules for the primitives that move data."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.distributed.tensor import DTensor, Placement, Replicate

from triton_ops._compat.dtensor import to_local
from triton_ops.ops.copy.broadcast import GATHERERS, Expand
from triton_ops.ops.copy.conversion import Cast
from triton_ops.ops.copy.destinations import WRITERS, CopyInto, Into
from triton_ops.ops.copy.lists import Cut, Join
from triton_ops.ops.copy.margins import Fold
from triton_ops.ops.copy.padding import Pad
from triton_ops.ops.copy.reshape import Copy
from triton_ops.ops.copy.rolls import FlatRoll, Roll
from triton_ops.ops.copy.slices import ScatterSlice, TakeSlice
from triton_ops.ops.sharding import (
    Rules,
    Sharded,
    allowed,
    check_destination,
    moved,
    run_along,
    run_shaped,
    same_axes,
    shard_count,
    sharded_axis,
)
from triton_ops.shapes import is_known


def _copy(copy: Copy, x: DTensor) -> Sharded:
    """A shard survives on an axis that the reshape leaves alone, or that leads its group and divides evenly."""
    axes: dict[int, int] = {}
    for axis, size in enumerate(x.shape):
        shards = shard_count(x, axis)
        for target, new_size in enumerate(copy.shape):
            starts_together = is_known(math.prod(x.shape[:axis]) == math.prod(copy.shape[:target]))
            if starts_together and target not in axes.values() and any(sharded_axis(p) == axis for p in x.placements):
                if is_known(size == new_size) or (is_known(size % shards == 0) and is_known(new_size % shards == 0)):
                    axes[axis] = target
                    break
    return run_shaped(x, {} if is_known(x.numel() == 0) else axes, copy.shape, Copy.op)


def _expand(expand: Expand, x: DTensor) -> Sharded:
    new = len(expand.shape) - x.dim()
    axes = {axis: axis + new for axis, size in enumerate(x.shape) if is_known(size == expand.shape[axis + new])}
    return run_shaped(x, axes, expand.shape, Expand.op)


def _slicing(slicing: TakeSlice | ScatterSlice, x: DTensor) -> Sharded:
    _, steps, shape = slicing.options
    whole = [axis for axis in range(x.dim()) if is_known(steps[axis] == 1) and is_known(shape[axis] == x.shape[axis])]
    return run_shaped(x, same_axes(whole), shape, lambda local, part: replace(slicing, shape=part)(local))


def _roll(roll: Roll, x: DTensor) -> Sharded:
    return run_along(roll, x, [axis for axis, shift in enumerate(roll.shifts) if not is_known(shift == 0)], linear=True)


def _pad(pad: Pad, x: DTensor) -> Sharded:
    padded = [axis for axis, pair in enumerate(pad.pairs) if not all(is_known(padding == 0) for padding in pair)]
    return run_along(pad, x, padded, pad.value == 0, pad.result_shape(x))


def _copy_into(copy: CopyInto, out: DTensor, x: DTensor) -> None:
    check_destination(out)
    new = out.dim() - x.dim()
    matching = {axis + new: axis for axis, size in enumerate(x.shape) if is_known(size == out.shape[axis + new])}
    copy(to_local(out, out.placements), to_local(x, moved(out.placements, matching)))


def _into(write: Into, out: DTensor, *sources: DTensor) -> None:
    """The result's shards need not be the destination's, so this takes two passes."""
    _copy_into(CopyInto(), out, write.inner(*sources))


def _join(join: Join, *pieces: DTensor | None) -> Sharded:
    present = [piece for piece in pieces if piece is not None]
    axis, stacks, shape = join.axis, join.lengths is None, join.result_shape(*pieces)
    axes = {old: old + (stacks and old >= axis) for old in range(present[0].dim()) if stacks or old != axis}

    def common(offered: Sequence[Placement]) -> Placement:
        # A replica becomes a shard without communicating.
        shards = [placement for placement in offered if sharded_axis(placement) is not None]
        return shards[0] if shards else offered[0] if len(set(offered)) == 1 else Replicate()

    placements = tuple(map(common, zip(*(allowed(piece.placements, axes) for piece in present), strict=True)))
    local = join(*[None if piece is None else to_local(piece, placements) for piece in pieces])
    return Sharded(local, moved(placements, axes), shape)


def _cut(cut: Cut, x: DTensor) -> list[Sharded]:
    axis, lengths, _ = cut.options
    axes = {old: old - (lengths is None and old > axis) for old in range(x.dim()) if old != axis}
    placements = allowed(x.placements, axes)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    return [
        Sharded(piece, moved(placements, axes), (*before, *(() if lengths is None else [piece.shape[axis]]), *after))
        for piece in cut(to_local(x, placements))
    ]


def _gather(x: Any, axes: Sequence[int]) -> Tensor:
    placements = allowed(x.placements, [axis for axis in range(x.dim()) if axis not in axes])
    return x if placements == x.placements else x.redistribute(placements=placements)


GATHERERS[DTensor] = _gather
RULES: Rules = {
    Copy: _copy,
    Cast: lambda cast, x: run_along(cast, x, (), linear=cast.dtype == x.dtype),
    Pad: _pad,
    Fold: lambda fold, x: run_along(fold, x, [axis for axis, *_ in fold.margins], True, fold.result_shape(x)),
    CopyInto: _copy_into,
    **dict.fromkeys(WRITERS.values(), _into),
    Expand: _expand,
    **dict.fromkeys((TakeSlice, ScatterSlice), _slicing),
    Roll: _roll,
    FlatRoll: lambda roll, x: run_along(roll, x, range(x.dim()), linear=True),
    Join: _join,
    Cut: _cut,
}
