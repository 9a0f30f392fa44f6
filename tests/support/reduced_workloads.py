"""Runs a benchmark workload at a reduced size, through the kernels that it launches at full size."""

import copy

import torch

from benchmarks.scaling import bulk_code, kernels_of, reduce_size
from benchmarks.workloads import disagreement_on
from tests.support import force_config, kernels_run
from triton_ops.cli.calls import random_values
from triton_ops.runtime import launcher

# These keep their tiles only at sizes of megabytes, which take the interpreter and the emulator minutes.
STAY_LARGE = ("column_amax_grad", "fp8_amax_block128", "global_amax_grad", "splade_max_grad")


def _tied_values(count, dtype, device):
    return torch.randint(-3, 4, (count,), device=device).to(dtype)


def check_at_a_reduced_size(workload, device):
    executor = launcher.executor_for(torch.empty(0, device=device).device)
    hardware = executor.hardware
    small, small_hardware, config = reduce_size(workload, hardware)
    # Ties test a gradient, and exact sums any reduction. They would hide an extremum that skips elements.
    inputs = small.inputs(device, _tied_values if workload.op in ("amax_grad", "sum", "expand_grad") else random_values)
    smaller = copy.copy(executor)
    smaller.hardware = small_hardware
    with launcher.using(lambda device: smaller), force_config(config), kernels_run() as launches:
        problem = disagreement_on(small, small.ours, inputs)
    assert bulk_code(launches) == kernels_of(workload, hardware, config), "other kernels than at full size"
    assert problem is None, problem
