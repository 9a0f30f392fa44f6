"""What stands around a call in the graph that Inductor is about to compile.

A *loop* is a node whose code Inductor writes, and so can fuse. Any other reads its inputs from memory, and stores its
results there: a product, attention, a kernel of ours, or the graph's inputs and outputs.
"""

import functools
import operator
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import Tensor, fx

from triton_ops._compat import inductor_graphs as inductor
from triton_ops.registration.graph_views import first_input, value_of
from triton_ops.shapes import is_dense_in

aten = torch.ops.aten
PLAIN_PRODUCTS = (aten.mm, aten.addmm, aten.bmm, aten.baddbmm)
_BY_ADDRESS = (aten.as_strided, aten.as_strided_scatter, aten.as_strided_copy, aten.resize, aten.resize_as)
_CHANNELS_LAST = (0, 2, 3, 1)
_BACKWARD_STAGE = 1 << 30


def tensor_inputs(node: fx.Node) -> list[fx.Node]:
    return [each for each in node.all_input_nodes if isinstance(value_of(each), Tensor)]


def packet_of(node: fx.Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def has_tag(node: fx.Node, *tags: torch.Tag) -> bool:
    return any(tag in tags for tag in getattr(node.target, "tags", ()))


def reads_by_address(node: fx.Node) -> bool:
    """Whether its values depend on how its input lies in memory, which Inductor is free to choose."""
    if node.target is aten.view.dtype:
        return value_of(node).itemsize != value_of(first_input(node)).itemsize
    return packet_of(node) in _BY_ADDRESS


def is_view(node: fx.Node) -> bool:
    return node.target is operator.getitem or (inductor.is_view(node.target) and not reads_by_address(node))


def writer(node: fx.Node) -> fx.Node:
    """The node that makes the elements which this one shows."""
    while is_view(node):
        node = first_input(node)
    return node


def _reads_elements(user: fx.Node) -> bool:
    """Or else only sizes."""
    return user.op == "output" or isinstance(value_of(user), Tensor | list | tuple)


def readers(node: fx.Node) -> Iterator[fx.Node]:
    """Through views."""
    for user in node.users:
        if is_view(user):
            yield from readers(user)
        elif _reads_elements(user):
            yield user


class Neighbourhood:
    """Of a graph in which the calls in `fusable` count as loops."""

    def __init__(self, graph: fx.Graph, fusable: Collection[fx.Node]) -> None:
        self.graph, self.fusable = graph, fusable
        self.landed: set[fx.Node] = set()  # they stand for a write that is made in place
        self.stages: dict[fx.Node, int] = {}  # loops of one stage wait for the same other nodes, so may share a kernel
        self.changing = {first_input(node) for node in graph.find_nodes(op="call_function", target=aten.copy_.default)}
        for node in graph.nodes:
            inputs = [each for each in node.all_input_nodes if not isinstance(value_of(each), torch.SymInt)]
            stage = max([self.stages[each] for each in inputs] + [_BACKWARD_STAGE * inductor.is_backward(node)])
            can_be_rerun = is_view(node) or self.is_loop(node)
            self.stages[node] = stage + (node.op == "call_function" and not can_be_rerun)
            if can_be_rerun and not self.changing.isdisjoint(inputs):
                self.changing.add(node)

    def is_loop(self, node: fx.Node) -> bool:
        return node in self.fusable or (inductor.is_generated(node.target) and not reads_by_address(node))

    def is_computed(self, node: fx.Node) -> bool:
        """Whether its elements may never reach memory."""
        return self.is_loop(writer(node)) and writer(node) not in self.landed

    def absorbing(self, node: fx.Node) -> Iterator[fx.Node]:
        """The readers that can work out its elements as they need them."""
        for user in node.users:
            if is_view(user):
                yield from self.absorbing(user)
            elif _reads_elements(user) and self._absorbs(user, node):
                yield user

    def _absorbs(self, reader: fx.Node, node: fx.Node) -> bool:
        if reader.target is aten.convolution.default and value_of(node).dim() == 4 and self._reorders_images:
            return not is_dense_in(value_of(node).shape, value_of(node).stride(), _CHANNELS_LAST)
        return reader in self.fusable or (self.is_loop(reader) and not inductor.stores_its_inputs(reader.target))

    @functools.cached_property
    def _reorders_images(self) -> bool:
        """If so, a loop copies each tensor that a convolution reads into channels-last order."""
        return inductor.prefers_channels_last(self.graph, any(map(self.is_backward, self.stages)))

    def is_backward(self, node: fx.Node) -> bool:
        return self.stages[node] >= _BACKWARD_STAGE

    def reads_what_changes(self, node: fx.Node) -> bool:
        """Whether it follows, by loops alone, from an input that the graph overwrites."""
        return node in self.changing
