"""Which nodes of a traced graph are views of which, and how a write to a view reaches its base."""

import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from triton_ops._compat.mutations import on_fake_values
from triton_ops._compat.tensors import unsafe_view
from triton_ops.shapes import depends_on_data, is_certain

aten = torch.ops.aten

_RESHAPES = (aten.reshape.default, aten.view.default, unsafe_view)
# Views that keep every element. Tracing undoes each with another of them.
_RELABELLINGS = (
    *_RESHAPES,
    *(aten.alias.default, aten.permute.default, aten.view.dtype, aten.unsqueeze.default),
    *(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims),
)
# The others are undone by these.
SCATTERS: dict[Any, Any] = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
    aten.diagonal_scatter.default: aten.diagonal.default,
}
_SPLITS = (aten.split.Tensor, aten.split_with_sizes.default, aten.unbind.int, operator.getitem)
_WRITABLE_VIEWS = (*_RELABELLINGS, *SCATTERS.values(), *_SPLITS)
_QUERIES = (aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default, aten.sym_storage_offset.default)


def value_of(arguments: Any) -> Any:
    return fx.map_arg(arguments, lambda node: node.meta.get("val"))


def first_input(node: fx.Node) -> fx.Node:
    return node.all_input_nodes[0]


def add_call(graph: fx.Graph, op: Any, *arguments: Any) -> fx.Node:
    """With its value, where the graph is inserting."""
    node = graph.call_function(op, arguments)
    with on_fake_values(value_of(first_input(node))):
        node.meta["val"] = op(*value_of(arguments))
    return node


def is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return is_view(first_input(node))
    return node.target is unsafe_view or getattr(node.target, "is_view", False)


def views_down_to(node: fx.Node) -> list[fx.Node]:
    """The node, what it is a view of, and so on, without the base."""
    return [node, *views_down_to(first_input(node))] if is_view(node) else []


def base_of(node: fx.Node) -> fx.Node:
    return base_of(first_input(node)) if is_view(node) else node


def readers(node: fx.Node) -> Iterator[tuple[fx.Node, fx.Node]]:
    """Each node that uses the elements of this one, with the view through which it does."""
    for user in node.users:
        if is_view(user) and first_input(user) is node:
            yield from readers(user)
        elif user.target not in _QUERIES:
            yield user, node


def replayed(view: fx.Node) -> fx.Node:
    """The same view with no other user, for whose sake Inductor could copy it. A symbol can be defined only once."""
    if not is_view(view) or view.meta.get("unbacked_bindings"):
        return view
    parent = first_input(view)
    new_parent = replayed(parent)
    return view.graph.node_copy(view, lambda node: new_parent if node is parent else node)


def all_equal(one: Any, other: Any) -> bool:
    return len(one) == len(other) and all(is_certain(a == b) for a, b in zip(one, other, strict=True))


def lie_alike(one: Tensor, other: Tensor) -> bool:
    """Whether two views of one tensor are certainly the same."""
    if one.dtype != other.dtype or one.untyped_storage() is not other.untyped_storage():
        return False
    axes = zip(one.shape, one.stride(), other.stride(), strict=False)
    same_strides = all(is_certain(size == 1) or is_certain(a == b) for size, a, b in axes)
    return same_strides and all_equal([one.storage_offset(), *one.shape], [other.storage_offset(), *other.shape])


def relabelled(view: fx.Node, base: fx.Node, stand_in: Tensor) -> Tensor | None:
    """The view of `base`, taken of another tensor. None if it leaves out elements."""
    if view is base:
        return stand_in
    if view.target not in _RELABELLINGS or (parent := relabelled(first_input(view), base, stand_in)) is None:
        return None
    with on_fake_values(parent):
        return view.target(parent, *value_of(view.args[1:]), **view.kwargs)  # type: ignore[operator]


def _only_splits_axes(reshape: fx.Node) -> bool:
    before, after = value_of(first_input(reshape)).shape, value_of(reshape).shape
    ends = [math.prod(after[:axis]) for axis in range(len(after) + 1)]
    return all(any(is_certain(math.prod(before[:axis]) == end) for end in ends) for axis in range(len(before)))


def has_strides(view: fx.Node) -> bool:
    """Whether Inductor is sure to pass this view to a kernel of ours, and not a copy. It lays out all but inputs."""
    is_input = base_of(view).op != "call_function"
    return all(
        _only_splits_axes(step) or (is_input and value_of(first_input(step)).is_contiguous())
        for step in views_down_to(view)
        if step.target in _RESHAPES
    )


def _can_be_written(view: fx.Node) -> bool:
    for step in views_down_to(view):
        if step.target not in _WRITABLE_VIEWS or (step.target in _RESHAPES and depends_on_data(value_of(step))):
            return False
        if step.target is aten.view.dtype and value_of(step).itemsize != value_of(first_input(step)).itemsize:
            return False
    base = value_of(base_of(view))
    repeats = any(
        is_certain(stride == 0) and not is_certain(size == 1)
        for size, stride in zip(base.shape, base.stride(), strict=True)
    )
    return not repeats and value_of(view).untyped_storage() is base.untyped_storage()


def _same_steps(one: fx.Node, other: fx.Node) -> bool:
    if one is other:
        return True
    same_step = is_view(one) and (one.target, one.args[1:], one.kwargs) == (other.target, other.args[1:], other.kwargs)
    return same_step and _same_steps(first_input(one), first_input(other))


def _part_replaced(scatter: fx.Node, written: fx.Node) -> Tensor:
    """The graph's own view if it has one: at a position that depends on data, each new view has a new offset."""
    whole, take = first_input(scatter), SCATTERS[scatter.target]
    for step in views_down_to(written):
        if step.target is take and step.args[1:] == scatter.args[2:] and _same_steps(first_input(step), whole):
            return value_of(step)
    with on_fake_values(value_of(whole)):
        return take(value_of(whole), *value_of(scatter.args[2:]), **scatter.kwargs)


class WriteBack(NamedTuple):
    """`nodes` go from a write to the new version of `whole`, which is a view of all of the destination's base."""

    nodes: list[fx.Node]
    whole: fx.Node


def write_back(write: fx.Node, written: fx.Node) -> WriteBack | None:
    """How the new values of a view become a new base, or None if that is not plain to see."""
    base, nodes, found = base_of(written), [write], None
    if not _can_be_written(written):
        return None
    # Inductor drops this copy if the layouts are alike.
    if len(write.users) == 1 and (copy := next(iter(write.users))).target is aten.copy.default:
        if copy.args[1] is write and _same_steps(first_input(copy), written):
            nodes.append(copy)
    newest = nodes[-1]  # the new version of `written`
    while True:
        if newest is nodes[-1] and is_certain(value_of(written).numel() == value_of(base).numel()):
            found = WriteBack(list(nodes), written)
        if len(nodes[-1].users) != 1:
            return found
        (user,) = nodes[-1].users
        if user.target in SCATTERS and user.args[1] is nodes[-1] and base_of(first_input(user)) is base:
            part = relabelled(nodes[-1], newest, value_of(written))
            if part is None or not _can_be_written(first_input(user)):
                return found
            if not lie_alike(part, _part_replaced(user, written)):
                return found
            written, newest = first_input(user), user
        elif user.target not in _RELABELLINGS:
            return found
        nodes.append(user)
