"""In compiled code: ATen's lookups with our gradient, and its sums by index as ours.

Inductor adds atomically, in the table's dtype. A lookup itself stays its own, and fuses as it always does.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from triton_ops._compat.autograd import GradientModes, autograd_function, needs_autograd, strided
from triton_ops.dtypes import HALF_DTYPES
from triton_ops.ops.aten import Cure, accepted, need
from triton_ops.ops.index import spellings
from triton_ops.ops.index.rows import IndexSum
from triton_ops.ops.index.spellings import Named
from triton_ops.ops.index.writes import index_add
from triton_ops.registration.destinations import refuse_repeats
from triton_ops.shapes import is_certain

aten = torch.ops.aten

# Inductor's gradient of an embedding is exact. But it zeroes a float32 table and then converts it, which moves five
# times the bytes of the result. From this size, that costs more than our sort's launches.
_LARGE_TABLE_BYTES = 32_000_000


def is_large_half_table(x: Tensor) -> bool:
    return x.dtype in HALF_DTYPES and is_certain(x.numel() * x.itemsize >= _LARGE_TABLE_BYTES)


class _Lookup(NamedTuple):
    theirs: Callable[[Tensor], Tensor]  # of the table
    axis: int
    padding_idx: int


def forward(ctx: Any, lookup: _Lookup, modes: GradientModes, x: Tensor, *parts: Tensor) -> Tensor:
    ctx.lookup, ctx.shape = lookup, x.shape
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*parts)
    with modes.below_autograd():
        return lookup.theirs(x)


def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
    # Inductor's lookups all count a negative index from the end.
    named = Named(ctx.lookup.axis, ctx.saved_tensors, wraps=True)
    if gradient is not None:
        index, skips = spellings.without_padding(named.entries(ctx.shape, gradient.device), ctx.lookup.padding_idx)
        size = named.table_shape(ctx.shape)[named.axis]
        gradient = IndexSum(named.axis, size, 1, skips)(strided(gradient), index, None).view(ctx.shape)
    return None, None, gradient, *[None] * len(named.parts)


def jvp(ctx: Any, _lookup: None, _modes: None, tangent: Tensor, *_parts: None) -> Tensor:
    return ctx.lookup.theirs(tangent)


_apply = autograd_function("PhiTritonLookup", forward, backward, jvp)


def _looked_up(x: Tensor, named: Named, theirs: Callable[[Tensor], Tensor], padding_idx: int = -1) -> Tensor:
    return _apply(_Lookup(theirs, named.axis, padding_idx), GradientModes.current(), x, *named.parts)


def _index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return _looked_up(x, spellings.along(x, dim, index), lambda table: table.index_select(dim, index))


def _gather(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    need(not sparse_grad)
    return _looked_up(x, spellings.broadcast(x, dim, index), lambda table: table.gather(dim, index))


def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return _looked_up(x, spellings.subscripted(x, indices), lambda table: aten.index.Tensor(table, indices))


def _embedding(x: Tensor, index: Tensor, padding_idx: int = -1, *options: bool) -> Tensor:
    need(is_large_half_table(x) and x.dim() == 2 and not any(options))
    return _looked_up(x, spellings.subscripted(x, [index]), lambda table: aten.embedding(table, index), padding_idx)


def _added(name: str, in_place: bool, x: Tensor, *others: Any, **options: Any) -> Tensor:
    named, rows, alpha = spellings.ADDITIONS[name](x, *others, **options)
    index = named.entries(x.shape, x.device)
    if in_place:
        accepted(refuse_repeats, x)
        if len(named.parts) == 1 and not needs_autograd([x, rows]):
            return index_add(x, index, rows, named.axis, alpha, out=x)
    result = index_add(x.reshape(named.table_shape(x.shape)), index, rows, named.axis, alpha)
    if in_place or named.wraps:  # `index_put` keeps x's strides
        return (x if in_place else torch.empty_like(x)).copy_(result.view(x.shape))
    return result


def _in_halves(name: str, function: Callable[..., Tensor], needs_gradient: bool = True) -> Cure:
    def call(theirs: Any, x: Tensor, *others: Any, **named: Any) -> Tensor:
        need(x.dtype in HALF_DTYPES)
        return function(x, *others, **named)

    return Cure((name,), call, needs_gradient)


CURES = {
    aten.index_select.default: _in_halves("index_add", _index_select),
    aten.gather.default: _in_halves("scatter_add", _gather),
    aten.index.Tensor: _in_halves("index_put", _index),
    aten.embedding.default: _in_halves("embedding", _embedding),
    **{
        getattr(aten, name + "_" * in_place).default: _in_halves(name, partial(_added, name, in_place), False)
        for name in spellings.ADDITIONS
        for in_place in (False, True)
    },
}
