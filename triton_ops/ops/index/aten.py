"""ATen's sums by index, as requests. PyTorch's paths follow its Indexing.cu and Embedding.cu."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from triton_ops._compat.overrides import INDEX_PUT
from triton_ops.dtypes import FLOAT_DTYPES, HALF_DTYPES
from triton_ops.ops.aten import Match, Path, Route, accepted, need, need_tensor
from triton_ops.ops.index import spellings
from triton_ops.ops.index.cure import CURES as CURES
from triton_ops.ops.index.cure import is_large_half_table
from triton_ops.ops.index.rows import IndexSum
from triton_ops.ops.index.writes import IndexAddInto
from triton_ops.registration.destinations import refuse_repeats
from triton_ops.tiling.grids import size_class

aten = torch.ops.aten

# An embedding's gradient of up to this many entries is not sorted.
_MOST_UNSORTED = 3072


@dataclass
class _Summed(Match):
    theirs: str  # the ATen op
    tensors: Sequence[Tensor]  # the table, the index and the rows

    timed_plan = -1

    def path(self) -> Path:
        """In x's dtype, PyTorch adds atomically, or sorts and leaves each run to one warp."""
        if self.tensors[0].dtype in HALF_DTYPES:
            return Path.INEXACT
        sorts = self.theirs == "index_put_" or torch.are_deterministic_algorithms_enabled()
        return Path.INDEXED if sorts else Path.UNSORTED

    def rival(self) -> str:
        """A bucket does not say how many rows the table has for each that is added."""
        table, _, rows = self.tensors
        return f"{self.theirs}{size_class(table.numel() // rows.numel())}"

    def inputs(self) -> Sequence[Tensor]:
        return self.tensors


class _Embedded(_Summed):
    def path(self) -> Path:
        """PyTorch zeroes the table, sorts, and passes every sum through float32 scratch."""
        return Path.PASSES if self.tensors[1].numel() > _MOST_UNSORTED else Path.UNSORTED

    def is_cured(self) -> bool:
        return is_large_half_table(self.tensors[0])


def _added(theirs: str, x: Tensor, *others: Any, **options: Any) -> Match:
    (named, rows, alpha), in_place = spellings.ADDITIONS[theirs.rstrip("_")](x, *others, **options), theirs[-1] == "_"
    if in_place:
        accepted(refuse_repeats, x)
    table = accepted(x.view, named.table_shape(x.shape)) if len(named.parts) > 1 else x
    index, axis = named.entries(x.shape, x.device), named.axis
    if in_place:
        request = IndexAddInto(axis, alpha, False).on(table, index, rows)
    else:
        request = IndexSum(axis, table.shape[axis], alpha, False).on(rows, index, table)
    arguments = {"axis": axis, "alpha": alpha, "in_place": in_place}
    return _Summed(request, "index_add", arguments, theirs, (table, index, rows))


def embedding_gradient(gradient: Tensor, index: Tensor, size: int, padding_idx: int, by_frequency: bool) -> Match:
    need_tensor(gradient, FLOAT_DTYPES)
    need(not by_frequency, "scale_grad_by_freq=")
    need(index.dtype in (torch.int32, torch.int64) and index.dim() > 0 and size > 0)
    need(gradient.shape[:-1] == index.shape)
    table = accepted(partial(torch.empty, size, gradient.shape[-1], dtype=gradient.dtype, device="meta"))
    kept, skip_negative = spellings.without_padding(index, padding_idx)
    request = IndexSum(0, size, 1, skip_negative).on(gradient, kept, None)
    return _Embedded(request, "index_select_grad", {}, "embedding", (table, index, gradient))


def _in_place_size(x: Tensor, dim: int, index: Tensor, source: Tensor) -> int:
    return source.nbytes + 2 * min(source.nbytes, x.nbytes)


def _size(x: Tensor, dim: int, index: Tensor, source: Tensor) -> int:
    return source.nbytes + 2 * x.nbytes


def _put_size(x: Tensor, indices: Any, values: Tensor, accumulate: bool = False, unsafe: bool = False) -> int:
    return _in_place_size(x, 0, x, values) if accumulate else 0


def _embedding_size(gradient: Tensor, index: Tensor, size: int, *options: Any) -> int:
    return gradient.nbytes + size * math.prod(gradient.shape[-1:]) * gradient.itemsize


def _is_half(x: Tensor, *others: Any) -> bool:
    return x.dtype in HALF_DTYPES


def _adds_halves(x: Tensor, indices: Any, values: Tensor, accumulate: bool = False, unsafe: bool = False) -> bool:
    return accumulate and x.dtype in HALF_DTYPES


def _both(name: str, spelling: str) -> dict[Any, Route]:
    return {
        getattr(aten, op).default: Route(name, size, partial(_added, op), inexact=_is_half, spellings=[spelling])
        for op, size in ((name, _size), (f"{name}_", _in_place_size))
    }


_put = partial(_added, "index_put_")
ROUTES = {
    **_both("index_add", "index_select"),
    **_both("scatter_add", "gather"),
    INDEX_PUT: Route("index_put", _put_size, _put, inexact=_adds_halves, spellings=["index"], cpu_indices=True),
    aten.embedding_dense_backward.default: Route("embedding", _embedding_size, embedding_gradient),
}
