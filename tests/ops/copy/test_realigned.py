"""Copies of narrow elements that do not line up: right, in whole registers, and never outside a storage."""

import contextlib
import itertools
import random
from unittest import mock

import pytest
import torch

import triton_ops
from tests.ops.kernels.properties.cases import CASES, FIRST_SEED
from tests.support import DEVICE, as_list, assert_equal, force_config, interpreted, kernels_run
from tests.support.calls.awkward import Copy, random_copy, tight
from tests.support.emulator.executor import emulating
from triton_ops.explain import record_plans
from triton_ops.ops.copy.plan import realign
from triton_ops.runtime.hardware import TARGETS
from triton_ops.tiling.launch import Config

SMALL = Config(2048, 1)
CONFIGS = (SMALL, SMALL, Config(8192, 2), Config(8192, 4), Config(16384, 8))


def contiguous(shape, strides, dtype=torch.int8, lead=0):
    return lambda: Copy("", [tight(shape, strides, dtype, lead)], triton_ops.contiguous, torch.clone)


def along_rows(op, shape, *arguments, dtype=torch.int8, lead=0):
    def make():
        x = tight(shape, (shape[1], 1), dtype, lead)
        return Copy(
            "", [x], lambda x: getattr(triton_ops, op)(x, *arguments, 1), lambda x: getattr(x, op)(*arguments, 1)
        )

    return make


def flipped_rows():
    x = tight((1501, 3), (3, 1), torch.int8, 1)
    return Copy("", [x], lambda x: triton_ops.flip(x, 0), lambda x: x.flip(0))


def concat(rows, widths, dtype=torch.int8, lead=0):
    def make():
        pieces = [tight((rows, width), (width, 1), dtype, lead) for width in widths]
        return Copy("", pieces, lambda *xs: triton_ops.concat(xs, 1), lambda *xs: torch.cat(xs, 1))

    return make


def split(rows, widths, dtype):
    def make():
        x = tight((rows, sum(widths)), (sum(widths), 1), dtype)
        return Copy("", [x], lambda x: triton_ops.split(x, widths, 1), lambda x: x.split(widths, 1))

    return make


# Each with what its plan must say, so that together they take every branch.
BRANCHES = {
    "crop": (contiguous((5, 1024), (1033, 1), lead=3), {"method": "runs", "depth": 1, "target_bytes": 16}),
    "flip": (along_rows("flip", (3, 2051)), {"method": "runs", "depth": 1, "target_bytes": 0, "head": False}),
    "concat": (concat(9, (601, 1, 350), lead=1), {"method": "runs", "depth": 1, "target_bytes": 0, "head": True}),
    "short runs": (contiguous((200, 19), (90, 1), lead=1), {"method": "runs", "depth": 2}),
    "shorter runs": (contiguous((400, 5), (90, 1), torch.int16), {"method": "runs", "depth": 3}),
    "roll": (along_rows("roll", (3, 1501), 7, dtype=torch.int16), {"method": "runs", "depth": 2}),
    "aligned transpose": (contiguous((80, 48), (1, 80)), {"source_bytes": 16, "target_bytes": 16}),
    "odd target": (contiguous((40, 131), (1, 40)), {"method": "transpose", "source_bytes": 4, "target_bytes": 0}),
    "odd source": (contiguous((37, 100), (1, 37), lead=2), {"source_bytes": 0, "target_bytes": 4}),
    "odd halves": (contiguous((2, 37, 67), (2500, 1, 37), torch.int16, 1), {"source_bytes": 0, "target_bytes": 0}),
    "rows of two axes": (contiguous((10, 6, 125), (1, 10, 60)), {"method": "transpose", "even": False}),
    "columns of two axes": (contiguous((63, 17, 15), (1, 63, 1100)), {"method": "transpose"}),
    "cropped pixels": (contiguous((3, 8, 224), (1, 768, 3), lead=7), {"record": 3, "target_bytes": 16}),
    "odd images": (contiguous((2, 3, 1021), (4085, 1, 4), lead=1), {"record": 3, "pitch": 4, "target_bytes": 0}),
    "dropped alpha": (contiguous((2001, 3), (4, 1)), {"method": "periods", "target_bytes": 0, "head": False}),
    "mirrored pixels": (flipped_rows, {"method": "periods", "descending": True, "head": True}),
    "joined bytes": (concat(303, (7, 1, 12)), {"method": "lists"}),
    "joined words": (concat(70, (9, 11), torch.int32), {"method": "lists"}),
    "cut halves": (split(201, [3, 5, 2, 1, 4], torch.int16), {"method": "lists"}),
    "rolled records": (along_rows("roll", (600, 6), 1, dtype=torch.int16, lead=1), {"method": "periods", "head": True}),
}


def plan_of(launch):
    return launch.arguments()[-2]._asdict() if launch.kernel in ("realigned_copy", "regroup") else {}


def check(copy, config, running):
    """Returns how it was planned."""
    with force_config(config), running(copy.inputs), kernels_run(1) as launches:
        results = copy.ours(*copy.inputs)
    for result, expected in zip(as_list(results), as_list(copy.theirs(*copy.inputs)), strict=True):
        assert_equal(result, expected)
    return plan_of(launches[0])


def watching(target):
    from tests.support.tracing import watch_memory

    return lambda inputs: watch_memory(inputs, hardware=TARGETS[target])


def random_copies(seed, count, target):
    def is_realigned(copy, config):
        plans = [plan for plan in record_plans(copy.ours, *copy.inputs) if not isinstance(plan, str)]
        return any(plan_of(launch) for plan in plans for launch in plan.schedule(config, TARGETS[target]).launches)

    rng = random.Random(seed)
    configs = (rng.choice(CONFIGS) for _ in itertools.count())
    drawn = ((random_copy(rng, config.block_bytes * rng.randint(1, 6) // 2), config) for config in configs)
    return itertools.islice((pair for pair in drawn if is_realigned(*pair)), count)


@interpreted
@pytest.mark.parametrize("name", BRANCHES)
def test_every_branch_stays_within_its_storages(name):
    make, planned = BRANCHES[name]
    assert planned.items() <= check(make(), SMALL, watching("sm_90")).items()


@pytest.mark.gpu
@pytest.mark.parametrize("name", BRANCHES)
def test_every_branch_on_the_device(name):
    copy = BRANCHES[name][0]()

    def moved(x):
        lead, elements = x.data_ptr() % 16 // x.itemsize, x.new_empty(0).set_(x.untyped_storage())
        return torch.cat([x.new_zeros(lead), elements]).to(DEVICE).as_strided(x.shape, x.stride(), lead)

    for _ in range(2):
        assert check(copy._replace(inputs=list(map(moved, copy.inputs))), SMALL, lambda _: contextlib.nullcontext())


@interpreted
@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_random_copies(target):
    for copy, config in random_copies(f"{FIRST_SEED} {target}", CASES // 30, target):
        print(copy.description, config)
        assert check(copy, config, watching(target))


@pytest.mark.compiler
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in ("flip", "odd images") else (pytest.mark.slow, pytest.mark.sampled(3)))
        for name in BRANCHES
    ],
)
def test_every_branch_as_compiled(name):
    make, planned = BRANCHES[name]
    assert {**planned, "native": True}.items() <= check(make(), SMALL, lambda _: emulating()).items()


@pytest.mark.compiler
@pytest.mark.parametrize(
    "name", ["odd target", *[pytest.param(name, marks=pytest.mark.slow) for name in ("flip", "dropped alpha")]]
)
def test_the_portable_byte_permutation_as_compiled(name):
    with mock.patch.object(realign, "has_byte_permutation", lambda hardware: False):
        assert check(BRANCHES[name][0](), SMALL, lambda _: emulating())["native"] is False


@pytest.mark.compiler
@pytest.mark.exhaustive
def test_random_copies_as_compiled():
    for copy, config in random_copies(FIRST_SEED, CASES // 24, "sm_90"):
        print(copy.description, config)
        assert check(copy, config, lambda _: emulating())
