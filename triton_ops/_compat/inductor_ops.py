"""Pointwise ops for fused calls, which Inductor may fuse and recompute but cannot simplify away."""

import weakref
from typing import Any

import torch
from torch import Tensor

from triton_ops._compat.late_imports import around
from triton_ops.dtypes import HALF_DTYPES

_library = torch.library.Library("phi_fused", "DEF")
graphs_with_fused_calls: weakref.WeakSet[Any] = weakref.WeakSet()
"""Inductor's own objects. Where a cure in `inductor_faults` can cost a pass over memory, only these get it."""


def _define(schema: str, function: Any) -> Any:
    _library.define(schema, tags=(torch.Tag.pointwise,))
    name, _, overload = schema.partition("(")[0].partition(".")
    op = getattr(getattr(torch.ops.phi_fused, name), overload or "default")
    _library.impl(op, function, "CompositeExplicitAutograd")
    return op


def _fresh(x: Tensor, computed: bool) -> Tensor:
    return x.clone()


stored = _define("stored(Tensor x, bool computed) -> Tensor", _fresh)
"""x as if it had been written to memory of its own, which Inductor does only if x's memory is about to change.

A half type is rounded. If x is `computed`, no multiplication in it joins an addition after it.
"""
written = _define(
    "written(Tensor out, Tensor x) -> Tensor", lambda out, x: x.clone(memory_format=torch.contiguous_format)
)
"""x, as the new values of `out`."""
_DIVIDE = _define("divide(Tensor numerator, Tensor denominator) -> Tensor", torch.div)
_BY_NUMBER = _define("divide.by_number(Tensor numerator, Scalar denominator) -> Tensor", torch.div)
_OF_NUMBER = _define("divide.of_number(Scalar numerator, Tensor denominator) -> Tensor", torch.div)


def divide(numerator: Any, denominator: Any) -> Tensor:
    """Correctly rounded, for numbers and for floats of one dtype. On a GPU, Inductor's own division is approximate."""
    if not isinstance(numerator, Tensor):
        return _OF_NUMBER(numerator, denominator)
    return (_DIVIDE if isinstance(denominator, Tensor) else _BY_NUMBER)(numerator, denominator)


def _lower_stored(x: Any, computed: bool) -> Any:
    from torch._inductor import lowering, ops_handler
    from torch._inductor.virtualized import V, ops

    dtype, device = x.get_dtype(), x.get_device().type
    graphs_with_fused_calls.add(V.graph)

    def as_stored(value: Any) -> Any:
        if isinstance(V.get_ops_handler(), ops_handler.OpCounterCSE):
            return value  # Inductor stores what takes many ops to work out, and these must not tip the balance
        if dtype in HALF_DTYPES:
            # Inductor holds these in float32, and on a CPU it drops a conversion there and back.
            return ops.to_dtype_bitcast(ops.to_dtype_bitcast(value, torch.int16, dtype), dtype, torch.int16)
        if computed and dtype in (torch.float32, torch.float64) and device != "cpu":
            return ops.where(ops.ne(value, value), ops.constant(float("nan"), dtype), value)
        if computed and not dtype.is_floating_point:
            # Inductor would take a value made from `arange` for an index, which never wraps.
            return ops.bitwise_or(value, value)
        return value

    return lowering.make_pointwise(as_stored)(x)


def _lower_divide(numerator: Any, denominator: Any) -> Any:
    from torch._inductor import lowering, ops_handler
    from torch._inductor.virtualized import ops

    model: Any = numerator if isinstance(numerator, lowering.TensorBox) else denominator
    device = model.get_device().type

    def quotient(*values: Any) -> Any:
        if device == "cpu" or model.get_dtype() != torch.float32:
            return ops.truediv(*values)
        if hasattr(ops_handler.OpsHandler, "div_rn"):
            return ops.div_rn(*values)
        if device == "cuda" and not torch.version.hip:  # PyTorch 2.11
            return ops.inline_asm_elementwise(*values, asm="div.rn.f32 $0, $1, $2;", dtype=torch.float32)
        return ops.to_dtype(ops.truediv(*[ops.to_dtype(value, torch.float64) for value in values]), torch.float32)

    return lowering.make_pointwise(quotient)(numerator, denominator)


def teach_inductor() -> None:
    """And the partitioner, which would otherwise save their results for the backward pass."""
    from torch._functorch import partitioners
    from torch._inductor import lowering

    lowering.register_lowering(stored, type_promotion_kind=None)(_lower_stored)
    lowering.register_lowering([_DIVIDE, _BY_NUMBER, _OF_NUMBER], broadcast=True, type_promotion_kind=None)(
        _lower_divide
    )
    lowering.register_lowering(written, type_promotion_kind=None)(lambda out, x: lowering.clone(x))

    @around(partitioners, "get_default_op_list")
    def get_default_op_list(original: Any) -> Any:
        kinds = original()
        for ops in (kinds.fusible_ops, kinds.recomputable_ops):
            ops.update([stored.overloadpacket, _DIVIDE.overloadpacket])
        return kinds
