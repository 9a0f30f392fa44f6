"""Compares everything that a caller can see of a call, with the drop-in off and on."""

import warnings

import torch
from torch.utils._pytree import tree_leaves

import triton_ops
from tests.support import kernels_run


def _outcome(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return call(), [str(warning.message) for warning in caught]
        except (RuntimeError, TypeError, IndexError, ValueError, OverflowError) as error:
            return error, []


def _traits(result, inputs):
    def shares_storage(x):
        return x.untyped_storage()._cdata == result.untyped_storage()._cdata

    return {
        "type": type(result),
        "strides": result.stride(),
        "offset": result.storage_offset(),
        "is a view": result._is_view(),
        "requires grad": result.requires_grad,
        "lazy": (result.is_conj(), result.is_neg(), result.is_inference()),
        "is an input": [result is x for x in inputs],
        "aliases an input": [shares_storage(x) for x in inputs],
    }


def assert_same_as_pytorch(function, *args, **kwargs):
    """Returns how many calls the drop-in took."""
    inputs = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    expected, expected_warnings = _outcome(lambda: function(*args, **kwargs))
    with triton_ops.enable(everything=True, report=True) as switch:
        actual, actual_warnings = _outcome(lambda: function(*args, **kwargs))
    taken = switch.report.taken.total()
    if isinstance(expected, Exception):
        assert (type(actual), str(actual)) == (type(expected), str(expected))
        return taken
    if isinstance(actual, Exception):
        raise actual
    assert set(actual_warnings) <= set(expected_warnings)
    assert _traits(actual, inputs) == _traits(expected, inputs)
    torch.testing.assert_close(actual, expected, equal_nan=True)
    if expected.requires_grad and taken:
        wanted, seed = [x for x in inputs if x.requires_grad], torch.randint_like(expected.real, -3, 4).to(expected)
        gradients = [torch.autograd.grad(result, wanted, seed, allow_unused=True) for result in (actual, expected)]
        torch.testing.assert_close(*gradients, equal_nan=True)
    return taken


def assert_taken(function, *args, **kwargs):
    with kernels_run():
        assert assert_same_as_pytorch(function, *args, **kwargs)


def assert_left(function, *args, **kwargs):
    with kernels_run(0):
        assert not assert_same_as_pytorch(function, *args, **kwargs)
