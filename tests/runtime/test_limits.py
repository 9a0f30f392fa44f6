"""The limits on rank and list length, and what the runtime keeps between calls."""

import cProfile
import functools
import gc
import hashlib
import re
import weakref

import pytest
import torch

import triton_ops
from tests.runtime.calls import FAMILY_CALLS, deterministic_algorithms, large, launches_of
from tests.support import DEVICE, assert_equal, force_config, kernels_run, randn, run_python, small_integers
from triton_ops.explain import record_plans
from triton_ops.ops.arguments import MAX_RANK
from triton_ops.ops.copy.plan.strided import StridedCopy
from triton_ops.registration.library import MAX_LIST_LENGTH
from triton_ops.runtime import cache, launcher, tables
from triton_ops.tiling.launch import PARAMETER_LIMIT_BYTES, Config
from triton_ops.tiling.layout import make_track
from triton_ops.tiling.tracks import merged

LONG_LIST = 10_000


def alternate(x):
    return list(range(0, x.dim(), 2))


def tie_gradient(amax, x, axes):
    x = x.detach().requires_grad_()
    out = amax(x, axes)
    return torch.autograd.grad(out, x, out.detach())[0]


# Each takes `triton_ops` or `torch`, and x.
MANY_AXES_CALLS = {
    "reshape": lambda ops, x: ops.reshape(x, [-1]),
    "flip": lambda ops, x: ops.flip(x, alternate(x)),
    "roll": lambda ops, x: ops.roll(x, [1] * x.dim(), list(range(x.dim()))),
    "tile": lambda ops, x: ops.tile(x, [2, 1, 2]),
    "concat": lambda ops, x: ops.concat([x, x.transpose(0, 5)], 3),
    "last-axis concat": lambda ops, x: ops.concat([x, x.transpose(0, 5)], -1),
    "sum": lambda ops, x: ops.sum(x, alternate(x)),
    "amax gradient": lambda ops, x: tie_gradient(ops.amax, x, alternate(x)),
    "amax gradient of one axis": lambda ops, x: tie_gradient(ops.amax, x, [3]),
}


def unmergeable(rank, make):
    """Axes of size 2 whose strides are out of order and never double one another."""
    strides = [101 + 2 * (7 * axis % rank) for axis in range(rank)]
    x = make(sum(strides) + 1).as_strided([2] * rank, strides)
    assert len(merged(make_track(x.shape, x.stride()))) == rank
    return x


def on_meta(size):
    return torch.empty(size, device="meta")


@pytest.mark.sampled(3)
@pytest.mark.parametrize("call", MANY_AXES_CALLS)
def test_thirteen_axes_that_cannot_merge(call):
    x = unmergeable(13, small_integers)
    with kernels_run():
        result = MANY_AXES_CALLS[call](triton_ops, x)
    torch.testing.assert_close(result.cpu(), MANY_AXES_CALLS[call](torch, x.cpu()), rtol=2e-7, atol=0)


@pytest.mark.parametrize("call", MANY_AXES_CALLS)
def test_the_most_axes_fit_in_a_kernels_parameters(call):
    plans = record_plans(MANY_AXES_CALLS[call], triton_ops, unmergeable(MAX_RANK, on_meta))
    launches = [launch for plan in plans for launch in launches_of(plan)]
    assert launches
    assert max(launch.parameter_bytes for launch in launches) <= PARAMETER_LIMIT_BYTES
    assert max(launch.programs for launch in launches) < 1 << 31


@pytest.mark.compiler
@pytest.mark.parametrize("call", ["reshape", "amax gradient"])
def test_thirteen_axes_compile(call):
    explanation = triton_ops.explain(MANY_AXES_CALLS[call], triton_ops, unmergeable(13, on_meta))
    assert explanation.launches and all(launch.asm["cubin"] for launch in explanation.launches)


def test_the_highest_rank_runs():
    x = small_integers(*[2, 1, 1, 1] * (MAX_RANK // 4)).permute(*reversed(range(MAX_RANK)))
    with kernels_run(2):
        copy, total = triton_ops.contiguous(x), triton_ops.sum(x, 3)
    assert_equal(copy.cpu(), x.cpu())
    assert_equal(total.cpu(), x.cpu().sum(3))


def ones(rank):
    return torch.ones([1] * rank, device=DEVICE)


TOO_MANY_AXES = {
    "contiguous": lambda: triton_ops.contiguous(ones(MAX_RANK + 1)),
    "sum": lambda: triton_ops.sum(ones(MAX_RANK + 1)),
    "flip": lambda: triton_ops.flip(ones(MAX_RANK + 1), 0),
    "concat": lambda: triton_ops.concat([ones(MAX_RANK + 1)]),
    "reshape": lambda: triton_ops.reshape(ones(1), [1] * (MAX_RANK + 1)),
    "expand": lambda: triton_ops.expand(ones(1), [1] * (MAX_RANK + 1)),
    "tile": lambda: triton_ops.tile(ones(1), [1] * (MAX_RANK + 1)),
    "stack": lambda: triton_ops.stack([ones(MAX_RANK)]),
}
TOO_MANY_TENSORS = {
    "stack": lambda length: triton_ops.stack([ones(1)] * length),
    "concat": lambda length: triton_ops.concat([ones(1)] * length),
    "unstack_grad": lambda length: triton_ops.unstack_grad([ones(1)] + [None] * (length - 1)),
    "unstack": lambda length: triton_ops.unstack(ones(1).expand(length)),
    "split": lambda length: triton_ops.split(ones(1).expand(length), [1] * length),
    "split_with_num": lambda length: triton_ops.split_with_num(ones(1).expand(length), length),
}


@pytest.mark.parametrize("op", TOO_MANY_AXES)
def test_a_higher_rank_is_refused(op):
    with kernels_run(0), pytest.raises(RuntimeError, match=f"{op}: .* {MAX_RANK + 1} axes, and the limit is 32"):
        TOO_MANY_AXES[op]()


def calls_made(work, files=""):
    """A measure of work that does not depend on the machine. `files` is a pattern for the code that counts."""
    with cProfile.Profile() as profile:
        work()
    return sum(each.callcount for each in profile.getstats() if re.search(files, getattr(each.code, "co_filename", "")))


@pytest.mark.sampled(3)
@pytest.mark.parametrize("op", TOO_MANY_TENSORS)
def test_a_longer_list_is_refused_before_its_pieces_are_planned(op):
    def refused():
        with kernels_run(0), pytest.raises(RuntimeError, match=f"{op}: .* 100001 tensors, and the limit is 100000"):
            TOO_MANY_TENSORS[op](MAX_LIST_LENGTH + 1)

    assert 0 < calls_made(refused, r"triton_ops/(ops|primitives|plans|layout|shapes)") < MAX_LIST_LENGTH // 100


def join_unequal(length):
    pieces = [torch.empty(2, 8 + position % 50) for position in range(length)]
    return pieces, triton_ops.concat(pieces, 1)


def cut_equal(length):
    x = torch.empty(length, 16)
    return triton_ops.unstack(x), x


@pytest.mark.parametrize("call", [join_unequal, cut_equal])
def test_long_lists_take_linear_work_and_reach_every_piece(machine, call):
    short = calls_made(lambda: call(LONG_LIST // 10))
    machine.restart()
    tensors = []
    long = calls_made(lambda: tensors.extend(call(LONG_LIST)))
    pieces, whole = tensors

    assert long < 11 * short
    assert len(machine.started) == -(-LONG_LIST // 64)
    assert sum(started.launch.bytes_written for started in machine.started) == whole.nbytes
    passed = {address for started in machine.started for address in started.arguments[: len(started.launch.positions)]}
    assert passed == {tensor.data_ptr() for tensor in (*pieces, whole)}


@pytest.mark.exhaustive
def test_ten_thousand_tensors_through_the_kernels():
    x = randn(LONG_LIST, 2)
    with kernels_run(-(-LONG_LIST // 64)):
        result = triton_ops.stack(x.unbind(), 1)
    assert_equal(result, x.t())


def entries_in_unbounded_caches():
    cache_type = type(functools.cache(len))
    ours = [item for item in gc.get_objects() if type(item) is cache_type and "triton_ops" in str(item.__module__)]
    return sum(cache.cache_info().currsize for cache in ours if cache.cache_info().maxsize is None)


def test_caches_are_bounded(machine):
    most = cache.MOST_WEIGHT // cache.FIXED_WEIGHT
    x, before = torch.empty(2, 2 * most), entries_in_unbounded_caches()
    plans = sum(type(item) is StridedCopy for item in gc.get_objects())
    for length in range(2, most + 200):
        triton_ops.reshape(x[:, :length], [-1])
    machine.started.clear()
    gc.collect()

    assert 0 < len(launcher.active.runtime.calls) <= most
    assert 0 < sum(type(item) is StridedCopy for item in gc.get_objects()) - plans <= most
    assert entries_in_unbounded_caches() - before < 100


def freed_at_once(call, make):
    """Whether dropping a call's input and result frees both, without help from the cycle collector."""
    gc.disable()
    try:
        x = make()
        with kernels_run():
            result = call(x)
        storages = [weakref.ref(tensor.untyped_storage()) for tensor in (x, result)]
        assert all(storage() is not None for storage in storages)
        del x, result
        return all(storage() is None for storage in storages)
    finally:
        gc.enable()


@pytest.mark.parametrize("family", FAMILY_CALLS)
def test_planning_and_tuning_keep_no_tensor_alive(machine, family):
    assert freed_at_once(FAMILY_CALLS[family], large)
    assert machine.timings > 0


def digest_of_sums():
    x = torch.randn(1 << 14, 64, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    with deterministic_algorithms(), kernels_run(2):
        total = triton_ops.sum(x, 0)
    return hashlib.sha256(total.cpu().numpy().tobytes()).hexdigest()


@pytest.mark.slow
def test_deterministic_sums_repeat_bit_for_bit_in_another_process(tuning_folder):
    here, other = digest_of_sums(), Config(131072, 16)
    with force_config(other):
        assert digest_of_sums() != here, "block sizes must matter to these sums"

    executor = launcher.executor_for(torch.empty(0, device=DEVICE).device)
    (plan,) = record_plans(triton_ops.sum, torch.empty(1 << 14, 64, device="meta"), 0)
    target = executor.hardware.target
    assert tables.add_entries(
        tables.user_table_path(target, executor.name), target, {plan.bucket: tables.Entry(other, True)}
    )
    script = "from tests.runtime.test_limits import digest_of_sums; print(digest_of_sums())"
    assert run_python("-c", script, interpret=DEVICE == "cpu", PYTHONHASHSEED="1").strip() == here
