"""What the tests share: the device, and proof that kernels ran."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

from triton_ops.runtime import launcher

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ROOT = Path(__file__).resolve().parents[2]
TARGETS_WITH_TABLES = ("sm_80", "sm_90", "sm_100", "gfx942")

without_gpu = pytest.mark.skipif(DEVICE != "cpu", reason="stands in for a GPU, or needs there to be none")
interpreted = pytest.mark.skipif(DEVICE != "cpu", reason="needs the interpreter, to trace or to run single programs")


@contextlib.contextmanager
def kernels_run(count=None):
    """Yields the launches made inside. Fails unless there were exactly `count`, or by default at least one."""
    launches = []
    with launcher.observe(lambda launch, tensors: launches.append(launch)):
        yield launches
    names = [launch.kernel for launch in launches]
    expected = "some" if count is None else count
    assert names if count is None else len(names) == count, f"expected {expected} launches, got {names}"


@contextlib.contextmanager
def force_config(config):
    """A block in which every call, in any thread, has these block sizes."""
    with mock.patch.object(launcher.active.runtime, "config", config):
        yield


def clear_caches():
    launcher.active.runtime.clear()


def randn(*shape, dtype=torch.float32, requires_grad=False):
    return torch.randn(shape, device=DEVICE).to(dtype).requires_grad_(requires_grad)


def small_integers(*shape, dtype=torch.float32, requires_grad=False):
    """Values with many ties, whose sums are exact."""
    return torch.randint(-3, 4, shape, device=DEVICE).to(dtype).requires_grad_(requires_grad)


def reversed_in_memory(x):
    """The same values, with the first axis innermost. Anything but a tensor passes through."""
    if not isinstance(x, torch.Tensor) or x.layout is not torch.strided:
        return x
    order = list(reversed(range(x.dim())))
    return x.detach().permute(order).contiguous().permute(order).requires_grad_(x.requires_grad)


def as_list(value):
    return list(value) if isinstance(value, list | tuple) else [value]


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def run_python(*arguments, interpret, cwd=ROOT, **environment):
    """Run this Python in a new process, and return what it printed."""
    inherited = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    variables = {
        **inherited,
        "PYTHONPATH": str(ROOT),
        **({"TRITON_INTERPRET": "1"} if interpret else {}),
        **environment,
    }
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
