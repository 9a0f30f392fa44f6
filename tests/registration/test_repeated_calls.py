"""A repeated eager call skips the op's code. It must be indistinguishable from a first call."""

import weakref

import pytest
import torch

from tests.support import DEVICE, as_list, assert_equal, clear_caches, kernels_run, randn, small_integers
from tests.support.samples import CASES, VIEWS, every_op, ops
from triton_ops.runtime import cache, launcher


@pytest.fixture(autouse=True)
def _nothing_cached():
    clear_caches()


@pytest.mark.parametrize("name", CASES)
def test_a_repeat_gives_what_a_first_call_gives(name):
    ours = CASES[name][0]
    ours(small_integers(2, 3, 6))
    x = small_integers(3, 3, 6)[1:].clone()
    with kernels_run(0 if name in VIEWS else None) as repeated_launches:
        repeated = as_list(ours(x))
    clear_caches()
    with kernels_run(len(repeated_launches)):
        first = as_list(ours(x))
    torch.testing.assert_close(repeated, first, rtol=0, atol=0, check_stride=True)


def test_a_repeat_does_not_check_or_plan_again(monkeypatch):
    ops.flip(randn(3, 4), [1])
    monkeypatch.delattr("triton_ops.ops.copy.slices.check_tensor")
    x = randn(3, 4)
    with kernels_run(1):
        assert_equal(ops.flip(x, [1]), x.flip(1))


@pytest.mark.parametrize("write", [ops.copy_, lambda out, x: ops.concat.out(out, [x])], ids=["copy_", "out="])
def test_a_repeated_write_skips_the_op_and_still_looks_at_its_tensors(write, monkeypatch):
    def window(buffer, start=0):
        return buffer[start : start + 300, :4]

    write(window(randn(301, 8)), window(randn(301, 8)))
    x, source = randn(301, 8), window(randn(301, 8))
    with pytest.raises(RuntimeError, match="no gradient"):
        write(window(x), window(randn(301, 8, requires_grad=True)))
    monkeypatch.delattr("triton_ops.ops.copy.destinations.check_tensor")

    kept, shared = x.clone(), x._lazy_clone()
    with kernels_run(2):
        write(window(shared), source)
        assert_equal((x, window(shared)), (kept, source))
        write(window(x, 1), window(x))
    assert_equal(window(x, 1), window(kept))
    assert x._version == shared._version == 1
    with torch.inference_mode():
        frozen = randn(301, 8)
    with kernels_run(0), pytest.raises(RuntimeError, match="inference mode"):
        write(window(frozen), source)


def test_tensors_that_coincided_the_first_time():
    a, b = randn(4, 4), randn(4, 4)
    for pieces in ([a, a], [a, b], [b, b], [a, a.t()], [a, b.t()]):
        with kernels_run(1):
            assert_equal(ops.stack(pieces), torch.stack(pieces))


def test_a_repeated_view_follows_its_own_base():
    for start in (0, 4, 8):
        x = randn(40)[start : start + 24].view(4, 6)
        view = ops.strided_slice(x, [0], [1], [4], [2])
        assert (view.data_ptr(), view.stride(), view._base is x._base) == (x[1].data_ptr(), (12, 1), True)


def test_the_places_of_none_matter():
    x = randn(3)
    zeros = torch.zeros_like(x)
    for pieces in ([x, None], [None, x], [x, *[None] * 70], [x, *[None] * 70]):
        with kernels_run():
            assert_equal(ops.unstack_grad(pieces), torch.stack([zeros if piece is None else x for piece in pieces]))


def test_work_that_pytorch_does_around_the_kernels_is_repeated_too():
    for _ in range(2):
        x = small_integers(3, 4)
        assert_equal(ops.sum(x, 1, dtype=torch.complex64), x.sum(1, dtype=torch.complex64))
        assert_equal(ops.sum(x[:, :0], 1), torch.zeros(3, device=DEVICE))
        assert_equal(ops.sum(x * 1j, 1, dtype=torch.bool), x.ne(0).any(1))


def test_a_repeat_that_needs_a_gradient_gets_one():
    x = randn(3, 4)
    ops.amax(x, 1)
    assert ops.amax(x.requires_grad_(), 1).requires_grad


@pytest.mark.parametrize("call", [lambda x: ops.flip(x, [3]), lambda x: ops.roll(x, [1]), lambda x: ops.concat([x, x])])
def test_a_channels_last_result_is_never_a_view(call):
    bias = randn(1, requires_grad=True)
    for _ in range(2):
        with kernels_run(1), torch.no_grad():
            out = call(randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last))
        out += bias
        assert out._base is None and out.is_contiguous(memory_format=torch.channels_last)


def test_a_tensor_whose_storage_was_freed_can_still_be_viewed():
    x = randn(3, 4)
    x.untyped_storage().resize_(0)
    for _ in range(2):
        assert ops.flatten(x)._base is x


@pytest.mark.parametrize("name", ["flatten", "reshape-view", "stack", "amax", "amax_grad"])
def test_reading_leaves_a_copy_on_write_storage_shared(name):
    x = small_integers(2, 3, 6)._lazy_clone()
    for _ in range(2):
        with kernels_run(0 if name in VIEWS else None):
            CASES[name][0](x)
        assert torch._C._is_cow_tensor(x)


def test_nothing_that_is_remembered_keeps_a_tensor_alive():
    for requires_grad in (False, True):
        x = small_integers(2, 3, 6, requires_grad=requires_grad)
        storage = weakref.ref(x.untyped_storage())
        with kernels_run():
            every_op(x)
        del x
        assert storage() is None


def test_the_caches_are_bounded(monkeypatch):
    monkeypatch.setattr(cache, "MOST_WEIGHT", 10 * (cache.FIXED_WEIGHT + 1))
    for length in range(1, 30):
        assert ops.flatten(randn(2, length)).shape == (2 * length,)
    assert len(launcher.active.runtime.calls) == 10
