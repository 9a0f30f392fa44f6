"""A decomposition table that turns an exported program with our ops into one of plain ATen."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from triton_ops._compat import compilers
from triton_ops.compiler.choice import returning_primitives
from triton_ops.dtypes import HALF_DTYPES
from triton_ops.registration import NAMESPACE, Primitive


def _rounded(x: Tensor) -> Tensor:
    """A half type's own values and gradient. Inductor holds it unrounded in float32, until something needs its bits."""
    wide, exact = x.float(), (x.view(torch.int16) | 0).view(x.dtype).float()
    # Bits have no gradient, so this zero carries it. A `detach` might be decomposed away.
    zero = wide.view(torch.int32).view(torch.float32) - wide
    return torch.where(wide.isfinite(), exact - zero, wide).to(x.dtype)


class _Rounding(TorchFunctionMode):
    """Makes each conversion to a half type one that no compiler can drop."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        result = function(*arguments, **(named or {}))
        narrows = function is Tensor.to and result.dtype in HALF_DTYPES and result.dtype != arguments[0].dtype
        return _rounded(result) if narrows else result


def _decompose(primitive: type[Primitive], *arguments: Any) -> Any:
    tensors, options = primitive.signature.split(arguments)
    with _Rounding():
        return primitive(*options).lower(*tensors)


@functools.cache
def _decomposition(primitive: type[Primitive]) -> Callable[..., Any]:
    decomposition = functools.partial(_decompose, primitive)
    compilers.decompose_before_functionalization(primitive.op, decomposition)
    return decomposition


def export_decompositions() -> dict[Any, Callable[..., Any]]:
    """A table for `ExportedProgram.run_decompositions`, after which the program runs without this package.

    It leaves PyTorch's own ops as they are. For core ATen, update `torch.export.default_decompositions()` with it.

    >>> program = torch.export.export(torch.nn.Flatten(), (torch.ones(2, 3),))
    >>> portable = program.run_decompositions(triton_ops.export_decompositions())
    """
    defaults = torch.export.default_decompositions()
    table = {op: decompose for op, decompose in defaults.items() if op.namespace == NAMESPACE}
    return table | {op: _decomposition(cls) for op, cls in returning_primitives().items()}  # type: ignore[arg-type]
