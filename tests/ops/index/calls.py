"""Random calls of the ops that take an index, and their comparison with the oracle."""

import contextlib
import math
import random
from typing import NamedTuple

import torch

import triton_ops
from tests.ops.index import oracle
from tests.support import DEVICE, as_list, assert_equal, force_config
from tests.support.calls.views import one_in, random_view
from triton_ops.ops.index import kernel
from triton_ops.runtime.hardware import TARGETS
from triton_ops.tiling.launch import Config, Hardware

OPS = (
    *("index_select", "index_select_grad", "index_add", "index_copy_", "segment_sum", "group_by"),
    *("moe_route", "moe_permute", "moe_unpermute"),
)
KERNELS = tuple(kernel.__all__)
FAMILIES = ("rows", "runs", "choices", "keys")
FLOATS = (torch.bfloat16, torch.bfloat16, torch.float32, torch.float16, torch.float64)
SUMMED = (*FLOATS, *FLOATS, torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool, torch.complex64)
CONFIGS = (None, Config(1024, 1), Config(2048, 1), Config(8192, 2), Config(32768, 8))
HARDWARE = (TARGETS["sm_90"], TARGETS["gfx942"], Hardware("sm_90", 1, 32))


class Call(NamedTuple):
    op: str
    arguments: tuple
    named: dict
    config: Config | None
    hardware: Hardware

    @property
    def tensors(self):
        return [each for each in self.arguments if isinstance(each, torch.Tensor)]

    @property
    def writes(self):
        return self.op == "index_copy_" or "out" in self.named


def ints(values):
    return torch.tensor(values, device=DEVICE)


def laid_out(rng, values, may_repeat=False):
    """The values with random strides, in a storage whose gaps hold junk. With `may_repeat` some may be lost."""
    while True:
        view = random_view(rng, values.shape, values.dtype)._replace(lazy=False)
        places = view.element_offsets().flatten()
        if may_repeat or len(places.unique()) == len(places):
            break
    storage = torch.full((view.storage_length * values.itemsize,), 0xFF, dtype=torch.uint8)
    storage.view(-1, values.itemsize)[places] = values.contiguous().view(-1).view(-1, 1).view(torch.uint8)
    return view.over(storage.to(DEVICE).view(values.dtype))


def data(rng, shape, dtype, may_repeat=True):
    """Small integers, whose sums are exact before they are rounded."""
    values = torch.randint(0 if dtype in (torch.uint8, torch.bool) else -3, 5, shape)
    return laid_out(rng, (values + 1j * values.flip(-1) if dtype.is_complex else values).to(dtype), may_repeat)


def indices(rng, shape, size, skips=False):
    spread = rng.choice(("uniform", "skewed", "skewed", "single"))
    power = {"uniform": 1, "skewed": 5, "single": 0}[spread]
    values = (torch.rand(shape) ** power * size).long().clamp(max=size - 1)
    if skips:
        values = values.masked_fill(torch.rand(shape) < rng.choice((0.2, 0.2, 0.9, 1)), rng.choice((-1, -100)))
    return as_index(rng, values)


def as_index(rng, values):
    return laid_out(rng, values.to(rng.choice((torch.int32, torch.int64))))


def _columns(rng):
    return rng.choice(
        ((), (1,), (3,), (8,), (8,), (16,), (24,), (2, 8), (3, 2), (4, 1, 4), (72,), (0,))[: 11 + one_in(rng, 3)]
    )


def _count(rng):
    return 0 if one_in(rng, 20) else rng.choice((1, 3, 8, 31, 64, 66, 96, 150))


def _by_index(rng, op):
    columns, size, count, skips = _columns(rng), rng.choice((1, 2, 5, 40, 200)), _count(rng), one_in(rng, 3)
    axis = 0 if one_in(rng, 2) else rng.randint(0, len(columns))
    index_shape = (count,) if count % 2 or one_in(rng, 2) else (count // 2, 2)
    table, rows = ((*columns[:axis], *middle, *columns[axis:]) for middle in ((size,), index_shape))
    dtype, index, named = rng.choice(SUMMED), indices(rng, index_shape, size, skips), {"skip_negative": skips}
    if op == "index_select":
        return (data(rng, table, dtype), index, axis), named
    if op == "index_select_grad":
        return (torch.empty(table, device="meta"), index, data(rng, rows, dtype), axis), named
    x = data(rng, table, dtype, may_repeat=False)
    if op == "index_add":
        alpha = rng.choice((1, 1, 2, -0.5 if dtype.is_floating_point else 3))
        return (x, index, data(rng, rows, dtype), axis, alpha), {**named, **({"out": x} if one_in(rng, 2) else {})}
    # Rows that share an index are equal, so that it does not matter which is kept.
    source = dtype if dtype.is_complex or one_in(rng, 2) else rng.choice(FLOATS)
    values = oracle.index_select(torch.randint(0, 5, table), index.cpu(), axis).to(source)
    if x.is_floating_point() and one_in(rng, 4):
        x = data(rng, table, torch.float8_e4m3fn, may_repeat=False)
    return (x, index, laid_out(rng, values), axis), named


def _segments(rng):
    count, columns, dtype = _count(rng), _columns(rng), rng.choice(SUMMED)
    offsets = (torch.rand(rng.choice((1, 2, 3, 9, 60, 60))) ** rng.choice((1, 4)) * (count + 1)).long().sort().values
    size = rng.choice((1, 7, 50))
    index = None if one_in(rng, 3) else indices(rng, (count,), size)
    weighted = dtype.is_floating_point and not one_in(rng, 3)
    weights = data(rng, (count,), rng.choice((dtype, torch.float32))) if weighted else None
    return data(rng, (count if index is None else size, *columns), dtype), as_index(rng, offsets), index, weights


def _routing(rng, tokens):
    experts, choices = rng.choice((1, 2, 8, 128, 130, 300)), rng.choice((1, 2, 3, 8, 8, 11))
    ids = indices(
        rng, (0 if one_in(rng, 20) else rng.choice(tokens), choices), experts + one_in(rng, 3), one_in(rng, 4)
    )
    return ids, experts, rng.choice((1, 1, 2, 3, 8))


def _permutation(rng, op):
    rows, slots = (as_index(rng, each) for each in oracle.moe_route(*_routing(rng, (1, 2, 5, 17)))[:2])
    dtype, width = rng.choice(SUMMED), rng.choice((1, 3, 8, 16, 72, 264, 0)[: 6 + one_in(rng, 3)])
    if op == "moe_permute":
        return data(rng, (len(rows), width), dtype), rows, slots
    weighted = dtype.is_floating_point and not one_in(rng, 4)
    weights = data(rng, rows.shape, rng.choice((dtype, torch.float32))) if weighted else None
    return data(rng, (len(slots), width), dtype), rows, slots, weights


def random_call(op, seed):
    rng, named = random.Random(f"{op} {seed}"), {}
    torch.manual_seed(seed)
    if op.startswith("index"):
        arguments, named = _by_index(rng, op)
    elif op == "segment_sum":
        arguments = _segments(rng)
    elif op == "group_by":
        size = rng.choice((1, 5, 600))
        arguments = indices(rng, (_count(rng),), size), size
    else:
        arguments = _routing(rng, (1, 8, 50, 290)) if op == "moe_route" else _permutation(rng, op)
    return Call(op, arguments, named, rng.choice(CONFIGS), rng.choice(HARDWARE))


@contextlib.contextmanager
def new_memory_is_junk():
    """NaN, or the greatest integer."""
    before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before[0], warn_only=before[1])


def _widened(x):
    if not isinstance(x, torch.Tensor) or x.is_meta:
        return x
    return oracle.wide(x.detach().cpu()).clone().requires_grad_(x.requires_grad)


def _assert_rounded(actual, expected):
    assert actual.is_contiguous()
    assert_equal(oracle.wide(actual.detach().cpu()), oracle.wide(expected.detach().to(actual.dtype)))


def check(call, running=contextlib.nullcontext):
    """Results and gradients must be the oracle's, rounded once. Our side runs within `running(call)`."""
    rng = random.Random(math.prod(x.numel() + 1 for x in call.tensors))
    floats = [
        x for x in call.tensors if (x.is_floating_point() or x.is_complex()) and not x.is_meta and not call.writes
    ]
    inputs = [x.requires_grad_() for x in floats if not one_in(rng, 5)]
    wides = [_widened(each) for each in call.arguments]
    expected = as_list(getattr(oracle, call.op)(*wides))
    out_grad = data(rng, expected[0].shape, floats[0].dtype) if inputs else None
    forced = force_config(call.config) if call.config else contextlib.nullcontext()
    with running(call), forced, new_memory_is_junk():
        actual = as_list(getattr(triton_ops, call.op)(*call.arguments, **call.named))
        gradients = torch.autograd.grad(actual, inputs, out_grad) if inputs else ()
    for ours, theirs in zip(actual, expected, strict=True):
        _assert_rounded(ours.contiguous() if call.writes else ours, theirs)
    if inputs:
        wide_inputs = [each for each in wides if isinstance(each, torch.Tensor) and each.requires_grad]
        theirs = torch.autograd.grad(expected, wide_inputs, oracle.wide(out_grad.cpu()))
        for x, gradient, wanted in zip(inputs, gradients, theirs, strict=True):
            assert gradient.dtype == x.dtype
            _assert_rounded(gradient.contiguous(), wanted)
