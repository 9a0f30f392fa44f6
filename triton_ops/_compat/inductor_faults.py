"""Faults of Inductor's that an eager call of ours never meets, and that a compiled one must not meet either."""

import functools
import weakref
from typing import Any

graphs_with_fused_calls: weakref.WeakSet[Any] = weakref.WeakSet()
"""Inductor's own objects. Where a cure can cost a pass over memory, only these get it."""


def _keep_the_tails_of_loops() -> None:
    """On a CPU, Inductor cuts a loop that reads at `i // n` into runs of n, and drops a last one that is shorter."""
    from torch._inductor import ir
    from torch._inductor.codegen.cpp import CppScheduling
    from torch._inductor.virtualized import V
    from torch.utils._sympy.functions import FloorDiv

    original = CppScheduling.try_loop_split

    def has_tail(buffer: Any) -> bool:
        _, body, _ = buffer.get_default_sizes_body()
        divisions = [each.args for index in body.indexing_exprs.values() for each in index.find(FloorDiv)]
        divides = V.graph.sizevars.statically_known_multiple_of
        return any(i in body.var_ranges and not divides(body.var_ranges[i], n) for i, n in divisions)

    @functools.wraps(original)
    def try_loop_split(scheduling: Any, nodes: Any) -> Any:
        is_ragged = any(isinstance(node.node, ir.ComputedBuffer) and has_tail(node.node) for node in nodes)
        return nodes if is_ragged else original(scheduling, nodes)

    CppScheduling.try_loop_split = try_loop_split  # type: ignore[method-assign, assignment]


def _store_what_a_write_reads_first() -> None:
    """Inductor works out values that read their destination before it writes them, unless they come through a view."""
    from torch._inductor import ir, lowering
    from torch._inductor.virtualized import V

    original = lowering.mutate_to

    @functools.wraps(original)
    def mutate_to(changed: Any, values: Any, *others: Any, **named: Any) -> Any:
        if V.graph in graphs_with_fused_calls and isinstance(values, ir.TensorBox):
            if not set(values.get_read_names()).isdisjoint(changed.get_read_names()):
                values.realize()
        return original(changed, values, *others, **named)

    lowering.mutate_to = mutate_to  # type: ignore[assignment]


def _store_old_values_before_our_writes() -> None:
    """Inductor works out what is still to be read of a buffer only after the call of a custom op that overwrites it."""
    from torch._inductor import ir
    from torch._inductor.virtualized import V
    from torch.utils._pytree import tree_leaves

    original = vars(ir.FallbackKernel)["create"].__func__

    @functools.wraps(original)
    def create(kind: type, op: Any, /, *arguments: Any, **named: Any) -> Any:
        if getattr(op, "namespace", None) == "phi_triton":
            written = [given for given, formal in zip(arguments, op._schema.arguments, strict=False) if formal.is_write]
            for box in filter(None, tree_leaves(written)):
                box.realize()
                for name in box.get_read_names():
                    V.graph.mark_buffer_mutated(name)
        return original(kind, op, *arguments, **named)

    ir.FallbackKernel.create = classmethod(create)  # type: ignore[method-assign, assignment]


def _keep_reads_ahead_of_a_second_write() -> None:
    """One loop may read and write a buffer only in step. Inductor checks that only until it has been written."""
    from torch._inductor.dependencies import MemoryDep, WeakDep
    from torch._inductor.scheduler import Scheduler
    from torch._inductor.virtualized import V

    original = Scheduler.fusable_weak_dep

    @functools.wraps(original)
    def fusable_weak_dep(scheduler: Any, order: Any, reader: Any, writer: Any) -> bool:
        if not original(scheduler, order, reader, writer):
            return False
        buffers = scheduler.mutation_real_name
        (write,) = (each for each in writer.read_writes.writes if each.name == order.mutating_buf)
        return V.graph not in graphs_with_fused_calls or all(
            isinstance(read, MemoryDep) and (read.index, read.size) == (write.index, write.size)
            for read in reader.read_writes.reads
            if buffers.get(read.name) == buffers[write.name] and not isinstance(read, WeakDep)
        )

    Scheduler.fusable_weak_dep = fusable_weak_dep  # type: ignore[method-assign, assignment]


def _broadcast_every_size_of_one() -> None:
    """Inductor broadcasts an axis only if its size is written 1. A slice's may be `min(n, 1)`, and is read past."""
    import sympy
    from torch._inductor import ir
    from torch._inductor.virtualized import V

    original = ir.ExpandView.make_reindexer

    @functools.wraps(original)
    def make_reindexer(view: Any) -> Any:
        reindex, ones = original(view), list(map(V.graph.sizevars.is_size_one_or_false, view.data.get_size()))
        return lambda index: [sympy.S.Zero if is_one else at for at, is_one in zip(reindex(index), ones, strict=True)]

    ir.ExpandView.make_reindexer = make_reindexer  # type: ignore[method-assign, assignment]


def mend() -> None:
    _broadcast_every_size_of_one()
    _keep_the_tails_of_loops()
    _store_what_a_write_reads_first()
    _store_old_values_before_our_writes()
    _keep_reads_ahead_of_a_second_write()
