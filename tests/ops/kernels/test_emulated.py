"""The compiled sm_90 code gives the right values. Compiling takes most of the time, so the cases are few."""

import itertools
import math
import random
from unittest import mock

import numpy as np
import pytest
import torch

import triton_ops
from benchmarks.workloads import load
from tests.ops.kernels.properties.cases import CASES, FIRST_SEED, cases_for_every_variant, is_quick, random_case
from tests.ops.kernels.properties.checks import check_emulated
from tests.support import assert_equal, force_config, kernels_run
from tests.support.calls.generator import ARITHMETIC_OPS, OPS, quiet_about_complex
from tests.support.calls.settings import Setting, random_setting
from tests.support.emulator.executor import TARGET, emulating
from tests.support.emulator.threads import Threads
from tests.support.reduced_workloads import STAY_LARGE, check_at_a_reduced_size
from triton_ops.cli import catalogue, check
from triton_ops.tiling.launch import Config
from triton_ops.tiling.layout import VECTOR_BYTES

pytestmark = [pytest.mark.compiler, quiet_about_complex]

SHARES = 4
# Nearly every random case compiles a binary of its own, so there is one for every 40 that are interpreted.
RANDOM_CASES = math.ceil(CASES / 40)
ROUNDS = math.ceil(RANDOM_CASES / 10)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int16, torch.int8, torch.uint8], ids=str)
@pytest.mark.parametrize("op", ["amax", "amin"])
def test_masked_lanes_never_win_an_extremum(op, dtype):
    """For NVIDIA, Triton sign-extends a constant `other` over all the elements that share a register."""
    # Rows of 40 load as vectors, and leave lanes of their tile masked. Neither 0 nor -1 may get in from those.
    x = torch.randint(2, 100, (8, 40))
    x = (-x if op == "amax" and dtype.is_signed else x).to(dtype)
    with emulating(), kernels_run(1) as launches:
        result = getattr(triton_ops, op)(x, 1)
    assert math.prod(launches[0].tile) > x.numel()
    assert_equal(result, getattr(x, op)(1))


@pytest.mark.parametrize("config", [Config(8192, 8), Config(65536, 16)], ids=str)
def test_a_few_rows_are_reduced_across_many_warps(config):
    """Triton 3.6 mixes up the warps of a reduction unless those along each axis are numbered together."""
    x = torch.randint(1, 9, (2, 8194)).half()[:, ::2]
    with emulating(), force_config(config), kernels_run(1):
        assert_equal(triton_ops.amax(x, 0), x.amax(0))


TILED_CALLS = {
    "transpose": lambda x: triton_ops.contiguous(x.t()),
    "row sums": lambda x: triton_ops.sum(x, 1),
    "odd rows": lambda x: triton_ops.contiguous(x[:, 1:]),
    "gaps": lambda x: triton_ops.contiguous(x[:, ::2]),
}


@pytest.mark.parametrize("name", TILED_CALLS)
def test_a_warp_runs_along_memory(name):
    """Across it, each thread would fetch a sector of its own. Left to choose, Triton's versions differ in this."""
    steps, addresses_of = [], Threads.addresses

    def addresses(threads, operand, space):
        found = addresses_of(threads, operand, space)
        if space == "global":
            steps.append(np.diff(found.astype(np.int64).reshape(-1, TARGET.warp_size)))
        return found

    with emulating(), force_config(Config(8192, 4)), mock.patch.object(Threads, "addresses", addresses):
        TILED_CALLS[name](torch.zeros(128, 256, dtype=torch.float16))
    assert (abs(np.concatenate(steps)) <= VECTOR_BYTES).mean() > 0.85


@pytest.mark.parametrize("share", range(SHARES))
def test_every_kernel_variant(share):
    for case in cases_for_every_variant()[share::SHARES]:
        print(case)
        check_emulated(case)


@pytest.mark.slow
@pytest.mark.sampled(3)
@pytest.mark.parametrize("case", catalogue.CASES, ids=lambda case: f"{case.op}-{case.dtype}")
def test_cases_of_the_check_command(case):
    with emulating(), kernels_run():
        check.check_case(case, torch.device("cpu"))


@pytest.mark.slow
@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "workload", [w for w in load() if w.name not in STAY_LARGE], ids=lambda workload: workload.name
)
def test_workloads_at_a_reduced_size(workload):
    with emulating():
        check_at_a_reduced_size(workload, "cpu")


def random_cases(seed):
    rng = random.Random(seed)
    while True:
        config, hardware = random_setting(rng)
        setting = Setting(config, TARGET._replace(multiprocessors=hardware.multiprocessors))
        # Arithmetic gives a compiler more to get wrong than copying does.
        case = random_case(rng, rng.choice(OPS + ARITHMETIC_OPS), setting, device="cpu")
        if case.launches and is_quick(case):
            yield case


@pytest.mark.slow
@pytest.mark.parametrize("round_seed", range(FIRST_SEED, FIRST_SEED + ROUNDS))
def test_random_calls(round_seed):
    for case in itertools.islice(random_cases(round_seed), math.ceil(RANDOM_CASES / ROUNDS)):
        print(case)
        check_emulated(case)
