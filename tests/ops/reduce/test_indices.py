import math
import weakref

import pytest
import torch

import triton_ops
from tests.support import DEVICE, assert_equal, force_config, kernels_run, randn, small_integers
from triton_ops.tiling.launch import Config

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_first_nan_or_else_the_first_of_equals(dtype):
    rows = [[1, 3, 3, 1], [INF, NAN, 5, NAN], [-INF] * 4, [INF] * 4, [-0.0, 0.0, -0.0, 0.0], [2, -INF, INF, -INF]]
    for x in (torch.tensor(rows), torch.tensor(rows).t().contiguous().t()):
        x = x.to(DEVICE, dtype)
        with kernels_run(4):
            largest, smallest = triton_ops.max_with_index(x, 1), triton_ops.min_with_index(x, dim=1)
            assert triton_ops.argmax(x, 1).tolist() == largest[1].tolist() == [1, 1, 0, 0, 0, 2]
            assert triton_ops.argmin(x, 1).tolist() == smallest[1].tolist() == [0, 1, 0, 0, 0, 1]
        assert_equal((largest[0], smallest[0]), (x.amax(1), x.amin(1)))


def test_with_no_axis_the_index_is_row_major_whatever_the_strides():
    for _ in range(2):
        x = small_integers(5, 6, 7).permute(2, 0, 1)
        with kernels_run(2):
            found = triton_ops.argmax(x), triton_ops.argmin(x, keepdim=True)
        assert_equal(found, (x.argmax(), x.argmin(keepdim=True)))


@pytest.mark.sampled(2)
@pytest.mark.parametrize("value", [9, NAN])
def test_equal_values_in_different_splits(value):
    x = small_integers(40_000)
    x[[39_999, 20_001, 17_003]] = value
    with force_config(Config(1024, 1)), kernels_run(4):
        assert triton_ops.argmax(x) == 17_003
        assert triton_ops.argmax(x.view(200, 200).t()) == 1 * 200 + 100


@pytest.mark.parametrize("place", [0, 2, 3, 500, 1000])
def test_rows_that_are_not_aligned(place):
    x = small_integers(9, 1001, dtype=torch.bfloat16)
    x[:, place] = x[:, -1] = 9
    with force_config(Config(16384, 4)), kernels_run(2):
        values, indices = triton_ops.max_with_index(x.requires_grad_(), 1)
        (gradient,) = torch.autograd.grad(values, x, values)
    assert indices.tolist() == [place] * 9
    assert gradient.nonzero().tolist() == [[row, place] for row in range(9)]


def test_the_gradient_is_one_write_and_x_is_not_saved():
    leaf = small_integers(4, 5, 6, requires_grad=True)
    x = leaf * 1
    storage, (values, indices) = weakref.ref(x.untyped_storage()), triton_ops.max_with_index(x, 1)
    del x
    seed = randn(4, 6)
    seed[0, 0] = INF
    with kernels_run(1) as launches:
        (gradient,) = torch.autograd.grad(values, leaf, seed)
    assert storage() is None and not indices.requires_grad
    assert (launches[0].bytes_read, launches[0].bytes_written) == (seed.nbytes + indices.nbytes, leaf.nbytes)
    assert_equal(gradient, torch.autograd.grad(leaf.max(1).values, leaf, seed)[0])


@pytest.mark.parametrize("length", [5, 300])
def test_absmax_gives_a_float32_scale_in_the_same_launch(length):
    x = small_integers(3, length, dtype=torch.bfloat16, requires_grad=True)
    with kernels_run(1):
        scale = triton_ops.absmax(x, 1, dtype=torch.float32)
    expected = triton_ops.absmax(x, 1).float()
    assert_equal(scale, expected)
    assert_equal(*(torch.autograd.grad(each.sum(), x) for each in (scale, expected)))
    ours, theirs = (
        torch.func.jvp(function, (x,), (x,))
        for function in (lambda x: triton_ops.absmax(x, 1, dtype=torch.float32), lambda x: x.abs().amax(1).float())
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-2, atol=0)
