"""The default rule: which of the calls that we can match are worth taking. docs/drop-in.md has it as a table.

It follows from how PyTorch's CUDA kernels walk memory, not from timings.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from triton_ops.integrations.matching import EXTREMA, LIST_CALLS, Match
from triton_ops.layout import SECTOR_BYTES, by_stride, make_track
from triton_ops.runtime import launcher
from triton_ops.shapes import is_dense_in

# Read plus written. Below this, a call's cost is mostly its launch, and ours starts from Python.
LARGE_BYTES = 32_000_000
NARROW_BYTES = SECTOR_BYTES

_GROWING = ("tile", "repeat")


class Verdict(NamedTuple):
    taken: bool
    reason: str


SMALL = Verdict(False, "small")
EVERYTHING = Verdict(True, "everything=True")
_STRIDED = Verdict(True, "large and strided")
_NARROW = Verdict(True, "large and narrow")
_MULTI_PASS = Verdict(True, "large, and several passes in PyTorch")
_DENSE = Verdict(False, "PyTorch reads it densely")


def takes_when_compiling(name: str) -> bool:
    """Inductor fuses the other calls with their neighbours, but gets the gradient of these wrong in half precision."""
    return name in EXTREMA


def is_surely_small(name: str, inputs: Sequence[Tensor]) -> bool:
    """A quick answer for most of a model's calls, before their arguments are read."""
    return name not in _GROWING and 2 * sum([x.numel() * x.itemsize for x in inputs]) < LARGE_BYTES


def judge(name: str, call: Match) -> Verdict:
    x = call.inputs[0]
    if (sum(piece.numel() for piece in call.inputs) + call.result_elements) * x.itemsize < LARGE_BYTES:
        return SMALL
    if not (x.is_cuda or launcher.interpreting()):
        return Verdict(False, "no kernels on this device")
    if name in LIST_CALLS:
        return _judge_join(call)
    if name in ("sum", "mean", *EXTREMA):
        return _judge_reduction(name, call)
    # PyTorch's copies, repeats, flips and rolls work out an address for every element.
    return _STRIDED


def _judge_join(call: Match) -> Verdict:
    order = call.order or range(call.inputs[0].dim())
    (axis,) = call.axes
    inner = order[order.index(axis) :] if axis in order else ()
    for piece in call.inputs:
        shape = piece.shape
        if not is_dense_in(shape, piece.stride(), order):
            return _STRIDED
        run = math.prod(shape[a] for a in inner)
        if 0 < run * piece.itemsize < NARROW_BYTES and run < piece.numel():
            return _NARROW
    return _DENSE


def _judge_reduction(name: str, call: Match) -> Verdict:
    (x,) = call.inputs
    if x.requires_grad and torch.is_grad_enabled():
        if name in EXTREMA:
            return _MULTI_PASS
        if name == "sum":
            return Verdict(False, "PyTorch's gradient is a view")
    shape, strides = x.shape, x.stride()
    fastest_first = by_stride(make_track(shape, strides))
    if not fastest_first or not is_dense_in(shape, strides, fastest_first[::-1]):
        return _STRIDED
    # The innermost run of memory that is all reduced, or all kept.
    run = 1
    for axis in fastest_first:
        if (axis in call.axes) != (fastest_first[0] in call.axes):
            break
        run *= shape[axis]
    return _NARROW if run * x.itemsize < NARROW_BYTES else _DENSE
