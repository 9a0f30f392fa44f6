"""How a primitive that writes is traced.

PyTorch's own way with a custom op that mutates loses offsets, positions and aliases. So each such primitive gets a
functional form, and its write is traced as ATen's `copy_` of that form's result, which any backend gets right.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, fx

from triton_ops._compat import mutations
from triton_ops._compat.dispatch import untraced
from triton_ops.dtypes import movable
from triton_ops.registration import in_place
from triton_ops.registration.destinations import ready_to_write, refuse_repeats
from triton_ops.registration.graph_views import add_call, base_of, first_input, value_of, views_down_to
from triton_ops.registration.library import define, library
from triton_ops.registration.primitive import Fusion, Primitive, execute, run_ready


class Functional(Primitive):
    """A write on fresh, row-major copies of its destinations, which it returns. Only traced graphs hold one."""

    writer: ClassVar[type[Primitive]]

    def __init__(self, *options: Any) -> None:
        self.write = self.writer(*options)

    @property
    def options(self) -> tuple[Any, ...]:
        return self.write.options

    def allocate(self, *tensors: Any) -> Any:
        fresh = [tensors[position].new_empty(tensors[position].shape) for position in self.writer.signature.written]
        return fresh[0] if len(fresh) == 1 else tuple(fresh)

    def lower(self, *tensors: Any) -> Any:
        return self.apply(lambda write, tensors: write.lower(*tensors), tensors)

    def fusion(self, *tensors: Any) -> Fusion:
        return self.write.fusion(*tensors)

    def apply(self, run: Callable[[Primitive, Sequence[Any]], None], tensors: Sequence[Any]) -> Any:
        result, operands = self.allocate(*tensors), list(tensors)
        for position, fresh in zip(self.writer.signature.written, _each(result), strict=True):
            if not self.writer.overwrites:
                movable(fresh).copy_(movable(tensors[position]))
            operands[position] = fresh
        run(self.write, operands)
        return result


def _each(result: Any) -> Sequence[Tensor]:
    return [result] if isinstance(result, Tensor) else result


def _add_op(schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    op, signature = define(schema, torch.Tag.flexible_layout)

    def unpacking(method: Callable[..., Any]) -> Callable[..., Any]:
        return untraced(lambda *arguments: method(*signature.split(arguments)))

    library.impl(op, unpacking(kernel), "CompositeExplicitAutograd")
    library.impl(op, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(op, unpacking(fake), lib=library)
    return op, signature


def register_traced_forms(writer: type[Primitive], schema: str) -> None:
    """Two more ops: NAME_functional, and NAME_in_place, which Inductor is given for it wherever that is safe."""
    name, _, parameters = schema.partition(" -> ")[0].partition("(")
    written = writer.signature.written
    functional: Any = type(f"{writer.__name__}Functional", (Functional,), {"writer": writer})

    def write_fresh(tensors: Sequence[Any], options: Sequence[Any]) -> Any:
        with torch.no_grad():
            return functional(*options).apply(execute, tensors)

    def write_in_place(tensors: Sequence[Any], options: Sequence[Any]) -> None:
        # The compiler may have dropped the clone that kept a source apart, so no overlap is refused.
        with torch.no_grad():
            run_ready(writer(*options), ready_to_write(written, tensors, None))

    def trace(*arguments: Any) -> None:
        tensors, _ = writer.signature.split(arguments)
        for position, value in zip(written, _each(functional.op(*arguments)), strict=True):
            refuse_repeats(tensors[position])
            tensors[position].copy_(value)
            torch.autograd.graph.increment_version(tensors[position])

    read_only = re.sub(r"\(\w+!\)", "", parameters)
    functional.op, functional.signature = _add_op(
        f"{name}_functional({read_only} -> ({', '.join(['Tensor'] * len(written))})",
        write_fresh,
        lambda tensors, options: functional(*options).allocate(*tensors),
    )
    writer.functional = functional
    mutations.functionalize_as(writer.op, trace)
    if len(written) == 1:
        op, _ = _add_op(f"{name}_in_place({parameters} -> ()", write_in_place, lambda tensors, options: None)
        in_place.FORMS[functional.op] = in_place.Form(op, written[0])


def _as_view_of_input(output: fx.Node, updated: dict[fx.Node, fx.Node]) -> fx.Node:
    """Tracing takes a returned view from the input's last version, which has neither its strides nor its offset."""
    steps = views_down_to(output)
    versions = [*steps, first_input(steps[-1]) if steps else output]
    depth = next((depth for depth, node in enumerate(versions) if node in updated), None)
    if depth is None:
        return output
    view = updated[versions[depth]]
    whole = value_of(view)
    for step in reversed(steps[:depth]):
        parent, view = view, output.graph.node_copy(step)
        view.replace_input_with(first_input(step), parent)
        with mutations.on_fake_values(whole, keep_symbols=True):
            view.meta["val"] = view.target(*value_of(view.args), **value_of(view.kwargs))  # type: ignore[operator]
        view.meta.pop("tensor_meta", None)
        mutations.define_new_symbols(view, whole)
    return view


def _with_old_values(saved: fx.Node) -> fx.Node:
    """A backward pass may work a value out again from an input, though the forward pass has overwritten that since."""
    if not mutations.is_overwritten(base_of(saved)) or not isinstance(value_of(saved), Tensor):
        return saved
    # As early as can be, so that the write can still be made in place.
    with saved.graph.inserting_after(max(saved, *saved.graph.find_nodes(op="placeholder"))):
        return add_call(saved.graph, torch.ops.aten.clone.default, saved)


mutations.replace_saved_tensors(_with_old_values, "gradients from the old values of what compiled code overwrites")
mutations.replace_returned_aliases(_as_view_of_input, "the layout of a view that compiled code writes and returns")
