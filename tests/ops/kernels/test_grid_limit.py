"""A launch with more programs than a grid may have runs in parts."""

import pytest
import torch

import triton_ops
from tests.ops.fp8 import oracle
from tests.ops.fp8.oracle import assert_same_bits
from tests.ops.index.calls import KERNELS as INDEX_KERNELS
from tests.support import DEVICE, assert_equal, clear_caches, force_config, kernels_run, small_integers
from triton_ops.explain import record_plans
from triton_ops.families import kernels
from triton_ops.runtime import launcher
from triton_ops.runtime.hardware import TARGETS
from triton_ops.tiling.launch import Config, Hardware


def test_every_kernel_is_right_in_parts(monkeypatch):
    monkeypatch.setattr(Hardware, "most_programs", lambda self, num_warps: 2)
    clear_caches()
    x = small_integers(300, 280)
    top, mask = x.amax(), x == x.amax()
    try:
        with force_config(Config(8192, 4)), kernels_run() as launches:
            assert_equal(triton_ops.concat([x[:20], x[30:50], x[90:]]), torch.cat([x[:20], x[30:50], x[90:]]))
            assert_equal(triton_ops.stack([x[:20], x[30:50]], -1), torch.stack([x[:20], x[30:50]], -1))
            narrow = small_integers(2, 400, 45, dtype=torch.int8)
            assert_equal(triton_ops.concat(narrow.unbind(), 1), torch.cat(narrow.unbind(), 1))
            assert_equal(triton_ops.contiguous(x.char().t()), x.char().t())
            assert_equal(triton_ops.sum(x), x.sum())
            assert_equal(triton_ops.amax_grad(x, top, torch.ones_like(top)), mask / mask.sum())
            assert_equal(triton_ops.cumsum(x[:40], 1), x[:40].cumsum(1))
            scores = x[:40].clone().requires_grad_()
            triton_ops.logsumexp(scores, 1).sum().backward()
            torch.testing.assert_close(scores.grad, x[:40].softmax(1))
            tall = small_integers(520, 68)
            q, scale = triton_ops.fp8_quantize(tall, [-1, 1])
            assert_same_bits((q, scale), oracle.quantize(tall, [-1, 1]))
            assert_same_bits(triton_ops.fp8_dequantize(q, scale, [-1, 1]), oracle.dequantize(q, scale, [-1, 1]))
    finally:
        clear_caches()
    assert max(launch.programs for launch in launches) == 2
    in_parts = {launch.kernel for launch in launches if launch.first_program}
    assert in_parts == set(kernels()) - set(INDEX_KERNELS), "each kernel needs a call here, of three programs or more"


@pytest.mark.slow
def test_so_is_every_kernel_that_takes_an_index(monkeypatch):
    x, ids = small_integers(300, 40, requires_grad=True), torch.randint(20, (300, 2), device=DEVICE)

    def results():
        rows, slots, _, _ = triton_ops.moe_route(ids, 20)
        tokens = triton_ops.moe_unpermute(triton_ops.moe_permute(x, rows, slots), rows, slots, x[:, :2])
        sums = triton_ops.segment_sum(tokens, triton_ops.group_by(ids.flatten(), 600)[1], rows.flatten() // 2)
        return rows, sums, torch.autograd.grad(sums, x, torch.ones_like(sums))

    with launcher.using(lambda device: None):
        expected = results()
    monkeypatch.setattr(Hardware, "most_programs", lambda self, num_warps: 1)
    with launcher.using(), kernels_run() as launches:
        assert_equal(results(), expected)
    assert {launch.kernel for launch in launches if launch.first_program} == set(INDEX_KERNELS)


def test_only_hip_runs_out_of_threads():
    x = torch.empty(1 << 38, dtype=torch.uint8, device="meta")[::3]
    (plan,) = record_plans(triton_ops.contiguous, x)
    nvidia, amd = (plan.schedule(Config(16384, 4), TARGETS[target]).launches for target in ("sm_90", "gfx942"))
    assert len(nvidia) == 1 < len(amd)
    assert all(launch.programs * 4 * 64 < 1 << 32 for launch in amd)
    assert sum(launch.programs for launch in amd) == -(-x.numel() // amd[0].tile[1])
