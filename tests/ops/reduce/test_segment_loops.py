"""Each way that a loop covers segments, in the interpreter with every access watched, and as compiled code."""

import contextlib
import math

import pytest
import torch

import triton_ops
from tests.support import assert_equal, force_config, kernels_run
from tests.support.emulator.executor import TARGET, emulating
from triton_ops.tiling.launch import Config

# On so small a GPU, small tensors get the plans of large ones.
HARDWARE = TARGET._replace(multiprocessors=1)
CONFIG = Config(16384, 4)


def loop_of(launch):
    return launch.arguments()[-2]


def peels(launches):
    return any(loop_of(launch).peeled for launch in launches)


def has_leftover(launches):
    return any(loop_of(launch).stragglers and not loop_of(launch).peeled for launch in launches)


def in_whole_vectors(launches):
    return all(launch.bulk[0][1].vector * launch.binary.pointers[0].word_bytes == 16 for launch in launches[:1])


def is_deep(launches):
    return any(loop_of(launch).depth > 1 for launch in launches)


LAYOUTS = {
    "odd rows": ((41, 1027), [1], torch.bfloat16, peels),
    "short odd rows": ((601, 125), [1], torch.float16, peels),
    "one odd row": ((150_001,), [0], torch.float16, peels),
    "odd rows of bytes": ((23, 4099), [1], torch.int8, peels),
    "three columns": ((60_005, 3), [0], torch.bfloat16, has_leftover),
    "eleven columns": ((12_003, 11), [0], torch.float32, has_leftover),
    "interleaved": ((9001, 5, 3), [0, 2], torch.float16, has_leftover),
    "short columns": ((6, 6, 2048), [1], torch.bfloat16, is_deep),
    "runs of kept rows": ((16, 200, 24), [1], torch.float16, in_whole_vectors),
}
QUICK = ("odd rows", "three columns")
COUNTED = {"odd rows": "absmax", "one odd row": "amin", "three columns": "amax", "interleaved": "absmax"}


@contextlib.contextmanager
def watched(inputs):
    from tests.support.tracing import watch_memory

    with watch_memory(inputs, hardware=HARDWARE):
        yield


def emulated(inputs):
    return emulating(HARDWARE)


RUNNERS = [watched, pytest.param(emulated, marks=pytest.mark.compiler)]


def case(name, *arguments):
    return pytest.param(*arguments, id=name, marks=() if name in QUICK else pytest.mark.slow)


def values(shape, axes, dtype, floor):
    """Small integers, so that ties abound and sums are exact. The first segment is all `floor`, as padding is."""
    x = torch.randint(-3, 4, shape).to(dtype)
    if len(axes) < len(shape):
        x[tuple(slice(None) if axis in axes else 0 for axis in range(len(shape)))] = floor
    return x


def run(running, call, *inputs):
    with running(inputs), force_config(CONFIG), kernels_run() as launches:
        return call(*inputs), launches


@pytest.mark.parametrize("running", RUNNERS)
@pytest.mark.parametrize(("shape", "axes", "dtype", "feature"), [case(name, *LAYOUTS[name]) for name in LAYOUTS])
class TestEachLayout:
    def test_sum(self, running, shape, axes, dtype, feature):
        x = values(shape, axes, dtype, 0)
        total, launches = run(running, lambda x: triton_ops.sum(x, axes), x)
        assert feature(launches)
        assert_equal(total, x.double().sum(axes).to(total.dtype))

    def test_explicit_gradient(self, running, shape, axes, dtype, feature):
        x = values(shape, axes, dtype, 0)
        out = x.amax(axes, True)
        ties = x == out
        out_grad = torch.full_like(out, 120)
        x_grad, launches = run(running, lambda *tensors: triton_ops.amax_grad(*tensors, axes), x, out, out_grad)
        assert feature(launches) or len(launches) == 1
        assert_equal(x_grad, (out_grad.float() / ties.sum(axes, True) * ties).to(dtype))


@pytest.mark.parametrize("running", RUNNERS)
@pytest.mark.parametrize(("name", "op"), [case(name, name, op) for name, op in COUNTED.items()])
def test_an_extremum_counts_its_ties_for_the_backward_pass(running, name, op):
    shape, axes, dtype, feature = LAYOUTS[name]
    x = values(shape, axes, dtype, {"amax": -math.inf, "amin": math.inf, "absmax": 0}[op]).requires_grad_()

    def step(extremum, x):
        out = extremum(x)
        return out, torch.autograd.grad(out, x, torch.full_like(out, 1024))[0]

    actual, launches = run(running, lambda x: step(lambda x: getattr(triton_ops, op)(x, axes), x), x)
    assert feature(launches)
    reference = {"amax": torch.amax, "amin": torch.amin, "absmax": lambda x, axes: x.abs().amax(axes)}[op]
    expected = step(lambda x: reference(x, axes), x.detach().float().requires_grad_())
    assert_equal(actual, tuple(each.to(dtype) for each in expected))


@pytest.mark.parametrize("running", RUNNERS)
@pytest.mark.parametrize(
    ("op", "dtype"), [("amax", torch.float16), ("amin", torch.bfloat16), ("absmax", torch.bfloat16)], ids=str
)
def test_the_extremum_of_an_odd_row_is_found_at_either_end(running, op, dtype):
    """Each row has one that decides it, at another place among the stragglers and the vectors beside them."""
    x = torch.rand(64, 515).to(dtype)
    places = torch.arange(64) // 2 - 16
    x[torch.arange(64), places] = torch.tensor([2, -2, math.nan], dtype=dtype).repeat(22)[:64]
    result, launches = run(running, lambda x: getattr(triton_ops, op)(x, 1), x)
    assert peels(launches)
    assert_equal(result, x.abs().amax(1) if op == "absmax" else getattr(x, op)(1))
