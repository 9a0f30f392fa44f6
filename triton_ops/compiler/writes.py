"""Our writes, as tracing leaves them: a call that gives the new values, and ATen nodes that put those in their base."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import fx

from triton_ops._compat.inductor_graphs import UNSET
from triton_ops._compat.inductor_ops import written
from triton_ops.compiler.neighbours import Neighbourhood, is_view, packet_of, readers, writer
from triton_ops.registration import in_place
from triton_ops.registration.graph_views import SCATTERS, first_input, value_of
from triton_ops.shapes import is_certain

aten = torch.ops.aten

# A fused write is put back in place where a kernel's would be, so Inductor neither copies the buffer nor misreads it.
in_place.FORMS[written] = in_place.Form(aten.copy_.default, 0)


def destination(node: fx.Node) -> fx.Node | None:
    form = in_place.FORMS.get(node.target)
    return form and node.args[form.position]  # type: ignore[return-value]


def _puts_back(node: fx.Node) -> bool:
    return node.target in SCATTERS or node.target is aten.copy.default


def _first_version(node: fx.Node) -> fx.Node:
    node = writer(node)
    while earlier := destination(node) or (_puts_back(node) and first_input(node)):
        node = writer(earlier)
    return node


def _versions(node: fx.Node) -> Iterator[fx.Node]:
    """The node, and those that take its values up to the base."""
    yield node
    for reader in readers(node):
        if _puts_back(reader) and writer(reader.args[1]) is node:  # type: ignore[arg-type]
            yield from _versions(reader)


def is_viewed_by_data(node: fx.Node) -> bool:
    """Whether its values, or the base that they go to, are viewed at a position that a tensor holds."""
    seen, waiting = set(), [node]
    while waiting:
        for user in waiting.pop().users:
            if user not in seen and (is_view(user) or _puts_back(user)):
                seen.add(user)
                waiting.append(user)
    return any(is_view(each) and each.meta.get("unbacked_bindings") for each in seen)


class Write(NamedTuple):
    versions: list[fx.Node]
    in_memory: bool  # its base is, whatever becomes of the write
    reader: fx.Node | None  # a loop that could take the new values without their being read back


def write_of(node: fx.Node, out: fx.Node, around: Neighbourhood) -> Write:
    base, versions = _first_version(out), list(_versions(node))
    is_input, is_whole = base.op != "call_function", is_certain(value_of(out).numel() == value_of(base).numel())
    loops = (
        each
        for each in around.absorbing(versions[-1])
        if not _puts_back(each) and each.target is not aten.copy_.default and not destination(each)
    )
    reader = next(loops, None) if is_whole or not is_input else None
    is_stored = packet_of(base) in UNSET or not around.is_loop(base)
    return Write(versions, is_input or (is_stored and reader is None), reader)
