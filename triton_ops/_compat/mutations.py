"""Where tracing takes mutations out of a graph, and where Inductor puts them back."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode

from triton_ops._compat.late_imports import around_when_imported

_OVERWRITTEN = "phi_triton_overwritten"


class _Sightings(threading.local):
    count = 0


sightings = _Sightings()
"""Rises when an op of ours is traced. One that gives a view leaves no node of its own in the graph."""


def functionalize_as(op: Any, stand_in: Callable[..., None]) -> None:
    """Tracing calls `stand_in` in the op's place.

    A kernel at the Functionalize key would do that too, but saved programs that wrap the op could then not run.
    """

    def rule(mode: Any, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        if not all(issubclass(kind, FunctionalTensor) or kind is Tensor for kind in types):
            return mode.__torch_dispatch__(function, types, arguments, named)
        sightings.count += 1
        with mode:
            return stand_in(*arguments, **named)

    torch.library.register_torch_dispatch(op, FunctionalTensorMode, rule)


def _updated_inputs(graph: fx.Graph) -> dict[fx.Node, fx.Node]:
    """By their last versions, which the graph either copies back or returns."""
    inputs = {node.meta.get("desc"): node for node in graph.find_nodes(op="placeholder")}
    output: Any = graph.output_node()
    returned = zip(output.args[0], output.meta["desc"], strict=False)
    updated = {new: inputs.get(role.mutated_input) for new, role in returned if hasattr(role, "mutated_input")}
    for copy in graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        updated[copy.args[1]] = copy.args[0]
    return {new: old for new, old in updated.items() if old is not None}


def _aliases_an_input(role: Any, summary: Any) -> bool:
    is_users = type(role).__name__ == "PlainAOTOutput" and role.idx < len(summary.output_info)
    return is_users and summary.output_info[role.idx].output_type.name in ("alias_of_input", "is_input")


def replace_returned_aliases(replace: Callable[[fx.Node, dict[fx.Node, fx.Node]], fx.Node], feature: str) -> None:
    """In a graph that is traced through our ops, `replace(output, inputs by their last versions)` is returned.

    That is for each output that aliases an input. AOTAutograd reads only its layout, and views the caller's tensor so.
    """

    @around_when_imported("torch._functorch.aot_autograd", "aot_stage1_graph_capture", feature)
    def capture(original: Any, state: Any, *arguments: Any, **named: Any) -> Any:
        before = sightings.count
        captured = original(state, *arguments, **named)
        module = captured.graph_module
        if sightings.count == before or state.aot_config.is_export:
            return captured
        output: Any = module.graph.output_node()
        if "desc" in output.meta and (updated := _updated_inputs(module.graph)):
            for old in updated.values():
                old.meta[_OVERWRITTEN] = True
            outputs = list(output.args[0])
            with module.graph.inserting_before(output):
                for position, role in enumerate(output.meta["desc"]):
                    if _aliases_an_input(role, state.fw_metadata):
                        outputs[position] = replace(outputs[position], updated)
            output.update_arg(0, type(output.args[0])(outputs))
            module.graph.eliminate_dead_code()
            module.recompile()
        return captured


def is_overwritten(node: fx.Node) -> bool:
    """Whether it is an input that its graph mutates. Only graphs that are traced through our ops say so."""
    return node.meta.get(_OVERWRITTEN, False)


def replace_saved_tensors(replace: Callable[[fx.Node], fx.Node], feature: str) -> None:
    """A forward graph saves `replace(node)` for its backward pass, in place of each node that it would."""

    @around_when_imported("torch._functorch.partitioners", "_extract_fwd_bwd_modules", feature)
    def extract(original: Any, *arguments: Any, num_fwd_outputs: int, **named: Any) -> Any:
        forward, backward = original(*arguments, num_fwd_outputs=num_fwd_outputs, **named)
        output: Any = forward.graph.output_node()
        returned, saved = output.args[0][:num_fwd_outputs], output.args[0][num_fwd_outputs:]
        if changed := {node: new for node in saved if (new := replace(node)) is not node}:
            output.update_arg(0, (*returned, *[changed.get(node, node) for node in saved]))
            values = {node.name: new.meta["val"] for node, new in changed.items()}
            for received in backward.graph.find_nodes(op="placeholder"):
                if received.name in values:
                    received.meta = received.meta | {"val": values[received.name]}
            forward.recompile()
        return forward, backward


def before_reinplacing(rewrite: Callable[[fx.Graph, Callable[[], object]], None], feature: str) -> None:
    """`rewrite(graph, refresh)` gets each graph once no pass will reorder it. `refresh` updates the nodes' values."""

    @around_when_imported("torch._inductor.fx_passes.post_grad", "reinplace_inplaceable_ops", feature)
    def reinplace(original: Any, updater: Any, graph: fx.Graph) -> None:
        rewrite(graph, updater.incremental_update)
        original(updater, graph)


@contextlib.contextmanager
def on_fake_values(x: Any, keep_symbols: bool = False) -> Iterator[None]:
    """A block for calling ops on the values of a graph's nodes, of which x is one."""
    from torch._dispatch.python import enable_python_dispatcher

    sizes = None if keep_symbols else x.fake_mode.shape_env
    with x.fake_mode, enable_python_dispatcher():
        with sizes.ignore_fresh_unbacked_symbols() if sizes else contextlib.nullcontext():
            yield


def define_new_symbols(node: fx.Node, like: Any) -> None:
    """A view at a position that depends on data has a new symbol for its offset. `like` is any value of the graph."""
    from torch.fx.experimental.symbolic_shapes import compute_unbacked_bindings

    node.meta.pop("unbacked_bindings", None)
    if bindings := compute_unbacked_bindings(like.fake_mode.shape_env, node.meta["val"]):
        node.meta["unbacked_bindings"] = bindings


def may_be_done_in_place(node: fx.Node) -> list[fx.Node]:
    """The arguments whose memory Inductor may reuse for the node's result."""
    from torch._inductor.fx_passes import reinplace

    if isinstance(node.target, torch._ops.HigherOrderOperator) or node.target in reinplace.inplaceable_foreach_ops:
        return node.all_input_nodes
    reuses = node.target in reinplace.inplaceable_ops or node.target in reinplace._SCATTER_OP_TO_VIEW
    return node.all_input_nodes[:1] if reuses else []
