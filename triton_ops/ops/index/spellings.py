"""PyTorch's ways of naming rows, as one index along one axis. Sizes may be symbolic."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from triton_ops.dtypes import FLOAT_DTYPES
from triton_ops.ops.arguments import MAX_RANK
from triton_ops.ops.aten import accepted, axis_of, need, need_tensor
from triton_ops.shapes import is_known

_NOT_ROWS = "an index that does not name whole rows"


class Named(NamedTuple):
    """Each part of the index goes along one of a table's axes, which are neighbours from `axis` on."""

    axis: int
    parts: Sequence[Tensor]
    wraps: bool = False  # a negative entry counts from the end

    def taken_shape(self, shape: Sequence[int]) -> list[int]:
        middle = accepted(torch.broadcast_shapes, *[part.shape for part in self.parts])
        return [*shape[: self.axis], *middle, *shape[self.axis + len(self.parts) :]]

    def table_shape(self, shape: Sequence[int]) -> list[int]:
        """With the parts' axes as one."""
        end = self.axis + len(self.parts)
        return [*shape[: self.axis], math.prod(shape[self.axis : end]), *shape[end:]]

    def entries(self, shape: Sequence[int], device: torch.device) -> Tensor:
        """What is out of range stays so."""
        if not self.wraps:
            return self.parts[0]
        sizes, parts = shape[self.axis :], [part.to(device, torch.int64) for part in self.parts]
        index, *others = [torch.where(part < 0, part + size, part) for part, size in zip(parts, sizes, strict=False)]
        for before, (part, size) in enumerate(zip(others, sizes[1:], strict=False), 1):
            is_bad = (index < 0) | (index >= math.prod(sizes[:before])) | (part < 0) | (part >= size)
            index = (index * size + part).masked_fill(is_bad, -1)
        return index


def _checked(x: Tensor, named: Named) -> Named:
    need_tensor(x, FLOAT_DTYPES)
    need(all(part.dtype in (torch.int32, torch.int64) for part in named.parts), "a mask names no row twice")
    need(any(not is_known(part.numel() <= 1) for part in named.parts), "one entry or none")
    need(len(named.taken_shape(x.shape)) < MAX_RANK, "too many axes")
    return named


def along(x: Tensor, dim: int, index: Tensor) -> Named:
    """As in `index_select` and `index_add`."""
    need(x.dim() > 0 and index.dim() <= 1 and index.device == x.device)
    return _checked(x, Named(axis_of(dim, x.dim()), [index]))


def broadcast(x: Tensor, dim: int, index: Tensor) -> Named:
    """As in `gather` and `scatter_add`, where the index repeats along every other axis."""
    need(x.dim() == index.dim() > 0 and index.dtype == torch.int64)
    axis = axis_of(dim, x.dim())
    need_tensor(x, FLOAT_DTYPES)
    for other in set(range(x.dim())) - {axis}:
        need(index.shape[other] == x.shape[other], _NOT_ROWS)
        need(is_known(index.stride(other) == 0) or x.shape[other] == 1, _NOT_ROWS)
    return along(x, axis, index[tuple([slice(None) if each == axis else 0 for each in range(x.dim())])])


def subscripted(x: Tensor, indices: Sequence[Tensor | None]) -> Named:
    """As in `x[:, index]` and `x[rows, columns]`."""
    axes = [axis for axis, part in enumerate(indices) if part is not None]
    need(bool(axes) and len(indices) <= x.dim())
    need(axes[-1] - axes[0] + 1 == len(axes), _NOT_ROWS)
    return _checked(x, Named(axes[0], [part for part in indices if part is not None], wraps=True))


def _rows_for(x: Tensor, named: Named, rows: Tensor, alpha: Any = 1) -> tuple[Named, Tensor, Any]:
    """Only an assignment broadcasts what it adds."""
    shape = named.taken_shape(x.shape)
    need(rows.dtype == x.dtype and rows.device == x.device and not isinstance(alpha, bool | complex))
    need(not isinstance(alpha, int | float) or abs(alpha) <= torch.finfo(x.dtype).max)
    if named.wraps:
        return named, accepted(rows.expand, shape), alpha
    need(rows.dim() == len(shape) and all(is_known(a == b) for a, b in zip(rows.shape, shape, strict=True)))
    return named, rows, alpha


def _index_put(x: Tensor, indices: Any, values: Tensor, accumulate: bool = False, unsafe: bool = False) -> Any:
    need(accumulate, "an assignment that adds nothing")
    return _rows_for(x, subscripted(x, indices), values)


ADDITIONS: dict[str, Callable[..., tuple[Named, Tensor, Any]]] = {
    "index_add": lambda x, dim, index, source, alpha=1: _rows_for(x, along(x, dim, index), source, alpha),
    "scatter_add": lambda x, dim, index, source: _rows_for(x, broadcast(x, dim, index), source),
    "index_put": _index_put,
}
"""From the arguments of each ATen op, or of its form in place: the rows of x, what is added to them, and alpha."""


def without_padding(index: Tensor, padding_idx: int) -> tuple[Tensor, bool]:
    """An embedding's index, and its `skip_negative`."""
    return (index, False) if is_known(padding_idx < 0) else (index.masked_fill(index == padding_idx, -1), True)
