"""What this family's `lower` methods and vmap rules share. No shape here depends on a value.

An index that is out of range stays so, for PyTorch to refuse.
"""

from typing import Any

import torch
from torch import Tensor

from triton_ops.dtypes import movable
from triton_ops.ops.copy.moves import restored
from triton_ops.registration import Primitive
from triton_ops.shapes import is_known


def is_empty(x: Tensor) -> bool:
    return any(is_known(size == 0) for size in x.shape)


def widened(x: Tensor) -> Tensor:
    """In the dtype that its sums are kept in."""
    if x.is_floating_point() or x.is_complex():
        return x.to(torch.promote_types(x.dtype, torch.float32))
    return x.long()


def along(entries: Tensor, axis: int, rank: int) -> Tensor:
    """A view whose axes start at `axis`, to broadcast against a tensor of this rank."""
    return entries[(..., *[None] * (rank - axis - entries.dim()))]


def take(x: Tensor, index: Tensor, axis: int, skip_negative: bool) -> Tensor:
    words, size = movable(x), x.shape[axis]
    shape = [*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]]
    if any(is_known(each == 0) for each in shape) or (skip_negative and is_known(size == 0)):
        return restored(words.new_zeros(shape), x.dtype)
    # Compiled code would count a negative index from the end.
    rows = index.long().masked_fill(index < 0, 0 if skip_negative else size)
    taken = words.index_select(axis, rows.flatten()).reshape(shape)
    return restored(taken.masked_fill(along(index < 0, axis, len(shape)), 0) if skip_negative else taken, x.dtype)


def flattened(rows: Tensor, index: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    return rows.flatten(axis, axis + index.dim() - 1), index.flatten().long()


def added_up(rows: Tensor, index: Tensor, axis: int, size: int, skip_negative: bool) -> Tensor:
    """Unrounded. What is skipped goes to an extra row."""
    rows, index = flattened(widened(rows), index, axis)
    index = index.masked_fill(index >= size, size + 1).masked_fill(index < 0, size if skip_negative else size + 1)
    sums = rows.new_zeros([*rows.shape[:axis], size + 1, *rows.shape[axis + 1 :]])
    return sums.index_add(axis, index, rows).narrow(axis, 0, size)


def rounded(sums: Tensor, dtype: torch.dtype) -> Tensor:
    return sums.to(dtype, memory_format=torch.contiguous_format, copy=True)


def write_rows(x: Tensor, index: Tensor, rows: Tensor, axis: int, skip_negative: bool) -> None:
    """In place, and only where the index names. A skipped entry repeats one that is not, or rewrites row 0."""
    (rows, index), words = flattened(movable(rows), index, axis), movable(x)
    if is_empty(rows) or (skip_negative and is_known(x.shape[axis] == 0)):
        return
    if skip_negative:
        entries = torch.where(index < 0, index.argmax(), torch.arange(index.shape[0], device=index.device))
        index, rows = index[entries], rows.index_select(axis, entries)
        rows = torch.where(along(index < 0, axis, rows.dim()), words.narrow(axis, 0, 1), rows)
    words.index_copy_(axis, index.masked_fill(index < 0, 0 if skip_negative else x.shape[axis]), rows)


def add_rows(x: Tensor, index: Tensor, rows: Tensor, axis: int, alpha: float, skip_negative: bool) -> None:
    """In place, with memory for as many rows as the index has entries."""
    if is_empty(rows):
        return
    rows, index = flattened(rows, index, axis)
    keys, order = index.sort(stable=True)
    runs = (keys != keys.roll(1)).cumsum(0)
    sums = added_up(rows.index_select(axis, order), runs, axis, index.shape[0] + 1, False).index_select(axis, runs)
    sums = sums if isinstance(alpha, int) and alpha == 1 else sums * alpha
    write_rows(x, keys, (widened(take(x, keys, axis, skip_negative)) + sums).to(x.dtype), axis, skip_negative)


def for_each(x: Any, batch: int) -> Any:
    """A tensor that vmap shares among the batch, or one that has the batch already."""
    return x if x is None else x.expand(batch, *x.shape[1:])


def is_shared(*tensors: Tensor | None) -> bool:
    return all(x is None or is_known(x.shape[0] == 1) for x in tensors)


def into_one_table(index: Tensor, size: int) -> Tensor:
    """A batch of indices, for a batch of tables of this many rows that lie end to end."""
    batch, index = index.shape[0], index.long()
    shifted = index + along(torch.arange(batch, device=index.device) * size, 0, index.dim())
    return torch.where(index < 0, index, shifted).masked_fill(index >= size, batch * size)


def one_by_one(primitive: Primitive, batch: int, *tensors: Any) -> Any:
    """vmap as a loop, for a batch whose members each sort or search their own index."""
    tensors = tuple(for_each(x, batch) for x in tensors)
    results = [primitive(*[x if x is None else x[member] for x in tensors]) for member in range(batch)]
    model = (
        results[0] if batch else primitive.allocate(*[x if x is None else x.new_empty(x.shape[1:]) for x in tensors])
    )
    if model is None or isinstance(model, Tensor):
        return model if model is None else torch.stack(results or [model])[:batch]
    return tuple(torch.stack(each)[:batch] for each in zip(*results or [model], strict=True))
