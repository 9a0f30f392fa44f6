"""DTensor rules for the reductions and their gradients."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial

from triton_ops._compat.dtensor import Placements, to_local
from triton_ops.ops.arguments import require
from triton_ops.ops.reduce.cross_entropy import CrossEntropy
from triton_ops.ops.reduce.indices import IndexedExtremum, IndexGradient
from triton_ops.ops.reduce.logsumexp import LogSumExp, SavingLogSumExp
from triton_ops.ops.reduce.reductions import CountedExtremum, Reduce
from triton_ops.ops.reduce.softmax import SoftmaxGradient, ignored
from triton_ops.ops.reduce.ties import TieGradient
from triton_ops.ops.sharding import (
    Rules,
    Sharded,
    add_up,
    allowed,
    from_each_rank,
    kept_axes,
    mesh_axes_across,
    moved,
    run_shaped,
    shard_start,
    shards_of,
)
from triton_ops.shapes import is_known, is_unknown, reduced_shape

# Partial sums of these lose nothing that one device would keep. Others are added up at once, in a wider dtype.
_WIDE_DTYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128, torch.int64)


def _reduced(call: Any, x: DTensor, placements: Placements, *results: Tensor) -> tuple[Sharded, ...]:
    """The results of a reduction over `call.axes`, from a shard of x under these placements."""
    kept, shape = kept_axes(x.dim(), call.axes, call.keepdim), reduced_shape(x.shape, call.axes, call.keepdim)
    return tuple(Sharded(result, moved(placements, kept), shape) for result in results)


def _sum(call: Reduce, x: DTensor) -> Sharded:
    kind, axes, keepdim, dtype = call.options
    placements = allowed(x.placements, range(x.dim()), linear=dtype == x.dtype)
    local, across = to_local(x, placements), mesh_axes_across(placements, axes)
    kept, shape = kept_axes(x.dim(), axes, keepdim), reduced_shape(x.shape, axes, keepdim)
    if not across:
        return Sharded(call(local), moved(placements, kept), shape)
    wide = torch.promote_types(dtype, torch.float32 if dtype.is_floating_point or dtype.is_complex else torch.int64)
    total = Reduce.op(local if wide == dtype else local.to(dtype), "sum", axes, keepdim, wide)
    if kind == "mean":  # shards may differ in length, so a mean of means would be wrong
        total = total / math.prod(x.shape[axis] for axis in axes)
    if dtype in _WIDE_DTYPES and all(p == Partial() for p in placements if p.is_partial()):
        return Sharded(total, moved(placements, kept, Partial()), shape)
    return Sharded(add_up(total, x.device_mesh, across).to(dtype), moved(placements, kept), shape)


def _identity(kind: str, dtype: torch.dtype) -> float:
    """What a rank with an empty shard contributes."""
    if kind == "absmax" or dtype == torch.bool:
        return kind == "amin"
    limits = (-math.inf, math.inf) if dtype.is_floating_point else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return limits[kind == "amin"]


def _extremum(call: Reduce | CountedExtremum, x: DTensor) -> tuple[Sharded, ...]:
    placements, kind, dtype, counted = shards_of(x), call.kind, call.dtype or x.dtype, type(call) is CountedExtremum
    local, across = to_local(x, placements), mesh_axes_across(placements, call.axes)
    length = math.prod(local.shape[axis] for axis in call.axes)
    if is_unknown(length == 0):
        require(kind, length != 0, lambda: "a shard whose length depends on data was assumed not to be empty")
    if length == 0:
        out = local.new_full(reduced_shape(local.shape, call.axes, call.keepdim), _identity(kind, dtype), dtype=dtype)
        results = [out, torch.zeros_like(out, dtype=torch.int64)][: 1 + counted]
    else:
        results = call(local) if counted else [call(local)]
    if across:
        # An all-reduce of the maximum may drop a NaN, so every rank compares the candidates itself.
        mesh, own = x.device_mesh, results[0]
        words = own.unsqueeze(-1).view(torch.uint8)  # not every backend sends every dtype
        candidates = from_each_rank(words, mesh, across).view(dtype).squeeze(-1)
        out = Reduce.op(candidates, kind, [0], False, dtype)
        results = [out, *(add_up(counts * (own == out), mesh, across) for counts in results[1:])]
    return _reduced(call, x, placements, *results)


def _indexed_extremum(call: IndexedExtremum, x: DTensor) -> tuple[Sharded, ...]:
    placements = allowed(x.placements, kept_axes(x.dim(), call.axes, call.keepdim), linear=False)
    return _reduced(call, x, placements, *call(to_local(x, placements)))


def _index_gradient(call: IndexGradient, out_grad: DTensor, indices: DTensor) -> Sharded:
    kept = kept_axes(len(call.shape), [call.axis], indices.dim() == len(call.shape))
    gradient = to_local(out_grad, allowed(indices.placements, kept.values()))
    back = {new: old for old, new in kept.items()}
    return run_shaped(indices, back, call.shape, lambda local, part: replace(call, shape=part)(gradient, local))


def _per_segment(each: DTensor | None, x: DTensor, axes: Sequence[int]) -> Any:
    """Of a tensor with a value for each of x's segments, the part that goes with this rank's shard of x."""
    if each is None:
        return None
    return to_local(each, moved(shards_of(x), kept_axes(x.dim(), axes, each.dim() == x.dim())))


def _tie_gradient(call: TieGradient, x: DTensor, *per_segment: DTensor | None) -> Sharded:
    placements = shards_of(x)
    local, across = to_local(x, placements), mesh_axes_across(placements, call.axes)
    out, gradient, ties = (_per_segment(each, x, call.axes) for each in per_segment)
    if across and ties is None:
        ties = add_up(Reduce.op(call.mask(local, out), "sum", call.axes, True, torch.int64), x.device_mesh, across)
    return Sharded(call(local, out, gradient, ties), placements, x.shape)


def _never_empty(local: Tensor, axes: Sequence[int]) -> Tensor:
    """A rank with an empty shard of each segment takes part with -inf, which adds nothing."""
    if is_known(math.prod(local.shape[axis] for axis in axes) == 0):
        return local.new_full(reduced_shape(local.shape, axes, True), -math.inf)
    return local


def _merged(maxima: Tensor, totals: Tensor) -> tuple[Tensor, Tensor]:
    """Those of whole segments, from those of their parts on axis 0."""
    top = maxima.amax(0)
    return top, (totals * (maxima - top).exp()).sum(0)


def _saving_logsumexp(call: SavingLogSumExp, x: DTensor) -> tuple[Sharded, ...]:
    placements = shards_of(x)
    results = call(_never_empty(to_local(x, placements), call.axes))
    if across := mesh_axes_across(placements, call.axes):
        maxima, totals = _merged(*from_each_rank(torch.stack(results[1:]), x.device_mesh, across).unbind(1))
        results = (maxima + totals.log()).to(call.dtype), maxima, totals
    return _reduced(call, x, placements, *results)


def _own_labels(x: DTensor, placements: Placements, local: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The labels counted from this rank's first class, and whether it holds each."""
    own = labels.long() - shard_start(x.device_mesh, placements, x.dim() - 1, x.shape[-1])
    return own, (own >= 0) & (own < local.shape[-1])


def _cross_entropy(call: CrossEntropy, logits: DTensor, labels: DTensor) -> tuple[Sharded, ...]:
    """Where the classes are sharded, ranks exchange three numbers for each position."""
    axes, placements = [labels.dim()], shards_of(logits)
    of_labels, across = allowed(placements, range(labels.dim())), mesh_axes_across(placements, axes)
    local, given = to_local(logits, placements), to_local(labels, of_labels)
    if not across:
        return tuple(Sharded(result, of_labels, labels.shape) for result in call(local, given))
    own, is_held = _own_labels(logits, placements, local, given)
    local, own, skipped = _never_empty(local, axes), own.masked_fill(~is_held, 0), ignored(given, call.ignore_index)
    # A label that is out of range fails on every rank, so none is left waiting for the others.
    checked = own.masked_fill(call.out_of_range(given, logits.shape[-1]), -2).masked_fill(skipped, -1)
    _, maxima, totals = CrossEntropy(-1)(local, checked)
    picked = local.gather(-1, own.unsqueeze(-1)).squeeze(-1).to(totals.dtype).masked_fill(~is_held, 0)
    maxima, totals, picked = from_each_rank(torch.stack([maxima, totals, picked]), logits.device_mesh, across).unbind(1)
    maxima, totals = _merged(maxima, totals)
    loss = ((maxima - picked.sum(0)) + totals.log()).masked_fill(skipped, 0)
    return tuple(Sharded(result, of_labels, labels.shape) for result in (loss, maxima, totals))


def _softmax_gradient(call: SoftmaxGradient, x: DTensor, *per_segment: DTensor | None) -> Sharded:
    placements = shards_of(x)
    local, (*values, labels) = to_local(x, placements), [_per_segment(each, x, call.axes) for each in per_segment]
    if labels is not None and mesh_axes_across(placements, call.axes):
        own, is_held = _own_labels(x, placements, local, labels)
        labels = own.masked_fill(~is_held, -2).masked_fill(ignored(labels, call.ignore_index), -1)
        call = replace(call, ignore_index=-1)
    return Sharded(call(local, *values, labels), placements, x.shape)


RULES: Rules = {
    Reduce: lambda call, x: _sum(call, x) if call.kind in ("sum", "mean") else _extremum(call, x)[0],
    CountedExtremum: _extremum,
    IndexedExtremum: _indexed_extremum,
    IndexGradient: _index_gradient,
    TieGradient: _tie_gradient,
    LogSumExp: lambda call, x: _saving_logsumexp(SavingLogSumExp(*call.options), x)[0],
    SavingLogSumExp: _saving_logsumexp,
    CrossEntropy: _cross_entropy,
    SoftmaxGradient: _softmax_gradient,
}
