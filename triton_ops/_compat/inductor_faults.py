"""Importing this imports Inductor, and mends the faults in it that a compiled call of ours could meet."""

from typing import Any

import sympy
import torch
from torch._inductor import ir, lowering
from torch._inductor.codegen.cpp import CppScheduling
from torch._inductor.dependencies import MemoryDep, WeakDep
from torch._inductor.fx_passes import post_grad
from torch._inductor.graph import GraphLowering
from torch._inductor.scheduler import Scheduler, SchedulerNode
from torch._inductor.virtualized import V
from torch.utils._ordered_set import OrderedSet
from torch.utils._sympy.functions import FloorDiv

from triton_ops._compat.inductor_ops import graphs_with_fused_calls
from triton_ops._compat.late_imports import around
from triton_ops._compat.mutations import may_be_done_in_place

_VIEWS_BY_POSITION = (torch.ops.aten.slice.Tensor, torch.ops.aten.select.int)


def _under(node: Any) -> Any:
    """The buffer that it shows, or the loop if that has none yet."""
    return _under(node.data) if isinstance(node, ir.BaseView | ir.MutableBox) else node


def _has_tail(buffer: Any) -> bool:
    _, body, _ = buffer.get_default_sizes_body()
    divisions = [each.args for index in body.indexing_exprs.values() for each in index.find(FloorDiv)]
    divides = V.graph.sizevars.statically_known_multiple_of
    return any(i in body.var_ranges and not divides(body.var_ranges[i], n) for i, n in divisions)


@around(CppScheduling, "try_loop_split")
def _keep_the_tails_of_loops(original: Any, scheduling: Any, nodes: Any) -> Any:
    """On a CPU, Inductor cuts a loop that reads at `i // n` into runs of n, and drops a last one that is shorter."""
    is_ragged = any(isinstance(node.node, ir.ComputedBuffer) and _has_tail(node.node) for node in nodes)
    return nodes if is_ragged else original(scheduling, nodes)


@around(lowering, "mutate_to")
def _keep_old_values_for_their_readers(original: Any, changed: Any, values: Any, unsafe_alias: bool = False) -> Any:
    """Inductor works out values that read their destination before it writes them, unless they come through a view.

    And it overwrites a whole stored result by giving its name to the new values, which earlier views then read too.
    """
    if V.graph in graphs_with_fused_calls and isinstance(values, ir.TensorBox):
        if {getattr(_under(changed), "name", None), *changed.get_read_names()} & set(values.get_read_names()):
            values.realize()
    if getattr(V.graph.current_node, "target", None) is torch.ops.aten.copy_.default:
        if isinstance(changed.data, ir.StorageBox) and isinstance(_under(changed), ir.OperationBuffer):
            ir.MutationLayoutSHOULDREMOVE.realize_into(values, changed.data, unsafe_alias)
            return changed
    return original(changed, values, unsafe_alias)


@around(ir.FallbackKernel, "create")
def _write_in_order_and_in_place(original: Any, kind: type, op: Any, /, *arguments: Any, **named: Any) -> Any:
    """Inductor has two faults with a custom op that writes.

    It works out what is still to be read of the old values only after the call. And for a view whose strides it
    cannot see, as a diagonal's may be, it passes a copy.
    """
    if getattr(op, "namespace", None) != "phi_triton" or not op._schema.is_mutable:
        return original(kind, op, *arguments, **named)
    given, copies = list(arguments), []
    for position in (position for position, formal in enumerate(op._schema.arguments) if formal.is_write):
        view, memory = given[position], ir.ExternKernel.realize_input(given[position])
        if _under(memory) is _under(view):
            V.graph.mark_buffer_mutated(memory.get_name())
        else:
            given[position] = memory
            copies.append((view, memory))
    result = original(kind, op, *given, **named)
    for view, memory in copies:
        lowering.mutate_to(view, memory)
    return result


def _memory_of(node: Any) -> Any:
    """The node in whose memory it may end up, as a view or as the result of an op done in place."""
    while earlier := node.all_input_nodes if getattr(node.target, "is_view", False) else may_be_done_in_place(node):
        node = earlier[0]
    return node


@around(post_grad, "remove_noop_ops")
def _keep_returned_copies_of_updated_inputs(original: Any, graph: Any) -> None:
    """Inductor keeps a returned clone of an input, but not if either is written, and so returns the input's memory."""
    updates = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    if not updates:
        return original(graph)
    # While it decides, an input's new values pass for an input, and the memory of each result for a result.
    with graph.inserting_before():
        stand_ins = [graph.placeholder("updated") for _ in updates]
    for node, update in zip(stand_ins, updates, strict=True):
        node.meta["val"] = update.all_input_nodes[-1].meta.get("val")
    output = graph.output_node()
    output.args = ([each for node in output.all_input_nodes for each in (node, _memory_of(node))], *output.args)
    original(graph)
    output.args = output.args[1:]
    for node in stand_ins:
        graph.erase_node(node)


@around(GraphLowering, "call_function")
def _fix_strides_before_a_view_by_data(original: Any, graph: Any, op: Any, arguments: Any, named: Any) -> Any:
    """For a view at a position that a tensor holds, Inductor reads strides that it has yet to choose, or finds none."""
    if op in _VIEWS_BY_POSITION and graph.current_node.meta.get("unbacked_bindings"):
        x, memory = arguments[0], ir.ExternKernel.realize_input(arguments[0])
        if _under(memory) is _under(x):  # or else it is a copy, in which a write would be lost
            ir.as_storage_and_layout(memory, freeze=True)
            arguments = (x if isinstance(memory, ir.StorageBox) else ir.TensorBox(memory), *arguments[1:])
    return original(graph, op, arguments, named)


@around(SchedulerNode, "recompute_size_and_body")
def _keep_the_order_of_writes(original: Any, node: Any, *arguments: Any, **named: Any) -> None:
    """When PyTorch 2.11 reshapes a loop on a CPU, it forgets which reads must come before the loop's write."""
    orders = OrderedSet(each for each in node.read_writes.reads if not isinstance(each, MemoryDep))
    before = {each.name for each in node.read_writes.reads}
    original(node, *arguments, **named)
    if {each.name for each in node.read_writes.reads} != before:
        node.set_read_writes(node.read_writes.with_read(orders).rename(node.mutation_renames))


@around(Scheduler, "fusable_weak_dep")
def _keep_reads_ahead_of_a_second_write(original: Any, scheduler: Any, order: Any, reader: Any, writer: Any) -> bool:
    """One loop may read and write a buffer only in step. Inductor checks that only until it has been written."""
    if not original(scheduler, order, reader, writer):
        return False
    buffers = scheduler.mutation_real_name
    (write,) = (each for each in writer.read_writes.writes if each.name == order.mutating_buf)
    return V.graph not in graphs_with_fused_calls or all(
        isinstance(read, MemoryDep) and (read.index, read.size) == (write.index, write.size)
        for read in reader.read_writes.reads
        if buffers.get(read.name) == buffers[write.name] and not isinstance(read, WeakDep)
    )


@around(ir.ExpandView, "make_reindexer")
def _broadcast_every_size_of_one(original: Any, view: Any) -> Any:
    """Inductor broadcasts an axis only if its size is written 1. A slice's may be `min(n, 1)`, and is read past."""
    reindex, ones = original(view), list(map(V.graph.sizevars.is_size_one_or_false, view.data.get_size()))
    return lambda index: [sympy.S.Zero if is_one else at for at, is_one in zip(reindex(index), ones, strict=True)]
