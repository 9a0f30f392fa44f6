"""Calls of cumsum, logsumexp and the loss: random ones in every kind of layout, and what they must give."""

import contextlib
import itertools
import math
import random
from typing import NamedTuple

import torch

import triton_ops
from tests.ops.scan import oracle
from tests.support import DEVICE, force_config
from tests.support.calls.settings import HARDWARE, Setting
from tests.support.calls.views import View, random_shape, random_view, sparse_zeros
from triton_ops.explain import record_plans
from triton_ops.runtime import launcher
from triton_ops.tiling.launch import Config

OPS = ("cumsum", "logsumexp", "softmax_cross_entropy")
KERNELS = ("scan", "softmax_gradient")
FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
_CONFIGS = (Config(16384, 4), Config(4096, 4), Config(32768, 8), Config(8192, 2), Config(2048, 1), None)


def _filled(view, draw, gap, device):
    """What lies between the elements would show in a result."""
    length = view.storage_length
    storage = sparse_zeros(length, view.dtype) if view.is_far else torch.full((length,), gap, dtype=view.dtype)
    storage[view.element_offsets()] = draw(view.shape).to(view.dtype)
    return view.over(storage.to(device))


def _whole_numbers(shape):
    """Their sums are exact in any order."""
    return torch.randint(-3, 5, shape)


def _with_specials(rng, x):
    for special in (math.inf, -math.inf, math.nan):
        if x.numel() and rng.random() < 0.15:
            x.view(-1)[rng.randrange(x.numel())] = special
    return x


def _scores(rng, shape, axes):
    """Segments differ in level, and some are masked in part or in full."""
    per_segment = [1 if axis in axes else size for axis, size in enumerate(shape)]
    x = torch.randn(shape) * rng.choice((1, 1, 8)) + torch.randn(per_segment) * rng.choice((0, 30, 1000))
    if rng.random() < 0.4:
        masked = (torch.rand(shape) < rng.choice((0.1, 0.99))) | (torch.rand(per_segment) < 0.2)
        x = x.masked_fill(masked, -math.inf)
    return _with_specials(rng, x)


class Call(NamedTuple):
    op: str
    x: View
    options: dict
    setting: Setting = Setting()
    labels: View | None = None
    seed: int = 0

    def inputs(self, device=DEVICE):
        rng, x = random.Random(self.seed), self.x
        torch.manual_seed(self.seed)
        if self.op == "cumsum":
            if x.dtype.is_complex:
                return [_filled(x, lambda shape: _whole_numbers(shape) + 1j * _whole_numbers(shape), math.nan, device)]
            if x.dtype in FLOATS and self.options.get("dtype") in (None, *FLOATS):
                return [_filled(x, lambda shape: _with_specials(rng, _whole_numbers(shape).float()), math.nan, device)]
            return [_filled(x, lambda shape: _whole_numbers(shape).abs(), 99, device)]
        rank = max(len(x.shape), 1)
        axes = [axis % rank for axis in ([-1] if self.labels else self.options.get("axis") or range(rank))]
        tensors = [_filled(x, lambda shape: _scores(rng, shape, axes), math.nan, device)]
        if self.labels:
            classes, ignored = min(x.shape[-1], torch.iinfo(self.labels.dtype).max), self.options["ignore_index"]
            share = rng.choice((0, 0.3, 0.9)) * (ignored >= torch.iinfo(self.labels.dtype).min)

            def labels(shape):
                # Rows are peeled at their ends.
                near_an_end = torch.randint(-8, 8, shape) % classes
                chosen = torch.where(torch.rand(shape) < 0.5, near_an_end, torch.randint(classes, shape))
                return chosen.masked_fill(torch.rand(shape) < share, ignored if share else 0)

            tensors.append(_filled(self.labels, labels, 101, device))
        return tensors

    def _gradient_view(self, result):
        return random_view(random.Random(self.seed), result.shape, result.dtype)

    def _both_passes(self, inputs, out_grad_of):
        """The results, and the `out_grad` if there is a gradient."""
        x = inputs[0].requires_grad_(self.x.dtype not in (*INTEGERS, torch.bool) and self.seed % 4 != 3)
        result = getattr(triton_ops, self.op)(*inputs, **self.options)
        if not result.requires_grad:
            return [result], {}
        out_grad = out_grad_of(result)
        return [result, *torch.autograd.grad(result, x, out_grad)], {"out_grad": out_grad}

    @property
    def plans(self):
        inputs = [view.on_meta() for view in (self.x, self.labels) if view]
        return record_plans(self._both_passes, inputs, lambda result: self._gradient_view(result).on_meta())

    @property
    def launches(self):
        return [launch for each in self.plans for launch in self.setting.launches(each)]

    def check(self, running, device=DEVICE):
        """Runs it and its gradient inside `running(inputs, hardware)`, and returns the launches."""

        def out_grad_of(result):
            return _filled(self._gradient_view(result), _whole_numbers, math.nan, device)

        print(self)
        inputs, (config, hardware), launches = self.inputs(device), self.setting, []
        forced = force_config(config) if config else contextlib.nullcontext()
        with running(inputs, hardware), forced, launcher.observe(lambda launch, tensors: launches.append(launch)):
            actual, given = self._both_passes(inputs, out_grad_of)
        assert actual[0].dtype == self.result_dtype and actual[0].is_contiguous()
        for ours, exact in zip(actual, getattr(oracle, self.op)(*inputs, **self.options, **given), strict=True):
            assert_rounded(ours, exact, 0 if self.op == "cumsum" else self.accumulator)
        return launches

    @property
    def result_dtype(self):
        if self.labels:
            return self.accumulator
        return self.options.get("dtype") or (torch.int64 if self.x.dtype in (*INTEGERS, torch.bool) else self.x.dtype)

    @property
    def accumulator(self):
        return torch.float64 if torch.float64 in (self.x.dtype, self.options.get("dtype")) else torch.float32


def assert_rounded(actual, exact, accumulator):
    """It is `exact` rounded once, give or take the errors of arithmetic in `accumulator`. With 0 there are none."""
    actual, rounded = actual.detach().cpu(), exact.to(actual.dtype)
    if not accumulator:
        torch.testing.assert_close(actual, rounded, rtol=0, atol=0, equal_nan=True)
        return
    # An exponential multiplies the error of its argument by that argument's size.
    rtol = torch.finfo(actual.dtype).eps / 2 + 64 * torch.finfo(accumulator).eps
    atol = 16 * torch.finfo(accumulator).eps + torch.finfo(actual.dtype).tiny * torch.finfo(actual.dtype).eps
    expected = torch.where(rounded.isinf(), rounded.double(), exact)
    torch.testing.assert_close(actual.double(), expected, rtol=rtol, atol=atol, equal_nan=True)


def random_call(rng, op, elements=20_000, floats=FLOATS, integers=INTEGERS, hardware=HARDWARE):
    is_loss, labels = op == "softmax_cross_entropy", None
    shape, dtype = random_shape(rng, elements, range(is_loss, 6)), rng.choice(floats)
    axis = rng.randrange(-max(len(shape), 1), max(len(shape), 1))
    if is_loss:
        shape = (*shape[:-1], max(shape[-1], 1))
        labels = random_view(rng, shape[:-1], rng.choice((torch.int64, *integers)))
        options = {"ignore_index": rng.choice((-100, -100, 0, -1, -(1 << 40)))}
    elif op == "logsumexp":
        axes = rng.choice((None, [axis], [axis], rng.sample(range(len(shape)), len(shape) // 2)))
        options = {"axis": axes, "keepdim": rng.random() < 0.5, "dtype": rng.choice((None, None, *floats))}
    else:
        others = (torch.bool, torch.complex64) if integers == INTEGERS else ()
        dtype = rng.choice((*floats, *floats, *integers, *others))
        converted = rng.choice((*floats, *integers)) if rng.random() < 0.3 and not dtype.is_complex else None
        options = {"axis": rng.choice((None, axis, axis, axis, axis)), "dtype": converted}
        options.update(exclusive=rng.random() < 0.5, reverse=rng.random() < 0.5)
    setting = Setting(rng.choice(_CONFIGS), rng.choice(hardware))
    return Call(op, random_view(rng, shape, dtype), options, setting, labels, rng.getrandbits(24))


def quick_calls(op, seed, count, most_tiles=24, **options):
    """The interpreter and the emulator take their time for each tile, whatever its size."""
    rng = random.Random(f"{op} {seed}")
    drawn = (random_call(rng, op, rng.choice((300, 3000, 20_000)), **options) for _ in itertools.count())
    tiles = ((call, sum(launch.programs * launch.trips for launch in call.launches)) for call in drawn)
    return list(itertools.islice((call for call, taken in tiles if taken <= most_tiles), count))


def watched(inputs, hardware):
    """In the interpreter, every memory access is checked."""
    if not launcher.interpreting():
        return contextlib.nullcontext()
    from tests.support.tracing import watch_memory

    return watch_memory(inputs, hardware=hardware)
