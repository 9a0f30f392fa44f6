"""Tracing changes the strides of what PyTorch's ops update in place. Ours view or copy as they do eagerly."""

import pytest
import torch

import triton_ops
from tests.support import DEVICE, assert_equal, kernels_run

OPS = {
    "reshape": lambda x: triton_ops.reshape(x, [-1]),
    "flatten": triton_ops.flatten,
    "contiguous": triton_ops.contiguous,
}
ALIASES = {
    "itself": lambda x: x,
    "detached": lambda x: x.detach(),
    "retyped": lambda x: x.view(torch.int32).view(torch.float32),
}
PAIRS = list(zip(OPS, ALIASES, strict=True))
BACKENDS = ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]


def assert_agrees(step, view, shape, backend="aot_eager", dynamic=False):
    """Each step has one call that must copy."""
    torch.compiler.reset()
    compiled = torch.compile(step, backend=backend, fullgraph=True, dynamic=dynamic)
    for start in (0.0, 7.0):
        memory, expected = (torch.arange(torch.Size(shape).numel(), device=DEVICE).view(shape) + start for _ in "ab")
        with triton_ops.fuse_copies(False), kernels_run(1):
            result = compiled(view(memory))
        assert_equal((result, memory), (step(view(expected)), expected))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("op, alias", PAIRS)
def test_an_input_with_gaps_is_still_copied(op, alias, dynamic):
    def step(x):
        x.mul_(2)
        OPS[op](ALIASES[alias](x)[1]).add_(10)  # a view
        return OPS[op](ALIASES[alias](x)[1:]).add_(1)  # a copy

    assert_agrees(step, lambda memory: memory[:, :5], (4, 7), dynamic=dynamic)


def test_a_channels_last_input_with_gaps_is_still_copied():
    def step(x):
        return triton_ops.contiguous(x.mul_(2).detach()[1:], memory_format=torch.channels_last).add_(1)

    assert_agrees(step, lambda memory: memory[..., :4].permute(0, 3, 1, 2), (3, 2, 2, 7))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("op, alias", PAIRS)
def test_a_transposed_input_is_still_viewed(op, alias, dynamic, backend):
    def step(x):
        x.tril_()  # traced, its result is row-major
        view = OPS[op](ALIASES[alias](x).t()[1:]).add_(10)
        return view + 1, OPS[op](x).add_(1)

    assert_agrees(step, torch.t, (4, 7), backend, dynamic)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_gradient_passes_through_such_a_view(backend):
    def step(w):
        y = (w * 2).cumsum_(0)
        triton_ops.flatten(y.t()).mul_(3)
        return triton_ops.flip(y, 0).square().sum()

    w = torch.arange(12.0, device=DEVICE).view(3, 4).t().requires_grad_()
    with kernels_run(), triton_ops.fuse_copies(False):
        loss = torch.compile(step, backend=backend, fullgraph=True)(w)
    assert_equal((loss, torch.autograd.grad(loss, w)), (step(w), torch.autograd.grad(step(w), w)))
