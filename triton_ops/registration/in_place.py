"""Puts traced writes back in place, just before Inductor generates code.

Left as it was traced, a write would take two passes, and often a copy of the whole buffer.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import fx

from triton_ops._compat import inductor_graphs, mutations
from triton_ops.registration import graph_views as views
from triton_ops.registration.graph_views import WriteBack, add_call, base_of, first_input, readers, value_of

aten = torch.ops.aten


class Form(NamedTuple):
    op: Any
    position: int  # of the destination among the arguments


FORMS: dict[Any, Form] = {}
"""For each functional op, the one that takes the same arguments and writes in place."""


def _is_input(node: fx.Node) -> bool:
    return node.op != "call_function"


def _may_be_input(node: fx.Node) -> bool:
    base = base_of(node)
    reused = [first_input(base)] if base.target is operator.getitem else mutations.may_be_done_in_place(base)
    return _is_input(base) or any(map(_may_be_input, reused))


def _updates(reader: fx.Node, view: fx.Node) -> bool:
    """A graph ends with a `copy_` onto each input that it mutates."""
    return reader.target is aten.copy_.default and reader.args[0] is view and reader.args[1] is not view


def _old_values_are_needed(base: fx.Node, last: fx.Node) -> bool:
    uses = list(readers(base))
    if not _is_input(base):
        return any(reader > last for reader, _ in uses)
    # What is returned of an updated input shows its last values in any case.
    later = [(reader, view) for reader, view in uses if reader > last and reader.op != "output"]
    return not later or not all(_updates(*use) for use in later)


def _copies_onto_itself(reader: fx.Node, view: fx.Node, back: WriteBack) -> bool:
    base = base_of(back.whole)
    if reader.target is not aten.copy_.default or reader.args[0] is not base:
        return False
    source = views.relabelled(view, back.nodes[-1], value_of(back.whole))
    return source is not None and views.lie_alike(source, value_of(base))


def _outlives_the_graph(back: WriteBack) -> bool:
    """Whether the new values are returned, saved for the backward pass or copied while inputs are being updated."""
    return any(
        reader.op == "output" or (reader.target is aten.copy_.default and not _copies_onto_itself(reader, view, back))
        for reader, view in readers(back.nodes[-1])
    )


def _renew(node: fx.Node) -> None:
    """PyTorch 2.11 can overlook that a node's arguments have changed, and keep its old value. It sees a new node."""
    with node.graph.inserting_before(node):
        node.replace_all_uses_with(node.graph.node_copy(node))
    node.graph.erase_node(node)


class _Rewriter:
    def __init__(self, graph: fx.Graph) -> None:
        self.graph = graph
        self.last_writes: dict[fx.Node, fx.Node] = {}  # by base

    def rewrite(self, write: fx.Node) -> None:
        out: Any = write.args[FORMS[write.target].position]
        back = views.write_back(write, out)
        if back is None:
            return
        last, base = back.nodes[-1], base_of(out)
        if _old_values_are_needed(base, last):
            return
        with self.graph.inserting_before(last):
            if not (_may_be_input(base) and _outlives_the_graph(back)):
                self._put_in_place(back, out)
            elif last.target in views.SCATTERS:
                # Inductor would do it in place, and hand out the caller's memory as if it were the graph's.
                last.update_arg(0, add_call(self.graph, aten.clone.default, back.whole))

    def _put_in_place(self, back: WriteBack, out: fx.Node) -> None:
        write, last, base = back.nodes[0], back.nodes[-1], base_of(out)
        # It moves to where the last node was, and must see there what it saw before.
        earlier = [self.last_writes.get(base_of(source)) for source in write.all_input_nodes]
        if views.has_strides(out) and not any(other is not None and other > write for other in earlier):
            op, position = FORMS[write.target]
            arguments = [*write.args[:position], views.replayed(out), *write.args[position + 1 :]]
        elif last is not write:
            op, arguments = aten.copy_.default, [views.replayed(out), write]
        else:
            return
        if op is aten.copy_.default and inductor_graphs.may_stay_unstored(base):
            return  # Inductor could write to a copy of it, and work it out again for its other readers
        self.last_writes[base] = add_call(self.graph, op, *arguments)
        for reader, view in list(readers(last)):
            if _copies_onto_itself(reader, view, back):
                reader.update_arg(1, base)
        for user in last.replace_all_uses_with(views.replayed(back.whole)):
            if views.is_view(user):
                _renew(user)
        for node in reversed(back.nodes):
            if not node.users:
                self.graph.erase_node(node)


def _rewrite(graph: fx.Graph, refresh: Callable[[], object]) -> None:
    rewriter = _Rewriter(graph)
    for write in [node for node in graph.nodes if node.op == "call_function" and node.target in FORMS]:
        rewriter.rewrite(write)
        refresh()


mutations.before_reinplacing(_rewrite, "writing in place under Inductor")
