"""What the fp8 kernels compile to."""

import itertools
import random

import pytest
import torch

import triton_ops
from benchmarks.static import clearing, ours
from benchmarks.workloads import FP8, load
from tests.ops.fp8 import oracle
from tests.ops.fp8.calls import FAMILIES, random_call, values
from tests.ops.fp8.oracle import assert_same_bits
from tests.ops.kernels.test_random_calls import SHARED_BYTES, parameter_bytes
from tests.support import force_config, kernels_run
from tests.support.emulator.executor import emulating
from triton_ops.explain import record_plans
from triton_ops.explain.report import compile_plan
from triton_ops.runtime import tables
from triton_ops.runtime.hardware import TARGETS
from triton_ops.tiling.launch import Config

pytestmark = pytest.mark.compiler
slow = pytest.mark.slow
X = torch.empty(4096, 4096, dtype=torch.bfloat16, device="meta")


@pytest.mark.parametrize(
    "workload",
    [
        pytest.param(each, marks=() if "pair" in each.name else (slow, pytest.mark.sampled(3)))
        for each in load("16k|long|expert", FP8)
    ],
    ids=lambda workload: workload.name,
)
def test_workloads_clear_with_128_bit_loads(workload):
    row = ours.measure(workload, None, ["sm_90"])
    assert not clearing.misses(row) and row["load_bits"] == 128


@slow
@pytest.mark.parametrize(
    ("target", "narrow", "instruction", "is_used"),
    [
        ("sm_80", torch.float8_e4m3fn, "e4m3x2", False),
        ("sm_89", torch.float8_e5m2, "cvt.rn.satfinite.e5m2x2.f32", True),
        ("sm_100", torch.float8_e4m3fn, "cvt.rn.satfinite.e4m3x2.f32", True),
        ("gfx942", torch.float8_e4m3fnuz, "v_cvt_pk_fp8_f32", True),
        ("gfx942", torch.float8_e4m3fn, "v_cvt_pk_fp8_f32", False),
    ],
    ids=str,
)
def test_the_hardware_converts_where_it_has_the_format(target, narrow, instruction, is_used):
    (launch,) = triton_ops.explain(triton_ops.fp8_quantize, X, [1, 128], dtype=narrow, target=target).launches
    assert (instruction in launch.asm["amdgcn" if target == "gfx942" else "ptx"]) == is_used
    assert launch.code.spill_bytes == 0


def check_fits(launch):
    hardware = TARGETS[launch.target]
    assert launch.record.num_warps * hardware.warp_size <= 1024
    assert launch.shared_bytes <= SHARED_BYTES[launch.target] and parameter_bytes(launch.asm) <= 4096


@slow
@pytest.mark.parametrize("family", FAMILIES)
def test_candidates_compile(family):
    (plan,) = record_plans(triton_ops.fp8_quantize, X if family == "fp8" else X.mT, [1, 32])
    assert plan.family == family
    for config, target in zip(tables.candidates(family)[2::2], itertools.cycle(["sm_120", "gfx942", "sm_100"])):
        check_fits(*compile_plan(plan, target, config))


@slow
@pytest.mark.parametrize("op", ["fp8_quantize_pair", "fp8_split_quantize", "fp8_dequantize"])
def test_random_calls_compile_for_amd(op):
    call = random_call(random.Random(f"amd {op}"), op, device="cpu")
    print(call)
    launches = [launch for plan in record_plans(call.run) for launch in compile_plan(plan, "gfx942", call.config)]
    assert launches
    for launch in launches:
        check_fits(launch)


@slow
@pytest.mark.parametrize("block", [[1, 128], [1, -1]])
def test_a_pair_of_large_tiles_in_the_emulator(block):
    """Past a megabyte, so with the binaries of the workloads, and ragged on both edges."""
    x = values((528, 528), torch.bfloat16, "cpu")
    with emulating(), kernels_run():
        actual = triton_ops.fp8_quantize_pair(x, block, scale_layout="column")
    assert_same_bits(actual, oracle.OPS["fp8_quantize_pair"](x, block))


@pytest.mark.parametrize("edge", [16, 32])
def test_square_blocks_side_by_side_in_a_tile(edge):
    """A block's threads are then not numbered together, which a single reduction needs on Triton 3.6."""
    x = values((edge, 128), torch.bfloat16, "cpu")
    with emulating(), force_config(Config(x.nbytes, 4)), kernels_run(1) as launches:
        actual = triton_ops.fp8_quantize(x, [edge, edge])
    assert launches[0].tile == x.shape
    assert_same_bits(actual, oracle.OPS["fp8_quantize"](x, [edge, edge]))


@slow
def test_uneven_sections_in_the_emulator():
    x, sections = values((2560, 160), torch.bfloat16, "cpu").mT, [128 * (piece % 3) for piece in range(21)]
    sections[-1] -= 128
    with emulating(), kernels_run(1):
        actual = triton_ops.fp8_split_quantize(x, sections, [1, 128])
    assert_same_bits(actual, oracle.OPS["fp8_split_quantize"](x, sections, [1, 128]))
