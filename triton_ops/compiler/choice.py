"""Whether a call is fused or keeps its kernel, and why."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from triton_ops._compat import inductor_graphs as inductor
from triton_ops.compiler import views, writes
from triton_ops.compiler.neighbours import (
    PLAIN_PRODUCTS,
    Neighbourhood,
    has_tag,
    is_view,
    packet_of,
    readers,
    reads_by_address,
    tensor_inputs,
    writer,
)
from triton_ops.dtypes import ORDERED_DTYPES
from triton_ops.registration import PRIMITIVES, Fusion, Primitive
from triton_ops.registration.graph_views import value_of
from triton_ops.registration.primitive import KEEPS_KERNEL
from triton_ops.shapes import depends_on_data, is_certain, is_known

aten, prims = torch.ops.aten, torch.ops.prims
_SELECTING = (
    aten.amax,
    aten.amin,
    aten.max,
    aten.min,
    aten.median,
    aten.nanmedian,
    aten.scatter_reduce,
    aten.index_reduce,
)
_ARITHMETIC = (Fusion.COMPUTES, Fusion.REREADS, Fusion.SELECTS)
_FLOAT8_DTYPES = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu)
# Inductor gives a launch to each piece of a longer list, where our kernel takes 64 in one.
_MOST_LONE_PIECES = 8


class Choice(NamedTuple):
    fused: bool
    reason: str


ALONE = Choice(False, "it stands alone")
IF_VIEWS_SERVE = Choice(True, "views of its input serve its readers")


class Call(NamedTuple):
    """A node that calls a primitive, with its fake tensors."""

    node: fx.Node
    primitive: Primitive
    tensors: list[Any]
    fusion: Fusion
    out: fx.Node | None  # what it writes to

    @property
    def sources(self) -> list[fx.Node]:
        inputs = tensor_inputs(self.node)
        if self.out is not None and self.primitive.signature.split(self.node.args)[0].count(self.out) == 1:
            inputs.remove(self.out)
        return inputs

    @property
    def results(self) -> list[Tensor]:
        value = value_of(self.node)
        return [value] if isinstance(value, Tensor) else list(value)


def returning_primitives() -> dict[Any, type[Primitive]]:
    """By op, all that a traced graph can hold."""
    classes = [cls.functional if cls.signature.written else cls for cls in PRIMITIVES]
    return {cls.op: cls for cls in classes}


def has_calls(graph: fx.Graph) -> bool:
    return any(graph.find_nodes(op="call_function", target=op) for op in returning_primitives())


def calls_in(graph: fx.Graph) -> dict[fx.Node, Call]:
    classes, calls = returning_primitives(), {}
    for node in graph.nodes:
        if node.op == "call_function" and (cls := classes.get(node.target)):
            tensors, options = cls.signature.split(value_of(node.args))
            primitive = cls(*options, **value_of(node.kwargs))
            calls[node] = Call(node, primitive, list(tensors), primitive.fusion(*tensors), writes.destination(node))
    return calls


def has_code_for(x: Tensor) -> bool:
    if x.dtype not in _FLOAT8_DTYPES:
        return x.dtype in ORDERED_DTYPES
    if x.is_cpu:
        return inductor.has_cpp_type(x.dtype)
    # Before sm_90, Triton lacks e4m3fn or may round to it twice.
    return x.is_cuda and not torch.version.hip and torch.cuda.get_device_capability(x.device) >= (9, 0)


def _conversions(node: fx.Node) -> Iterator[fx.Node]:
    """The node, and its values in other shapes and dtypes."""
    yield node
    for user in node.users:
        if is_view(user) or packet_of(user) in (prims.convert_element_type, aten.clone):
            yield from _conversions(user)


def _records_gradient(call: Call, calls: dict[fx.Node, Call]) -> bool:
    users = (calls.get(user) for each in _conversions(call.node) for user in each.users)
    return any(user and user.fusion is Fusion.FINDS_SELECTED for user in users)


def _is_searched(call: Call) -> bool:
    """The gradient of PyTorch's own extrema looks for the result among the input, so both must read one stored copy."""
    users = [user for each in _conversions(call.node) for user in each.users]
    searches = any(user.target is aten.eq.Tensor and inductor.is_backward(user) for user in users)
    return searches and any(packet_of(user) in _SELECTING for user in users)


def obstacle(call: Call, calls: dict[fx.Node, Call]) -> str | None:
    """Why the call may not be fused, whatever that would save."""
    tensors = [x for x in (*call.tensors, *call.results) if x is not None]
    if call.fusion is Fusion.FINDS_SELECTED or (call.fusion is Fusion.SELECTS and _records_gradient(call, calls)):
        return "an extremum and its gradient must read the same stored values"
    if call.fusion is Fusion.KEPT:
        return "this form of the op is never fused"
    if call.node.meta.get("custom", {}).get(KEEPS_KERNEL):
        return "enable() or the phi_triton backend took it"
    if not all(map(has_code_for, tensors)):
        return "Inductor has no exact code for its dtype on this device"
    if depends_on_data([value_of(call.sources), call.results, call.primitive.options]):
        return "a size or a position depends on data"
    if all(is_known(x.numel() == 0) for x in value_of(call.sources)) or tensors[0].is_meta:
        return "it reads nothing"
    if any(map(reads_by_address, readers(call.node))) or writes.is_viewed_by_data(call.node):
        return "its result is read by address"
    if _is_searched(call):
        return "a gradient searches its result for equal values"
    return None


def _name(node: fx.Node) -> str:
    return str(packet_of(node) or node.name)


def _shares_a_read(call: Call, around: Neighbourhood, calls: dict[fx.Node, Call]) -> fx.Node | None:
    """A loop that can walk over the call's input in step with it."""
    source = tensor_inputs(call.node)[0]
    whole, own = value_of(source).numel(), call.results[0].numel()
    reduces = not is_certain(own == whole)
    for other in source.users if call.fusion in _ARITHMETIC else ():
        if other is call.node or not around.is_loop(other) or around.stages[other] != around.stages[call.node]:
            continue
        if calls[other].fusion not in _ARITHMETIC if other in calls else is_view(other):
            continue
        result = value_of(other)
        size = (result if isinstance(result, Tensor) else result[0]).numel()
        in_order = other in calls or has_tag(other, torch.Tag.pointwise, torch.Tag.reduction)
        if in_order and (not reduces or is_certain(size == whole) or is_certain(size == own)):
            return other
    return None


def _lone_pieces(call: Call, around: Neighbourhood) -> int:
    """How many tensors of its lists have no loop to join."""
    results = [user for user in call.node.users if user.target is operator.getitem]
    inputs = sum(not around.is_computed(each) and packet_of(each) not in PLAIN_PRODUCTS for each in call.sources)
    return max(inputs, sum(not any(around.absorbing(each)) for each in results))


def _written_in_place(call: Call) -> fx.Node | None:
    """A product that Inductor can have write straight into its part of a joined tensor."""
    pieces = tensor_inputs(call.node)
    if call.fusion is Fusion.MOVES and call.primitive.signature.takes_list and len(call.tensors) > 1:
        for piece in pieces:
            if packet_of(piece) in PLAIN_PRODUCTS:
                return piece
    return None


def neighbourhood(graph: fx.Graph, calls: dict[fx.Node, Call], fusable: set[fx.Node]) -> Neighbourhood:
    around = Neighbourhood(graph, fusable)
    for node, call in calls.items():
        if call.out is not None and (write := writes.write_of(node, call.out, around)).in_memory:
            around.landed.update(write.versions)
    return around


def by_cost(call: Call, around: Neighbourhood, calls: dict[fx.Node, Call]) -> Choice:
    """For a call that has no obstacle."""
    node = call.node
    if call.primitive.delegate is not None:
        return Choice(True, "it has no kernel of its own")
    if _lone_pieces(call, around) > _MOST_LONE_PIECES:
        if call.fusion is Fusion.CUTS and all(views.may_be_view(piece, around) for piece in node.users):
            return IF_VIEWS_SERVE
        return Choice(False, "Inductor would launch a kernel for each piece of its list")
    if source := next(filter(around.is_computed, call.sources), None):
        return Choice(True, f"{_name(writer(source))} computes its input")
    if call.out is not None:
        write = writes.write_of(node, call.out, around)
        if write.reader:
            return Choice(True, f"{_name(write.reader)} reads what it writes")
        return ALONE if write.in_memory else Choice(True, "its destination need not be stored first")
    if call.fusion is not Fusion.REREADS and (reader := next(around.absorbing(node), None)):
        return Choice(True, f"{_name(reader)} reads its result")
    if other := _shares_a_read(call, around, calls):
        return Choice(True, f"{_name(other)} reads the same input")
    if call.fusion is Fusion.REREADS:
        return Choice(False, "its input is in memory already")
    if product := _written_in_place(call):
        return Choice(True, f"{_name(product)} can write into its result")
    if call.fusion is Fusion.CUTS and views.may_serve(node, around):
        return IF_VIEWS_SERVE
    return ALONE
