"""What each family's `sharding.py` is written in. Importing this imports `torch.distributed.tensor`.

A primitive takes shapes and lengths of the whole tensor, which a sharding strategy cannot rewrite for one shard. So a
rule takes the primitive and its DTensors, brings those to placements that suit, and calls it on the local shards.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from triton_ops._compat.dtensor import Placements, redistribute, to_local
from triton_ops.registration import Primitive
from triton_ops.shapes import is_known

AxisMap = Mapping[int, int]
"""The axes that may stay sharded, and where each is in the result."""


Rules = dict[type[Primitive], Callable[..., Any]]
"""A rule returns what its primitive does, with a `Sharded` or a DTensor for each tensor."""


class Sharded(NamedTuple):
    local: Tensor
    placements: Placements
    shape: Sequence[int]


def sharded_axis(placement: Placement) -> int | None:
    return placement.dim if type(placement) is Shard else None


def _is_partial_sum(placement: Placement) -> bool:
    return type(placement) is Partial and placement.reduce_op in ("sum", "avg")


def allowed(placements: Placements, axes: Collection[int], linear: bool = True) -> Placements:
    """Replicate whatever is not a shard along one of `axes` or, for a linear op, a partial sum."""
    return tuple(p if sharded_axis(p) in axes or (linear and _is_partial_sum(p)) else Replicate() for p in placements)


def moved(placements: Placements, axes: AxisMap, otherwise: Placement | None = None) -> Placements:
    """Follow each shard to its new axis. One whose axis is gone becomes `otherwise`, by default a replica."""

    def move(placement: Placement) -> Placement:
        axis = sharded_axis(placement)
        return placement if axis is None else Shard(axes[axis]) if axis in axes else otherwise or Replicate()

    return tuple(map(move, placements))


def shards_of(x: DTensor) -> Placements:
    """x's own placements, with any partial sum added up."""
    return allowed(x.placements, range(x.dim()), linear=False)


def check_destination(out: DTensor) -> None:
    if shards_of(out) != tuple(out.placements):
        raise RuntimeError(f"phi_triton: a destination must be sharded or replicated, not {out.placements}")


def same_axes(axes: Collection[int]) -> AxisMap:
    return {axis: axis for axis in axes}


def kept_axes(rank: int, axes: Sequence[int], keepdim: bool) -> AxisMap:
    kept = [axis for axis in range(rank) if axis not in axes]
    return same_axes(kept) if keepdim else {axis: position for position, axis in enumerate(kept)}


def run_along(primitive: Primitive, x: DTensor, axes: Collection[int], linear: bool, shape: Any = None) -> Sharded:
    """For a primitive that works along these axes, and leaves the others alone. `shape` is x's by default."""
    placements = allowed(x.placements, set(range(x.dim())).difference(axes), linear)
    return Sharded(primitive(to_local(x, placements)), placements, x.shape if shape is None else shape)


def run_shaped(x: DTensor, axes: AxisMap, shape: Sequence[int], run: Callable[[Tensor, list[int]], Tensor]) -> Sharded:
    """`run` gets the local shard, and the part of `shape` that goes with it."""
    placements = allowed(x.placements, axes)
    local, local_shape = to_local(x, placements), list(shape)
    for axis in {sharded_axis(placement) for placement in placements}:
        if axis is not None:
            size = shape[axes[axis]]
            same = is_known(size == x.shape[axis])
            local_shape[axes[axis]] = local.shape[axis] if same else size // shard_count(x, axis)
    return Sharded(run(local, local_shape), moved(placements, axes), shape)


def shard_count(x: DTensor, axis: int) -> int:
    return math.prod(x.device_mesh.size(dim) for dim, p in enumerate(x.placements) if sharded_axis(p) == axis)


def shard_start(mesh: Any, placements: Placements, axis: int, size: int) -> int:
    """Where this rank's part of an axis of this size starts. Each mesh axis cuts in turn, as `torch.chunk` does."""
    start = 0
    for dim in mesh_axes_across(placements, [axis]):
        chunk = (size + mesh.size(dim) - 1) // mesh.size(dim)
        before = torch.sym_min(chunk * mesh.get_coordinate()[dim], size)
        start, size = start + before, torch.sym_min(chunk, size - before)
    return start


def mesh_axes_across(placements: Placements, axes: Sequence[int]) -> list[int]:
    """The mesh axes along which ranks hold different parts of the same segment."""
    return [dim for dim, placement in enumerate(placements) if sharded_axis(placement) in axes]


def combine(local: Tensor, mesh: Any, across: Sequence[int], placement: Placement, shape: Sequence[int]) -> Tensor:
    replicas = (Replicate(),) * mesh.ndim
    spread = tuple(placement if dim in across else Replicate() for dim in range(mesh.ndim))
    return redistribute(local, mesh, spread, replicas, shape)


def add_up(local: Tensor, mesh: Any, across: Sequence[int]) -> Tensor:
    return combine(local, mesh, across, Partial(), local.shape)


def from_each_rank(local: Tensor, mesh: Any, across: Sequence[int]) -> Tensor:
    """Stacked on a new axis 0, in the same order everywhere."""
    ranks = math.prod(mesh.size(dim) for dim in across)
    return combine(local.unsqueeze(0), mesh, across, Shard(0), (ranks, *local.shape))
