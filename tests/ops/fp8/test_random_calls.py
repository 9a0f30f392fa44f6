"""Random calls give the oracle's bits, and their accesses stay inside their tensors and write each byte once."""

import contextlib
import random

import pytest
import torch

from tests.ops.fp8.calls import OPS, random_call
from tests.ops.fp8.oracle import assert_same_bits, tensors_of
from tests.support import DEVICE, force_config, kernels_run, without_gpu
from tests.support.emulator.executor import emulating
from triton_ops.runtime.hardware import TARGETS


def check(call):
    print(call)
    expected = call.expected()
    launches = None if any(x.numel() for x in tensors_of(expected)) else 0
    with force_config(call.config) if call.config else contextlib.nullcontext(), kernels_run(launches):
        actual = call.run()
    assert_same_bits(actual, expected)
    return actual


def check_watched(rng, op):
    call = random_call(rng, op)
    if DEVICE != "cpu":
        return check(call)
    from tests.support.tracing import watch_memory

    with watch_memory(call.inputs, hardware=TARGETS[rng.choice(("sm_90", "sm_90", "sm_80", "gfx942"))]):
        return check(call)


@pytest.mark.gpu_suite
@pytest.mark.parametrize("op", OPS)
def test_a_few(op):
    rng = random.Random(op)
    for _ in range(2):
        check_watched(rng, op)


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
def test_many(op):
    rng = random.Random(f"many {op}")
    for _ in range(8):
        check_watched(rng, op)


@pytest.mark.slow
@pytest.mark.compiler
@pytest.mark.parametrize("op", OPS)
def test_compiled_code_in_the_emulator(op):
    rng = random.Random(f"emulated {op}")
    for _ in range(2):
        with emulating():
            check(random_call(rng, op, device="cpu"))


@without_gpu
@pytest.mark.parametrize("op", OPS)
def test_the_reference_path_has_the_same_bits_and_strides(op, without_kernels):
    rng = random.Random(f"reference {op}")
    for _ in range(25):
        call = random_call(rng, op, 3000)
        print(call)
        with kernels_run(0):
            actual = call.run()
        assert_same_bits(actual, call.expected())
        column_major = call.options.get("scale_layout") == "column"
        for x in tensors_of(actual):
            assert (x.mT if column_major and x.dtype == torch.float32 else x).is_contiguous()
