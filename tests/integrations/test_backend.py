"""`torch.compile(backend="phi_triton")`."""

import pytest
import torch
from torch._dynamo.backends.registry import lookup_backend
from torch._dynamo.utils import counters
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.utils.checkpoint import checkpoint

import triton_ops
from tests.support import assert_equal, kernels_run, randn, small_integers
from triton_ops.integrations.backend import use_our_extrema


def scaled_maximum(x):
    return (x * 1.7).amax(1).sum()


def gradient(function, x):
    return torch.autograd.grad(function(x), x)[0]


def assert_cured(function, x):
    with kernels_run():
        actual = gradient(function, x)
    torch.testing.assert_close(actual, gradient(scaled_maximum, x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_gradients_are_eagers(dtype):
    function = torch.compile(scaled_maximum, backend="phi_triton", fullgraph=True)
    assert_cured(function, randn(200, 5, dtype=dtype, requires_grad=True))


def test_in_a_checkpointed_region():
    def function(x):
        return checkpoint(scaled_maximum, x, use_reentrant=False)

    x = randn(200, 5, dtype=torch.bfloat16, requires_grad=True)
    assert_cured(torch.compile(function, backend="phi_triton", fullgraph=True), x)


def test_the_drop_in_cures_stock_compile_too():
    x = randn(200, 5, dtype=torch.bfloat16, requires_grad=True)
    counters.clear()
    with triton_ops.enable():
        assert_cured(torch.compile(scaled_maximum, fullgraph=True), x)
    assert not counters["aot_autograd"]["autograd_cache_bypass"]


class _Custom(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.amax(1).sum()

    @staticmethod
    def backward(ctx, seed):
        (x,) = ctx.saved_tensors
        return seed * (x - x.amin(1, keepdim=True))


def _negated(x):
    return (x * -1.7).amin(1).sum()


REGIONS = {
    "cond": lambda x: torch.cond(x[0, 0] > 0, scaled_maximum, _negated, (x,)),
    "nested region": torch.compiler.nested_compile_region(scaled_maximum),
    "custom function": _Custom.apply,
    "vmap": lambda x: torch.vmap(lambda row: (row * 1.7).amax())(x).sum(),
}


def without_inductor(graph, inputs):
    use_our_extrema(graph)
    return lookup_backend("aot_eager")(graph, inputs)


@pytest.mark.parametrize("backend", [without_inductor, pytest.param("phi_triton", marks=pytest.mark.slow)])
@pytest.mark.parametrize("region", REGIONS.values(), ids=REGIONS)
def test_in_higher_order_regions(region, backend):
    x = randn(200, 5, dtype=torch.bfloat16, requires_grad=True)
    with kernels_run():
        loss = torch.compile(lambda x: region(x), backend=backend, fullgraph=True)(x)
    with kernels_run():
        (actual,) = torch.autograd.grad(loss, x)
    torch.testing.assert_close(actual, gradient(region, x))


def test_every_spelling_is_swapped_and_nothing_else():
    def function(x):
        return (
            x.amax(),
            x.amin(axis=(0, -1), keepdims=True),
            torch.amax(input=x, dim=1),
            torch.ops.aten.amin(x, [0]),
            torch.ops.aten.amax.default(x, [1], True),
            x.transpose(0, 1).contiguous().sum(0),
        )

    x = small_integers(2, 3, 4)
    with kernels_run(5):
        assert_equal(torch.compile(function, backend=without_inductor, fullgraph=True, dynamic=True)(x), function(x))


def test_mode_and_options_reach_inductor():
    seen = []

    class Spy(CustomGraphPass):
        def __call__(self, graph):
            seen.append(torch._inductor.config.max_autotune)

        def uuid(self):
            return None  # never cached

    def compile_and_call(**settings):
        with kernels_run(1):
            torch.compile(lambda x: x.amax(0), backend="phi_triton", **settings)(small_integers(3, 4))

    compile_and_call(options={"post_grad_custom_post_pass": Spy()})
    with torch._inductor.config.patch(post_grad_custom_post_pass=Spy()):
        compile_and_call(mode="max-autotune-no-cudagraphs")
    assert seen == [False, True]
    with pytest.raises(RuntimeError, match="Unexpected optimization option"):
        compile_and_call(options={"no_such_option": True})
