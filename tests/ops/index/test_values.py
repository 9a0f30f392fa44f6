"""What docs/indexing.md promises of values."""

import math

import pytest
import torch

import triton_ops
from tests.ops.index import oracle
from tests.ops.index.calls import ints, new_memory_is_junk
from tests.ops.index.watch import bytes_of, watching
from tests.runtime.conftest import machine, tuning_folder  # noqa: F401
from tests.support import DEVICE, assert_equal, force_config, interpreted, kernels_run, randn, small_integers
from tests.support.calls.views import sparse_zeros
from tests.support.fake_gpu import table_path
from triton_ops.ops.index.plan import sums
from triton_ops.runtime import tables, tuning
from triton_ops.tiling.launch import Config


@pytest.mark.parametrize(("dtype", "expected"), [(torch.bfloat16, 3008), (torch.float16, 3000)], ids=str)
def test_the_gradient_of_a_row_that_is_looked_up_3000_times(dtype, expected):
    table = randn(3, 8, dtype=dtype, requires_grad=True)
    rows = triton_ops.index_select(table, ints([1] * 3000))
    with kernels_run() as launches:
        rows.sum().backward()
    assert table.grad.tolist() == [[0] * 8, [expected] * 8, [0] * 8]
    assert max(launch.trips for launch in launches) <= 8, "the row was not shared out"


def test_x_is_part_of_the_one_rounding():
    x, value = torch.ones(1, device=DEVICE).bfloat16(), torch.tensor([256, 1], device=DEVICE).bfloat16()
    with kernels_run():
        assert triton_ops.index_add(x, ints([0, 0]), value).item() == 258
        assert triton_ops.index_add(x, ints([0, 0]), value, out=x).item() == 258


def test_a_changing_alpha_and_index_are_followed():
    x, value = small_integers(4, 8), small_integers(3, 8)
    index = ints([0, 0, 0])
    for alpha, entries in ((0.5, [3, 1, 3]), (-2.0, [0, 2, 1]), (0.5, [2, 2, 2])):
        with kernels_run():
            actual = triton_ops.index_add(x, index.copy_(ints(entries)), value, alpha=alpha)
        assert_equal(actual, x.index_add(0, index, value, alpha=alpha))


def test_a_nan_harms_only_its_own_sum():
    index, value = torch.arange(200, device=DEVICE) // 50, small_integers(200, 8)
    value[50, 0], value[99, 1], index[120], value[120] = math.nan, math.inf, -1, math.nan
    with kernels_run():
        actual = triton_ops.index_select_grad(torch.empty(5, 8), index, value, skip_negative=True)
    assert_equal(actual, oracle.index_select_grad(actual, index, value))
    assert (~actual.isfinite()).nonzero().tolist() == [[1, 0], [1, 1]]


def test_no_block_size_changes_a_bit():
    value, weights, index = randn(150, 16), randn(150), torch.randint(3, (150,), device=DEVICE)
    rows, slots, _, _ = triton_ops.moe_route(index.view(15, 10), 3)

    def results():
        y, factors = value.detach().requires_grad_(), weights.view(15, 10).detach().requires_grad_()
        tokens = triton_ops.moe_unpermute(y, rows, slots, factors)
        segments = triton_ops.segment_sum(value, ints([0, 90, 150]), None, weights)
        return segments, tokens, *torch.autograd.grad(tokens, (y, factors), value[:15])

    expected = results()
    for config in (Config(1024, 1), Config(8192, 4)):
        with force_config(config), kernels_run():
            assert_equal(results(), expected)


@interpreted
def test_a_sum_in_place_touches_only_the_rows_that_are_named():
    x, index, value = small_integers(50, 8), ints([7, 3, 7, -1]), small_integers(4, 8)
    expected = oracle.index_add(x, index, value)
    with watching([index, value]) as watch, kernels_run():
        assert triton_ops.index_add(x, index, value, skip_negative=True, out=x) is x
    assert_equal(x, expected)
    assert x._version == 1
    named, skipped = {*bytes_of(x[3]), *bytes_of(x[7])}, set(bytes_of(value[3]))
    for reached in (watch.read[-1], watch.written[-1]):
        assert set(reached) & {*bytes_of(x), *skipped} == named


@pytest.mark.parametrize("with_x", [False, True])
def test_a_large_result_is_written_once(with_x, monkeypatch):
    monkeypatch.setattr(sums, "SMALL_CALL_BYTES", 1)
    x, index, value = small_integers(30, 32), torch.randint(30, (20,), device=DEVICE), small_integers(20, 32)
    with kernels_run() as launches, new_memory_is_junk():
        actual = (triton_ops.index_add if with_x else triton_ops.index_select_grad)(x, index, value)
    assert_equal(actual, (x * with_x).index_add(0, index, value))
    assert any("unnamed" in launch.arguments() for launch in launches)


@interpreted
def test_a_sum_in_place_is_right_on_the_call_that_would_tune_it(machine, monkeypatch):  # noqa: F811
    monkeypatch.setattr(tuning, "SMALLEST_TUNED_BYTES", 1024)
    machine.interprets = True
    x, index, value = small_integers(5, 16), torch.randint(5, (40,)), small_integers(40, 16)
    expected = x.index_add(0, index, value)
    with kernels_run() as launches:
        triton_ops.index_add(x, index, value, out=x)
    assert_equal(x, expected)
    assert [each.launch for each in machine.started] == launches and not machine.timings

    # Out of place it is timed, and the call in place then takes that winner.
    machine.cost = lambda launch: 20.0 if launch.tile == launches[-1].tile else 5.0
    expected = x.index_add(0, index, value)
    assert_equal(triton_ops.index_add(x, index, value), expected)
    (winner,) = tables.read_table(table_path()).values()
    machine.restart()
    with kernels_run() as tuned:
        triton_ops.index_add(x, index, value, out=x)
    assert_equal(x, expected)
    assert winner.measured and tuned[-1].tile != launches[-1].tile and not machine.timings


def test_a_destination_that_is_not_x():
    x, index, value = small_integers(4, 3), ints([2, 2]), small_integers(2, 3)
    out = torch.empty(3, 4, dtype=torch.float16, device=DEVICE).t()
    with kernels_run():
        triton_ops.index_add(x, index, value, out=out)
    assert_equal(out, x.index_add(0, index, value).half())


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_a_write_by_slot_converts_as_copy_does(dtype):
    keys = torch.tensor([0.3, -448, 1e4, 1e6, math.inf, -0.0, 1e-3, 17], device=DEVICE).bfloat16().view(1, 8)
    cache = torch.zeros(3, 8, dtype=dtype, device=DEVICE)
    with kernels_run(1):
        assert triton_ops.index_copy_(cache, ints([2]), keys) is cache
    assert_equal(cache[2:].view(torch.uint8), triton_ops.cast(keys, dtype).view(torch.uint8))
    assert not cache[:2].view(torch.uint8).any()


def test_where_a_slot_repeats_each_element_comes_from_one_of_its_rows():
    source, cache = randn(5, 8), torch.zeros(2, 8, device=DEVICE)
    with kernels_run(1):
        triton_ops.index_copy_(cache, ints([1] * 5), source)
    assert (cache[1] == source).any(0).all() and not cache[0].any()


@interpreted
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_an_index_times_a_stride_may_pass_32_bits(dtype):
    table = sparse_zeros((1 << 32) + (1 << 17), torch.int8).view(-1, 1 << 16)[:, :16]
    index, value = torch.tensor([65537, 40000, 65537], dtype=dtype), small_integers(3, 16, dtype=torch.int8)
    with kernels_run() as launches:
        triton_ops.index_copy_(table, index[:2], value[:2])
        triton_ops.index_add(table, index, value, out=table)
        taken = triton_ops.index_select(table, index)
        summed = triton_ops.segment_sum(table, ints([0, 3]), index)
        combined = triton_ops.moe_unpermute(table, index[None], ints([0]).expand(len(table)))
    expected = torch.stack([2 * value[0] + value[2], 2 * value[1], 2 * value[0] + value[2]])
    assert_equal((table[index], taken), (expected, expected))
    assert_equal((summed, combined), (expected.sum(0, True, dtype=torch.int8),) * 2)
    assert launches[-1].index_bits == 64


def test_the_documented_routing():
    with kernels_run(1):
        results = triton_ops.moe_route(ints([[1, 0], [1, 9]]), 2, 2)
    expected = [[2, 0], [3, -1]], [1, -1, 0, 2, -1, -1], [0, -1, 1, 1, -1, -1], [0, 2, 4]
    assert_equal(results, tuple(ints(each).int() for each in expected))


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("tokens", "launches"), [(8, 1), (20, 3)])
def test_1024_experts_and_32_choices(tokens, launches):
    ids = torch.randint(1024, (tokens, 32), device=DEVICE)
    ids[0, :4] = ints([1023, 1023, (1 << 32) + 5, -(1 << 32)])
    with kernels_run(launches):
        results = triton_ops.moe_route(ids, 1024, 4)
    assert_equal([each.cpu() for each in results], list(oracle.moe_route(ids, 1024, 4)))
    x = small_integers(tokens, 8)
    with kernels_run(2):
        back = triton_ops.moe_unpermute(triton_ops.moe_permute(x, *results[:2]), *results[:2])
    assert_equal(back, x * (results[0] >= 0).sum(1, True))


def test_rows_without_a_choice_and_dropped_weights_are_never_used():
    rows, slots, _, _ = triton_ops.moe_route(ints([[1, 0], [1, 9]]), 2, 2)
    y = small_integers(6, 8).masked_fill(slots[:, None] < 0, math.nan).requires_grad_()
    weights = small_integers(2, 2).masked_fill(rows < 0, math.nan).requires_grad_()
    with kernels_run(2), new_memory_is_junk():
        tokens = triton_ops.moe_unpermute(y, rows, slots, weights)
        gradients = torch.autograd.grad(tokens, (y, weights), torch.ones_like(tokens))
    assert all(each.isfinite().all() for each in (tokens, *gradients))
    assert not gradients[0][slots < 0].any() and gradients[1][1, 1] == 0


def test_an_aligned_buffer_is_quantised_as_its_experts_are_apart():
    x, ids = randn(5, 16, dtype=torch.bfloat16), ints([[0, 2], [2, 1], [0, 2], [2, 7], [1, 0]])
    rows, slots, _, offsets = triton_ops.moe_route(ids, 3, 16)
    with kernels_run():
        _, scale = triton_ops.fp8_quantize(triton_ops.moe_permute(x, rows, slots).mT, [1, 16])
    assert offsets.tolist() == [0, 16, 32, 48]
    for expert in range(3):
        assert_equal(scale[:, expert, None], triton_ops.fp8_quantize(x[(ids == expert).any(1)].mT, [1, 16])[1])
