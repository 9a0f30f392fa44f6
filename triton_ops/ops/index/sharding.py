"""DTensor rules for rows by index and routing.

A shard along the columns stays where it is. What a sum adds up is gathered first, so that it is rounded once.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate, Shard

from triton_ops._compat.dtensor import Placements, to_local
from triton_ops.ops.index.checks import taken_shape
from triton_ops.ops.index.permutes import Permute, Unpermute, UnpermuteGradients
from triton_ops.ops.index.routing import Route
from triton_ops.ops.index.rows import IndexSelect, IndexSum
from triton_ops.ops.index.segments import RowDots, SegmentIds, SegmentSum
from triton_ops.ops.index.sorting import GroupBy
from triton_ops.ops.index.writes import IndexAddInto, IndexCopyInto
from triton_ops.ops.sharding import (
    AxisMap,
    Rules,
    Sharded,
    allowed,
    check_destination,
    moved,
    shard_start,
    sharded_axis,
    shards_of,
)
from triton_ops.registration import Primitive


def _replicas(x: DTensor) -> Placements:
    return (Replicate(),) * x.device_mesh.ndim


def _whole(x: Any) -> Any:
    return to_local(x, _replicas(x)) if isinstance(x, DTensor) else x


def _columns(rank: int, axis: int, index: Tensor) -> AxisMap:
    """From a table's other axes to those of the rows that go with the index."""
    return {each: each + (index.dim() - 1) * (each > axis) for each in range(rank) if each != axis}


def _select(select: IndexSelect, x: DTensor, index: DTensor) -> Sharded:
    """Where x is not sharded, a shard of the index gives a shard of the result."""
    columns = _columns(x.dim(), select.axis, index)
    own, offered = allowed(x.placements, columns, linear=False), shards_of(index)
    entries = tuple(theirs if ours.is_replicate() else Replicate() for ours, theirs in zip(own, offered, strict=True))
    placements = tuple(
        ours if (along := sharded_axis(theirs)) is None else Shard(select.axis + along)
        for ours, theirs in zip(moved(own, columns), entries, strict=True)
    )
    local = select(to_local(x, own), to_local(index, entries))
    return Sharded(local, placements, taken_shape(x.shape, index, select.axis))


def _sum(primitive: IndexSum, value: DTensor, index: DTensor, x: DTensor | None) -> Sharded:
    shape = primitive.result_shape(value, index)
    back = {theirs: ours for ours, theirs in _columns(len(shape), primitive.axis, index).items()}
    own = allowed(value.placements, back, linear=False)
    placements = moved(own, back)
    local = primitive(to_local(value, own), _whole(index), None if x is None else to_local(x, placements))
    return Sharded(local, placements, shape)


def _write(write: IndexAddInto | IndexCopyInto, out: DTensor, index: DTensor, rows: DTensor) -> None:
    """A rank that holds some of the destination's rows skips the entries that name others."""
    check_destination(out)
    local, entries, axis = to_local(out, out.placements), _whole(index), write.axis
    if any(sharded_axis(placement) == axis for placement in out.placements):
        size, held = out.shape[axis], local.shape[axis]
        is_bad = (entries >= size) | ((entries < 0) & (not write.skip_negative))
        shifted = entries.long() - shard_start(out.device_mesh, out.placements, axis, size)
        entries = shifted.masked_fill(shifted >= held, -1).masked_fill(is_bad, held)
        write = replace(write, skip_negative=True)
    write(local, entries, to_local(rows, moved(out.placements, _columns(out.dim(), axis, index))))


def _by_columns(primitive: Primitive, data: DTensor, *others: Any) -> Sharded:
    """Rows are axis 0."""
    placements = allowed(data.placements, range(1, data.dim()), linear=False)
    local = primitive(to_local(data, placements), *map(_whole, others))
    return Sharded(local, placements, [local.shape[0], *data.shape[1:]])


def _replicated(primitive: Primitive, first: DTensor, *others: Any) -> Sharded | Sequence[Sharded]:
    result = primitive(*map(_whole, (first, *others)))
    if isinstance(result, Tensor):
        return Sharded(result, _replicas(first), result.shape)
    return tuple(Sharded(each, _replicas(first), each.shape) for each in result)


RULES: Rules = {
    IndexSelect: _select,
    IndexSum: _sum,
    **dict.fromkeys((IndexAddInto, IndexCopyInto), _write),
    **dict.fromkeys((SegmentSum, Permute, Unpermute), _by_columns),
    **dict.fromkeys((GroupBy, SegmentIds, RowDots, Route, UnpermuteGradients), _replicated),
}
