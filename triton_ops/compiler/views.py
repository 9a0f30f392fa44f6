"""Where a broadcast, or the pieces of a cut tensor, need not be copied at all, since their readers take strides."""

import operator

import torch
from torch import Tensor, fx

from triton_ops._compat import inductor_graphs as inductor
from triton_ops._compat.mutations import may_be_done_in_place, on_fake_values
from triton_ops.compiler.neighbours import PLAIN_PRODUCTS, Neighbourhood, is_view, packet_of, readers, writer
from triton_ops.registration.graph_views import first_input, value_of
from triton_ops.shapes import is_certain, is_row_major
from triton_ops.tiling.layout import VECTOR_BYTES

# Inductor may drop one, and then write over its source.
_COPIES = (torch.ops.aten.clone.default, torch.ops.aten.copy.default, torch.ops.aten.copy_.default)


def _writes_nothing_over(reader: fx.Node, view: fx.Node, around: Neighbourhood) -> bool:
    """Inductor may do a scatter in place, over the very elements that a view would show."""
    if reader.target in (torch.ops.aten.slice_scatter.default, torch.ops.aten.select_scatter.default):
        return writer(first_input(reader)) is not writer(view)
    is_plain_loop = around.is_loop(reader) and reader.target not in _COPIES and not may_be_done_in_place(reader)
    return is_plain_loop or inductor.is_product(reader.target)


def may_be_view(piece: fx.Node, around: Neighbourhood) -> bool:
    """A gradient may be returned as a view, as PyTorch's are."""
    source = first_input(first_input(piece) if piece.target is operator.getitem else piece)
    if around.reads_what_changes(source) or not is_row_major(tuple(value_of(source).shape), value_of(source).stride()):
        return False
    is_gradient = around.is_backward(piece)
    return all(
        each.op == "output" or _writes_nothing_over(each, source, around) for each in readers(writer(source))
    ) and all(
        is_gradient if each.op == "output" else _writes_nothing_over(each, piece, around) for each in readers(piece)
    )


def may_serve(cut: fx.Node, around: Neighbourhood) -> bool:
    return any(may_be_view(piece, around) for piece in ([cut] if isinstance(value_of(cut), Tensor) else cut.users))


def _suits_a_library(view: Tensor, reader: fx.Node) -> bool:
    """A plain product is only slower on rows that are not aligned, so dynamic ones are taken to be. Others refuse."""
    remainders = [step * view.itemsize % VECTOR_BYTES for step in (view.storage_offset(), *view.stride()[:-1])]
    is_lenient = packet_of(reader) in PLAIN_PRODUCTS
    aligned = all(is_certain(each == 0) or (is_lenient and not is_certain(each != 0)) for each in remainders)
    return aligned and view.dim() > 0 and is_certain(view.stride(-1) == 1)


def values_with(piece: fx.Node, view: Tensor, around: Neighbourhood) -> dict[fx.Node, Tensor] | None:
    """The values of the piece and its views if it were `view`, or None if its readers cannot take that as it lies."""
    if not all(each.op == "output" or around.is_loop(each) or _suits_a_library(view, each) for each in readers(piece)):
        return None
    values, waiting = {piece: view}, [piece]
    with on_fake_values(view):
        while waiting:
            for user in filter(is_view, waiting.pop().users):
                arguments = fx.map_arg(user.args, lambda node: values[node] if node in values else value_of(node))
                try:
                    values[user] = user.target(*arguments, **value_of(user.kwargs))  # type: ignore[operator]
                except (RuntimeError, ValueError):  # the strides allow no such view
                    return None
                waiting.append(user)
    return values
