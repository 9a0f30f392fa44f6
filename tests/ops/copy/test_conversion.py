"""Every value of each narrow float, and the hard values of the wider dtypes, in every other dtype."""

import contextlib

import pytest
import torch

import triton_ops
from tests.support import DEVICE, force_config, kernels_run
from tests.support.calls.expected import Converted
from tests.support.calls.generator import FLOAT8, FLOATS, INTEGERS, STORAGE_ONLY
from tests.support.emulator.executor import emulating
from triton_ops.tiling.launch import Config

ALL_FLOATS = (*FLOATS, *FLOAT8, torch.float8_e8m0fnu)
ALL_INTEGERS = (*INTEGERS, *STORAGE_ONLY[2:])


def hard_values(dtype):
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if dtype.itemsize <= 2:
        return torch.arange(1 << 8 * dtype.itemsize).to({1: torch.int8, 2: torch.int16}[dtype.itemsize]).view(dtype)
    if dtype.is_floating_point:
        # At and beside what is halfway between two values of a narrower float.
        singles = ((torch.arange(1 << 13) * 524_309 % (1 << 20) << 12)[:, None] + torch.tensor([-1, 0, 1])).int()
        return singles.flatten().view(torch.float32).to(dtype) * (1 + torch.finfo(dtype).eps * (dtype == torch.float64))
    powers = 1 << torch.arange(8 * dtype.itemsize)
    near = ((powers[:, None] + powers)[..., None] + torch.tensor([-1, 0, 1])).flatten()
    return torch.cat([near, -near]).to({4: torch.int32, 8: torch.int64}[dtype.itemsize]).view(dtype)


def check(source, targets, device):
    x = hard_values(source).to(device)
    assert targets
    for target in targets:
        with kernels_run(1):
            Converted(x, target).check(triton_ops.cast(x, target))


@pytest.mark.gpu_suite
@pytest.mark.parametrize("source", ALL_FLOATS + ALL_INTEGERS, ids=str)
def test_to_every_dtype(source):
    # Few programs interpret sooner.
    with force_config(Config(1 << 17, 16)) if DEVICE == "cpu" else contextlib.nullcontext():
        check(source, ALL_FLOATS + ALL_INTEGERS, DEVICE)


@pytest.mark.parametrize("source", ALL_FLOATS + ALL_INTEGERS, ids=str)
def test_plain_pytorch(source, without_kernels):
    x = hard_values(source)
    for target in ALL_FLOATS + ALL_INTEGERS:
        Converted(x, target).check(triton_ops.cast(x, target))


@pytest.mark.sampled(2)
@pytest.mark.compiler
@pytest.mark.slow
@pytest.mark.parametrize("source", ALL_FLOATS + ALL_INTEGERS, ids=str)
def test_emulated(source):
    """A conversion passes through one wide number, so each dtype is read and written beside a few others."""
    others = ALL_FLOATS + ALL_INTEGERS if source == torch.bfloat16 else (torch.float32, torch.int64)
    if source in (torch.float16, torch.float32, torch.float64, torch.int64):
        others = (*FLOATS, torch.float8_e4m3fn, torch.uint64, torch.bool)
    with emulating():
        check(source, [other for other in others if other != source], "cpu")
