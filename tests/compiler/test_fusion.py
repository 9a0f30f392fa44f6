"""A fused call keeps its op's promises, in the code that Inductor really generates."""

import pytest
import torch
from torch._inductor.utils import run_and_get_code
from torch.testing import assert_close

import triton_ops as T
from tests.ops.fp8.oracle import assert_same_bits
from tests.support import DEVICE, assert_equal, kernels_run, randn, small_integers
from tests.support.promises import PROMISES, check_promise
from tests.support.samples import every_op
from triton_ops.ops.copy.margins import Fold


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_cos_copy_sin_is_one_kernel(dynamic):
    compiled, x = torch.compile(lambda x: T.contiguous(x.cos().t()).sin(), dynamic=dynamic), randn(8, 16)
    with kernels_run(0):
        result, (code,) = run_and_get_code(compiled, x)
    assert code.count("= async_compile.") == 1
    assert result.is_contiguous()
    assert_close(result, x.cos().t().sin())


@pytest.mark.parametrize("name", PROMISES)
def test_promises(name):
    function, make = PROMISES[name]
    with T.fuse_copies():
        check_promise(torch.compile(function, fullgraph=True), function, make)


@pytest.mark.slow
@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", PROMISES)
def test_promises_with_dynamic_shapes(name):
    function, make = PROMISES[name]
    with T.fuse_copies():
        check_promise(torch.compile(function, fullgraph=True, dynamic=True), function, make)


def every_copy(x):
    return [
        T.reshape(x.transpose(0, 1), [-1, 2]),
        T.contiguous(x.unsqueeze(0), memory_format=torch.channels_last),
        T.expand(x, [2, -1, -1, -1]),
        T.expand(x, [-1, -1, -1]),
        T.tile(x, [2, 1]),
        T.repeat_interleave(x, 2, 1),
        T.cast(x.mT, torch.float64),
        T.pad(x, [0, 1, -1, 2, 0, 0], 2),
        T.pad(x, [0, 0, 1, 0, -1, 2], mode="circular"),
        T.channel_shuffle(x, 2, "NHWC"),
        T.flip(x, [0, 2]),
        T.roll(x, [1, -5], [1, 2]),
        T.roll(x.transpose(1, 2), 7),
        T.strided_slice(x, [1, 2], [1, -1], [9, 0], [1, -2]),
        T.concat([x, x[:, :0], x[:, 1:]], 1),
        T.unstack_grad([x, None], -1),
        T.split(x, [1, -1], 2)[1],
        T.unstack(x, 0)[1],
    ]


@pytest.mark.slow
@pytest.mark.sampled(2)
@pytest.mark.parametrize("dynamic", [False, True])
def test_every_copy_is_fused_in_both_passes_and_is_a_fresh_tensor(dynamic):
    x = small_integers(2, 3, 4, requires_grad=True)
    expected = every_copy(x)
    seeds = [small_integers(*result.shape, dtype=result.dtype) for result in expected]
    with T.fuse_copies(), kernels_run(0):
        actual = torch.compile(every_copy, fullgraph=True, dynamic=dynamic)(x)
        gradient = torch.autograd.grad(actual, x, seeds)
    assert_equal(actual, expected)
    assert [result.squeeze().stride() for result in actual] == [result.squeeze().stride() for result in expected]
    assert len({tensor.untyped_storage().data_ptr() for tensor in [x, *actual]}) == len(actual) + 1
    assert_equal(gradient, torch.autograd.grad(expected, x, seeds))


@pytest.mark.slow
def test_every_op_by_default_in_both_passes():
    x = small_integers(3, 4, 6, dtype=torch.float64, requires_grad=True)
    actual, expected = torch.compile(lambda x: every_op(x * 2), fullgraph=True)(x), every_op(x * 2, which=1)
    seeds = [torch.randn_like(result) for result in expected]
    assert_close(*[(results, torch.autograd.grad(results, x, seeds)) for results in (actual, expected)])


@pytest.mark.slow
def test_a_write_at_a_position_that_a_tensor_holds_reads_its_source_first():
    def function(x, y, p):
        T.tile((x[p.item()] + 1)[:2], [2], out=x[p.item()])
        T.copy_(T.flatten(y), T.flatten(y) * 2)
        return y[p.item()].sum()

    x, y, p = small_integers(3, 4), small_integers(3, 4), torch.tensor(1)
    eagers = x.clone(), y.clone()
    with kernels_run(1):
        actual = torch.compile(function, fullgraph=True, dynamic=True)(x, y, p)
    assert_equal((actual, x, y), (function(*eagers, p), *eagers))


def test_the_backward_pass_sees_a_snapshot_of_an_input_that_has_changed():
    def loss(w, buffer):
        product = w * T.flip(buffer, 0)
        buffer.mul_(10)
        return product.sum()

    w, buffer = randn(3, requires_grad=True), torch.arange(3.0, device=DEVICE)
    with kernels_run(0):
        torch.compile(loss, fullgraph=True)(w, buffer).backward()
    assert (w.grad.tolist(), buffer.tolist()) == ([2, 1, 0], [0, 10, 20])


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_the_plain_form_of_a_pads_gradient_on_four_axes(mode):
    paddings, gradient = [2, 2, 0, 0, 1, 0, 1, 2, 2, 1], small_integers(7, 2, 3, 7, 6, dtype=torch.bfloat16)
    x = randn(3, 2, 2, 4, 3, dtype=torch.bfloat16, requires_grad=True)
    with kernels_run():
        (expected,) = torch.autograd.grad(T.pad(x, paddings, mode=mode), x, gradient)
    assert_equal(Fold(paddings, mode).lower(gradient), expected)


@pytest.mark.slow
def test_a_gradient_rounds_as_the_kernel_does():
    def function(x):
        return T.cast(T.cast(x, torch.bfloat16), torch.float32), T.pad(
            T.cast(x, torch.bfloat16), [2, 2], mode="reflect"
        )

    x = randn(3, requires_grad=True)
    seeds = [x.new_tensor([257, 0.1, 1e-3]), x.new_tensor([1, 1, 1, 256, 1, 1, 1]).bfloat16()]
    compiled = torch.compile(function, fullgraph=True)
    for weights in ([1, 0], [0, 1]):
        given = [seed * weight for seed, weight in zip(seeds, weights, strict=True)]
        with kernels_run(0):
            actual = torch.autograd.grad(compiled(x), x, given)
        assert_same_bits(actual, torch.autograd.grad(function(x), x, given))


def test_mx_scales_are_read_before_a_loop_on_every_version_of_pytorch():
    def function(q, scale):
        return T.fp8_dequantize(q, scale, [1, 32], torch.float32) + 1

    quantized = T.fp8_quantize(randn(4, 64), [1, 32], scale_layout="mx")
    assert_equal(torch.compile(function, fullgraph=True)(*quantized), function(*quantized))
