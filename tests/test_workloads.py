"""Every benchmark workload gives PyTorch's result, through the kernels that it launches at full size."""

import contextlib
from unittest import mock

import pytest
import torch

from benchmarks.scaling import kernels_of, reduce_size
from benchmarks.schedules import code_of
from benchmarks.workloads import AWKWARD, as_list, disagreement, load
from tests.support import DEVICE, kernels_run
from triton_ops.cli.calls import random_values
from triton_ops.runtime import launcher


def tied_values(count, dtype, device):
    return torch.randint(-3, 4, (count,), device=device).to(dtype)


@contextlib.contextmanager
def planning_for(executor, hardware, config):
    launcher.clear_caches()
    try:
        with mock.patch.object(executor(), "hardware", hardware), launcher.force_config(config):
            yield
    finally:
        launcher.clear_caches()


@pytest.mark.parametrize("workload", load(), ids=lambda workload: workload.name)
def test_values_at_a_reduced_size(workload):
    def executor():
        return launcher.executor_for(torch.empty(0, device=DEVICE).device)

    hardware = executor().hardware
    small, small_hardware, config = reduce_size(workload, hardware)
    # Ties test a gradient, and exact sums any reduction. They would hide an extremum that skips elements.
    inputs = small.inputs(DEVICE, tied_values if workload.op in ("amax_grad", "sum", "expand_grad") else random_values)
    with planning_for(executor, small_hardware, config), kernels_run() as launches:
        result = small.ours(*inputs)
    assert list(map(code_of, launches)) == kernels_of(workload, hardware, config)
    assert disagreement(small, result, small.pytorch(*inputs)) is None


@pytest.mark.parametrize("workload", load(), ids=lambda workload: workload.name)
def test_min_bytes_is_one_read_and_one_write(workload):
    outputs = as_list(workload.pytorch(*workload.inputs("meta")))
    assert workload.min_bytes == pytest.approx(workload.input_bytes + sum(out.nbytes for out in outputs), rel=1e-3)


def test_the_awkward_workloads_are_large_ones():
    large = {workload.name for workload in load() if workload.large}
    assert AWKWARD < large
    assert len(large - AWKWARD) == 28
