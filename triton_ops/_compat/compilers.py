"""Dynamo and Inductor. Importing either takes seconds, so each function imports what it needs."""

import functools
import operator
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from triton_ops._compat.late_imports import around, around_when_imported, when_imported

TRACED_TYPES = (FakeTensor, FunctionalTensor, torch.Tensor)
"""What stands for a plain tensor while a graph is traced. `torch.func` wraps the first two in the third."""

_OLDER_TABLE = "CURRENT_DECOMPOSITION_TABLE"  # PyTorch 2.11's
_DYNAMO = "torch._dynamo"
_HAS_EXPORTING_FLAG = hasattr(torch.compiler, "_is_exporting_flag")


def is_traced(x: torch.Tensor) -> bool:
    return type(x) in (FakeTensor, FunctionalTensor)


def is_exporting() -> bool:
    # To PyTorch 2.11's Dynamo, `is_exporting()` is always True.
    return torch.compiler._is_exporting_flag if _HAS_EXPORTING_FLAG else torch.compiler.is_exporting()


def specialize_floats(options: Iterable[Any]) -> None:
    """Have Dynamo write into its graph the value of each float that these options depend on.

    Tracing fixes such a value in any case. Unless the graph shows it, the disk caches serve one value's code for all.
    """
    for option in options:
        if isinstance(option, torch.SymFloat | torch.SymInt | torch.SymBool):
            from torch._dynamo.symbolic_convert import TensorifyState
            from torch.utils._sympy.symbol import SymT, symbol_is_type

            expression: Any = option.node._expr
            for symbol in expression.free_symbols:
                if symbol_is_type(symbol, SymT.FLOAT):
                    TensorifyState.specialize(symbol.name)
        elif type(option) is list:
            specialize_floats(option)


def allow_in_graph(function: Callable[..., Any], feature: str) -> Callable[[], bool]:
    """Have Dynamo put `function` in its graphs unread. The result tells whether it does, and Dynamo can trace that."""
    allowed = False

    def allow() -> None:
        nonlocal allowed
        torch.compiler.allow_in_graph(function)
        allowed = True

    when_imported(_DYNAMO, allow, feature)
    return lambda: allowed


def around_every_backend(module: ModuleType, name: str, hook: Callable[..., Any], feature: str) -> None:
    """Dynamo compiles each graph by `hook(graph, value, compile)`, and guards it on `value`, the module's attribute.

    Exports and precompiled packages are left alone: they must run where this package is absent.
    """

    def attach() -> None:
        from torch._dynamo.guards import GuardBuilder, install_guard
        from torch._dynamo.output_graph import OutputGraph
        from torch._dynamo.source import AttrSource

        equals = GuardBuilder.EQUALS_MATCH

        @around(OutputGraph, "call_user_compiler")
        def call_user_compiler(original: Any, output: Any, graph: Any, *arguments: Any, **named: Any) -> Any:
            compile_graph = functools.partial(original, output, graph, *arguments, **named)
            if getattr(output, "export", False) or getattr(output, "package", None) or is_exporting():
                return compile_graph()
            install_guard(AttrSource(output.root_tx.import_source(module.__name__), name).make_guard(equals))
            return hook(graph, getattr(module, name), compile_graph)

    when_imported(_DYNAMO, attach, feature)


def add_backend(name: str, location: str) -> None:
    """For a checkout, which has no entry point. `register_backend` would clash with that of an installed package."""

    def add() -> None:
        from importlib.metadata import EntryPoint

        from torch._dynamo.backends import registry

        registry._BACKENDS.setdefault(name, EntryPoint(name, location, "torch_dynamo_backends"))

    when_imported(_DYNAMO, add, f'torch.compile(backend="{name}")')


def inductor(mode: str | None, options: dict[str, Any] | None) -> Any:
    """The backend that `torch.compile` would use by default. It has a `reset`, and equals one with its settings."""
    return torch._TorchCompileInductorWrapper(mode, options, None)


def decompose_before_functionalization(op: Any, decomposition: Callable[..., Any]) -> None:
    """A tracer whose table has this entry applies it before it removes mutations, so both may mutate."""
    from torch._subclasses.functional_tensor import FunctionalTensorMode
    from torch.fx.experimental import proxy_tensor

    def rule(mode: Any, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        tracer = proxy_tensor.get_proxy_mode()
        table = getattr(tracer, "decomposition_table", None) or getattr(proxy_tensor, _OLDER_TABLE, {})
        if tracer is None or table.get(op) is not decomposition:
            return mode.__torch_dispatch__(function, types, arguments, named)
        with mode:
            return decomposition(*arguments, **named)

    torch.library.register_torch_dispatch(op, FunctionalTensorMode, rule)


@around_when_imported("torch", "_TorchCompileInductorWrapper.__call__", "the sign of a negative view in compiled code")
def _keep_negative_views_from_inductor(original: Any, backend: Any, graph: Any, inputs: Any, **named: Any) -> Any:
    """Its loops read and write an input's memory, and miss that a view such as `z.conj().imag` negates it."""
    if any(isinstance(x, torch.Tensor) and x.is_neg() for x in inputs):
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)
    return original(backend, graph, inputs, **named)


@around_when_imported("torch._functorch.partitioners", "find_symbol_binding_fx_nodes", "gradients of dynamic slices")
def _find_sizes_by_either_name(original: Any, graph: Any) -> Any:
    """Gives a compiled backward pass each symbolic size that the shapes of its saved tensors are made of.

    Once two sizes are found equal, PyTorch 2.14 writes shapes with one name and looks for the input under the other.
    Inductor recovers a size from a shape such as `n - 1`, but not from a slice's `min(n, 3)`.
    """
    found = original(graph)
    for node in list(found.values()):
        if (name := node.meta["val"].node.expr).is_Symbol and name not in found:
            # A node of its own, since the backward pass may ask for both names, and cannot take one node twice.
            with graph.inserting_after(max(node, *graph.find_nodes(op="placeholder"))):
                found[name] = graph.call_function(operator.add, (node, 0))
            found[name].meta["val"] = node.meta["val"]
    return found
