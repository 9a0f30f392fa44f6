"""Where Inductor's own way with an ATen op would break a promise of ours, and what a fused form has in its place."""

import functools
import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, fx

from triton_ops._compat import inductor_graphs as inductor
from triton_ops._compat.inductor_ops import divide
from triton_ops.compiler.choice import Call, has_code_for
from triton_ops.dtypes import ORDERED_DTYPES
from triton_ops.registration import Fusion
from triton_ops.registration.graph_views import value_of

aten = torch.ops.aten
_MANTISSA_WIDTH = 23


def _divided(numerator: Any, denominator: Any) -> Any:
    dtype = torch.result_type(numerator, denominator)
    if dtype not in (torch.float32, torch.float64):
        return NotImplemented
    return divide(*[x.to(dtype) if isinstance(x, Tensor) else x for x in (numerator, denominator)])


def _mean(x: Tensor, axes: Sequence[int], keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    return x.sum(list(axes), keepdim, dtype=dtype) / math.prod([x.shape[axis] for axis in axes or range(x.dim())])


def _sliced(x: Tensor, lengths: Sequence[int], axis: int = 0) -> list[Tensor]:
    return [x.narrow(axis, end - length, length) for length, end in zip(lengths, accumulate(lengths), strict=True)]


def _added_by_index(x: Tensor, axis: int, index: Tensor, rows: Tensor, *, alpha: float = 1) -> Tensor:
    """As the op in which ATen adds in a fixed order on this device."""
    axis, rows = axis % x.dim(), rows if alpha == 1 else rows * alpha
    if x.is_cpu:
        return x.scatter_add(axis, index.view(-1, *[1] * (x.dim() - 1 - axis)).expand(rows.shape), rows)
    return aten.index_put.default(x, [*[None] * axis, index], rows, True)


def _power_of_two(exponents: Tensor) -> Tensor:
    """float8_e8m0fnu as float32, for which Inductor would call ATen. Its least value is subnormal there."""
    biased = exponents.view(torch.uint8).int()
    is_end = (biased == 0) | (biased == 255)
    return ((biased << _MANTISSA_WIDTH) | (is_end.int() << (_MANTISSA_WIDTH - 1))).view(torch.float32)


def _converted(usual: Callable[..., Any], vouched: bool, x: Tensor, **named: Any) -> Any:
    """A call that is `vouched` for converts only values on which Inductor and ATen agree."""
    dtype = named.get("dtype") or x.dtype
    if x.dtype == torch.float8_e8m0fnu and dtype != x.dtype:
        return _power_of_two(x).to(**named)
    if dtype != x.dtype:
        blank = x.new_empty(x.shape, dtype=dtype)
        saturates = not vouched and dtype not in (*ORDERED_DTYPES, torch.float8_e4m3fn)
        if saturates or not (has_code_for(x) and has_code_for(blank)):
            return aten.copy.default(blank, x)
    return usual(x, **named)


def _unless_complex(decomposition: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    """Inductor calls each op on complex tensors as it is, and those that it decomposes into exist only in Python."""
    flat = [x for each in arguments for x in (each if isinstance(each, list | tuple) else [each])]
    is_complex = any(isinstance(x, Tensor) and x.is_complex() for x in flat)
    return NotImplemented if is_complex else decomposition(*arguments, **named)


def decompositions(call: Call, backward: bool) -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Any] = inductor.decompositions() | {
        aten.div.Tensor: _divided,
        aten.reciprocal.default: lambda x: _divided(1.0, x),
        aten.mean.dim: _mean,
        aten.index_add.default: _added_by_index,
    }
    if backward:
        # Inductor stores a costly value that several slices read. It is tuned for gradients that are cut in that way.
        table[aten.split_with_sizes.default] = _sliced
    converted = functools.partial(_converted, table[inductor.CONVERSION], call.fusion is not Fusion.KEPT)
    if any(x is not None and x.is_complex() for x in (*call.tensors, *call.results)):
        table = {op: functools.partial(_unless_complex, each) for op, each in table.items()}
    return table | {inductor.CONVERSION: converted}


def needs_aten(node: fx.Node) -> bool:
    if node.target is aten.copy.default:
        blank, x = value_of(node.args[:2])
        return blank.dtype != x.dtype and not {blank.dtype, x.dtype}.issubset(ORDERED_DTYPES)
    if node.target is aten.constant_pad_nd.default:
        return repr(node.args[2:]) == "(-0.0,)"  # Triton takes it for 0.0
    # Inductor would add with atomics.
    return node.target is aten.scatter_add.default or (
        node.target is aten.index_put.default and node.args[3:] == (True,)
    )
