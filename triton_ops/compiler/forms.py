"""A call's fused form: its `lower` as ATen nodes, with what it takes for Inductor to keep the op's promises.

Inductor holds half types in float32 between loads and stores, drops a copy that it thinks idle, and divides
approximately. So values enter and leave a form `stored`, and its divisions are exact.
"""

import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from triton_ops._compat import inductor_graphs as inductor
from triton_ops._compat.inductor_ops import stored, written
from triton_ops.compiler import exact, views
from triton_ops.compiler.choice import Call
from triton_ops.compiler.neighbours import Neighbourhood, is_view, packet_of
from triton_ops.dtypes import HALF_DTYPES, ORDERED_DTYPES, as_words
from triton_ops.registration import Fusion
from triton_ops.registration.graph_views import add_call, first_input, value_of

aten, prims = torch.ops.aten, torch.ops.prims


def _snapshot(x: Tensor, computed: bool) -> Tensor:
    if x.is_complex():
        return torch.view_as_complex(stored(torch.view_as_real(x), False))
    return stored(x, computed) if x.dtype in ORDERED_DTYPES else stored(as_words(x), False).view(x.dtype)


def _pass_through(node: fx.Node, op: Any, *arguments: Any) -> None:
    """The node's users get the op's result in its place."""
    users = list(node.users)
    with node.graph.inserting_after(node):
        new = add_call(node.graph, op, *arguments)
    for user in users:
        user.replace_input_with(node, new)


def _above(node: fx.Node, *also: Any) -> fx.Node:
    """Up through the views, and the ops in `also`, that nothing else reads."""
    while (is_view(node) or node.target in also) and len(first_input(node).users) == 1:
        if not isinstance(value_of(first_input(node)), Tensor) or first_input(node).op == "placeholder":
            break
        node = first_input(node)
    return node


def _store_result(result: fx.Node, computed: bool) -> None:
    """Before its last views, so that its loop has the shape that Inductor tiles best."""
    last = _above(result)
    if _above(last, aten.clone.default).target is not stored and value_of(last).dtype in ORDERED_DTYPES:
        _pass_through(last, stored, last, computed)


class Form(NamedTuple):
    """Traced, and not yet in the call's graph."""

    call: Call
    module: fx.GraphModule
    arguments: Any  # the call's, with each node replaced by its placeholder
    view_values: dict[fx.Node, Tensor]  # of the nodes that become views of its input
    saved: bool  # the backward pass must not work it out again, from an input that has changed by then

    def replace_call(self) -> None:
        old, graph = self.call.node, self.call.node.graph
        # Its inputs may be other nodes by now, where those were fused calls.
        copies = dict(zip(_nodes_in(self.arguments), _nodes_in((old.args, old.kwargs)), strict=True))
        with graph.inserting_before(old):
            for node in self.module.graph.nodes:
                if node.op == "call_function":
                    copies[node] = graph.node_copy(node, copies.__getitem__)
                    copies[node].meta = inductor.notes_for(node, old)
                    if self.saved and node.target is stored:
                        inductor.forbid_recomputing(copies[node])
        results = [copies[node] for node in _results(self.module)]
        for position, piece in _pieces(self.call).items():
            for each in piece:
                # The old value shares its storage with those of its views, which is how Inductor sees aliases.
                results[position].meta["val"] = self.view_values.get(each, value_of(each))
                each.replace_all_uses_with(results[position])
                if each is not old:
                    graph.erase_node(each)
        graph.erase_node(old)
        for node, value in self.view_values.items():
            node.meta["val"] = value


def _nodes_in(arguments: Any) -> list[fx.Node]:
    nodes: list[fx.Node] = []
    fx.map_arg(arguments, nodes.append)
    return nodes


def _results(module: fx.GraphModule) -> list[fx.Node]:
    return list(module.graph.output_node().args[0])  # type: ignore[arg-type]


def _pieces(call: Call) -> dict[int, list[fx.Node]]:
    """By position, the nodes that stand for each result."""
    if isinstance(value_of(call.node), Tensor):
        return {0: [call.node]}
    pieces: dict[Any, list[fx.Node]] = {}
    for user in call.node.users:
        if user.target is not operator.getitem:
            raise ValueError(f"{user} reads a whole list")
        pieces.setdefault(user.args[1], []).append(user)
    return pieces


def _leave_views(call: Call, module: fx.GraphModule, around: Neighbourhood) -> dict[fx.Node, Tensor]:
    results, changed = _results(module), dict[fx.Node, Tensor]()
    for position, (piece, *twins) in _pieces(call).items():
        view = results[position]
        while view.target is aten.clone.default:
            view = first_input(view)
        if not twins and is_view(view) and views.may_be_view(piece, around):
            if values := views.values_with(piece, value_of(view), around):
                results[position] = view
                changed |= values
    module.graph.output_node().args = (results,)
    module.graph.eliminate_dead_code()
    return changed


def _traced(call: Call, entering: dict[fx.Node, bool], backward: bool) -> fx.GraphModule:
    """`entering` has the inputs to be stored first, and says of each whether it is computed."""
    inputs, cls = call.node.all_input_nodes, type(call.primitive)

    def plain(*values: Any) -> list[Tensor]:
        given = {
            node: _snapshot(x, entering[node]) if node in entering else x
            for node, x in zip(inputs, values, strict=True)
        }
        arguments, named = fx.map_arg((call.node.args, call.node.kwargs), given.__getitem__)
        tensors, options = cls.signature.split(arguments)
        result = cls(*options, **named).lower(*tensors)
        results = [result] if isinstance(result, Tensor) else list(result)
        return [_snapshot(x, False) if x.is_complex() else x for x in results]

    module = inductor.trace(plain, value_of(inputs), exact.decompositions(call, backward))
    for node in module.graph.nodes:
        if node.op == "get_attr" or node.meta.get("unbacked_bindings"):
            raise ValueError(f"{cls.__name__}.lower holds a constant tensor, or reads a tensor's value")
        if packet_of(node) is prims.convert_element_type and value_of(node).dtype in HALF_DTYPES:
            _pass_through(node, stored, node, True)
        elif exact.needs_aten(node):
            inductor.leave_to_aten(node)
    return module


def form_of(call: Call, around: Neighbourhood) -> Form:
    """It leaves the call's graph as it is."""
    node, sources = call.node, call.sources
    computed = {each: True for each in sources if around.is_computed(each)}
    moves = call.fusion in (Fusion.MOVES, Fusion.CUTS)
    joins = moves and call.out is None and call.primitive.signature.takes_list and len(call.tensors) > 1
    cuts = call.fusion is Fusion.CUTS and views.may_serve(node, around)
    if joins:
        # Inductor may write each piece straight into the result, which a copy after that would undo.
        entering = {each: each in computed for each in sources if not inductor.is_product(each.target)}
    else:
        entering = {each: True for each in computed if cuts or (not moves and value_of(each).dtype in ORDERED_DTYPES)}
    module = _traced(call, entering, around.is_backward(node))
    view_values = _leave_views(call, module, around) if cuts else {}
    viewed = [position for position, pieces in _pieces(call).items() if pieces[0] in view_values]
    for position in () if joins else set(range(len(call.results))).difference(viewed):
        _store_result(_results(module)[position], not moves or bool(computed))
    saved = around.reads_what_changes(node) and not around.is_backward(node)
    placeholders = dict(zip(node.all_input_nodes, module.graph.find_nodes(op="placeholder"), strict=True))
    if call.out is not None and node in around.landed:
        (values,) = _results(module)
        _pass_through(values, written, placeholders[call.out], values)
    return Form(call, module, fx.map_arg((node.args, node.kwargs), placeholders.__getitem__), view_values, saved)


def take_sizes_from_inputs(graph: fx.Graph) -> None:
    """A tensor that is asked for its size seems to have a reader that cannot fuse, so more is saved for gradients."""
    inputs = {
        value_of(node).node.expr: node
        for node in graph.find_nodes(op="placeholder")
        if isinstance(node.meta.get("val"), torch.SymInt)
    }
    for node in graph.find_nodes(op="call_function", target=aten.sym_size.int):
        size = value_of(node)
        if isinstance(size, torch.SymInt) and size.node.expr in inputs:
            node.replace_all_uses_with(inputs[size.node.expr])
            graph.erase_node(node)


def flatten_searches(graph: fx.Graph) -> None:
    """Over several axes, Inductor's `argmax` counts in the order of its loops, which a fused copy no longer fixes."""
    for op in (aten.argmax.default, aten.argmin.default):
        for node in graph.find_nodes(op="call_function", target=op):
            x, axis = first_input(node), node.args[1] if len(node.args) > 1 else node.kwargs.get("dim")
            if axis is None and value_of(x).dim() > 1:
                # The axes of size 1 stay, for `keepdim`.
                shape = [1] * (value_of(x).dim() - 1) + [-1]
                with graph.inserting_before(node):
                    flat = add_call(graph, aten.reshape.default, x, shape)
                flat.meta = inductor.notes_for(flat, node)
                node.replace_input_with(x, flat)
