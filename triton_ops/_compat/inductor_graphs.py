"""The graph of ATen ops that Inductor is given: when to change it, how, and what Inductor will make of each op."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from triton_ops._compat import inductor_ops
from triton_ops._compat.late_imports import around, when_imported
from triton_ops._compat.mutations import on_fake_values

aten = torch.ops.aten
CONVERSION = aten._to_copy.default
UNSET = (aten.empty, aten.empty_strided, aten.empty_permuted, aten.empty_like)
_JOINT_GRAPH = "torch._inductor.fx_passes.joint_graph"
_OWN_NOTES = ("val", "tensor_meta", "eager_input_vals", "unbacked_bindings")


def before_optimizing(rewrite: Callable[[fx.GraphModule], None], feature: str) -> None:
    """`rewrite` is the first to get each graph and subgraph, which has both passes and mutates only at its end."""

    def attach() -> None:
        from torch._inductor.fx_passes import joint_graph

        inductor_ops.teach_inductor()
        importlib.import_module("triton_ops._compat.inductor_faults")

        @around(joint_graph, "canonicalize_aten_ir_passes")
        def canonicalize(original: Any, module: fx.GraphModule) -> None:
            original(module)
            rewrite(module)

    when_imported(_JOINT_GRAPH, attach, feature)


def is_packaging() -> bool:
    """Whether this is AOTInductor."""
    from torch._inductor.virtualized import V

    return V.aot_compilation is True


def drop_idle_nodes(graph: fx.Graph) -> None:
    """Such as a clone that changes nothing. Inductor would do this next."""
    from torch._inductor.fx_passes.post_grad import remove_noop_ops

    remove_noop_ops(graph)


def is_view(op: Any) -> bool:
    return op is aten._unsafe_view.default or getattr(op, "is_view", False)


def mutates(op: Any) -> bool:
    return isinstance(op, torch._ops.OpOverload) and op._schema.is_mutable


def is_product(op: Any) -> bool:
    """A library's matrix product, convolution or attention."""
    from torch._inductor.lowering import lowerings
    from torch.utils.flop_counter import flop_registry

    if getattr(op, "namespace", None) != "aten":
        return False
    has_template = getattr(lowerings.get(op), "__module__", "").startswith("torch._inductor.kernel")
    return has_template or op.overloadpacket in flop_registry or "scaled_dot_product" in op.name()


def is_generated(op: Any) -> bool:
    """Whether Inductor writes the op's loops itself, so that it can fuse them."""
    from torch._inductor.lowering import fallbacks, lowerings

    if getattr(op, "namespace", None) not in ("aten", "prims") or is_product(op):
        return False
    # Random ops get their loops from a later pass.
    return (op in lowerings and op not in fallbacks) or op.overloadpacket in (aten.rand, aten.randn, aten.randint)


def may_stay_unstored(node: fx.Node) -> bool:
    """Whether a loop works out its values, so that they need have no memory."""
    op: Any = node.target
    is_loop = is_generated(op) or op in (inductor_ops.stored, inductor_ops.written)
    return node.op == "call_function" and is_loop and op.overloadpacket not in UNSET


def has_cpp_type(dtype: torch.dtype) -> bool:
    """PyTorch 2.11 has none for float8_e8m0fnu, and so no loop on a CPU can read one."""
    from torch._inductor.codegen.cpp_utils import DTYPE_TO_CPP

    return dtype in DTYPE_TO_CPP


def stores_its_inputs(op: Any) -> bool:
    from torch._inductor.lowering import needs_realized_inputs

    return op in needs_realized_inputs


def prefers_channels_last(graph: fx.Graph, trains: bool) -> bool:
    """For the graph's convolutions."""
    from torch._inductor.graph import GraphLowering

    module: Any = graph.owning_module
    return GraphLowering.decide_layout_opt(module, is_inference=not trains)


def is_backward(node: fx.Node) -> bool:
    is_tangent = node.op == "placeholder" and "tangents" in node.name
    return is_tangent or node.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward")


def forbid_recomputing(node: fx.Node) -> None:
    """Unless a checkpoint has asked for it."""
    from torch.utils.checkpoint import CheckpointPolicy

    node.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)


def leave_to_aten(node: fx.Node) -> None:
    """The compiled code calls PyTorch's own kernel."""
    node.meta["should_fallback"] = True


def decompositions() -> dict[Any, Callable[..., Any]]:
    """Those that Inductor's graphs have been through."""
    from torch._inductor.decomposition import select_decomp_table

    return dict(select_decomp_table())


def trace(function: Callable[..., Any], values: Sequence[Any], table: Mapping[Any, Any]) -> fx.GraphModule:
    """Without mutations, and with the decompositions in `table`."""
    from torch.fx.experimental.proxy_tensor import make_fx

    with (
        on_fake_values(next(x for x in values if isinstance(x, torch.Tensor))),
        torch.no_grad(),
        torch._C._DisableAutocast(),
    ):
        module = make_fx(function, table)(*values)
        if any(mutates(node.target) for node in module.graph.nodes):
            module = make_fx(torch.func.functionalize(function), table)(*values)
    module.graph.eliminate_dead_code()
    return module


def notes_for(new: fx.Node, old: fx.Node) -> dict[str, Any]:
    """For a node that does part of an old one's work. They say where it came from, and which pass it belongs to."""
    inherited = {key: value for key, value in old.meta.items() if key not in _OWN_NOTES}
    return inherited | {
        key: new.meta[key] for key in (*_OWN_NOTES, "original_aten", "should_fallback") if key in new.meta
    }
