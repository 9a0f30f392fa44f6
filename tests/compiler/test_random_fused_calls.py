"""Random calls in every dtype and layout, fused, several to a graph. The variables are those of the random programs."""

import os
import random

import pytest
import torch

import triton_ops
from tests.ops.fp8 import calls as fp8
from tests.ops.fp8.oracle import tensors_of
from tests.support import DEVICE, assert_equal
from tests.support.calls import generator
from tests.support.calls.expected import Bits, oracle
from tests.support.calls.settings import differentiable_inputs, gradient_views
from tests.support.calls.values import Values
from tests.support.promises import comparable
from triton_ops.ops.torch_layouts import may_overlap_itself

FIRST_SEED = int(os.environ.get("PHI_TRITON_PROPERTY_SEED", 0))
GRAPHS = -(-int(os.environ.get("PHI_TRITON_PROGRAMS", 12)) // 12)

pytestmark = [
    pytest.mark.slow,
    generator.quiet_about_complex,
    pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + GRAPHS)),
]


def fused(calls, seed):
    """Each of `calls` takes no argument."""
    with triton_ops.fuse_copies(), torch._functorch.config.patch(donated_buffer=False):
        return torch.compile(lambda: [call() for call in calls], fullgraph=True, dynamic=seed % 4 == 3)()


def check(expectation, result):
    if isinstance(expectation, Bits):
        assert_equal(comparable([result.detach().cpu()]), comparable([expectation.words.view(expectation.dtype)]))
    else:
        expectation.check(result)


def test_copies_and_reductions(seed):
    rng, dtypes = random.Random(seed), (*generator.FLOATS, *generator.INTEGERS, *generator.FLOAT8[:2])
    calls = [generator.random_call(rng, op, 2048, dtypes) for op in rng.sample(generator.OPS, 8)]
    # Long lists are slow to compile, and Inductor reads any input that is a negative view without its sign.
    calls = [call for call in calls if len(call.views) < 20 and not any(view.lazy for view in call.views)]
    values = [Values(call, DEVICE) for call in calls]
    arguments = [each.arguments() for each in values]
    oracles = list(map(oracle, calls, arguments))
    wanted = [differentiable_inputs(call, given, rng) for call, given in zip(calls, arguments, strict=True)]
    results = fused(
        [lambda call=call, given=given: call.run(given) for call, given in zip(calls, arguments, strict=True)], seed
    )

    for call, maker, expected, inputs, outputs in zip(calls, values, oracles, wanted, results, strict=True):
        print(call)
        for expectation, result in zip(expected.results(), outputs, strict=True):
            check(expectation, result)
        # PyTorch gives a returned view's gradient in equal shares to the elements of an input that lie at one address.
        shared = [x for x in inputs.values() if may_overlap_itself(x.shape, x.stride())]
        if inputs and not any(x.untyped_storage() is outputs[0].untyped_storage() for x in shared):
            views = gradient_views(outputs, rng, None)
            seeds = [
                maker.tensor(view._replace(lazy=False), "normal") if view else torch.zeros_like(x)
                for view, x in zip(views, outputs, strict=True)
            ]
            with torch._functorch.config.patch(donated_buffer=False):
                ends, given = zip(
                    *[pair for pair in zip(outputs, seeds, strict=True) if pair[0].requires_grad], strict=True
                )
                found = torch.autograd.grad(ends, list(inputs.values()), given, retain_graph=True)
            for position, gradient in zip(inputs, found, strict=True):
                check(expected.gradients(seeds)[position], gradient)


def test_fp8(seed):
    rng = random.Random(seed)
    ops = rng.choices(
        ["fp8_quantize", "fp8_dequantize", "fp8_stack_quantize", "fp8_split_quantize"], [3, 3, 1, 1], k=12
    )
    calls = [fp8.random_call(rng, op, 3000) for op in ops]
    for call, results in zip(calls, fused([call.run for call in calls], seed), strict=True):
        print(call)
        assert_equal(comparable(tensors_of(results)), comparable(tensors_of(call.expected())))
