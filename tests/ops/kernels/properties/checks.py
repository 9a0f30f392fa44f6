"""Runs one call forwards and backwards, and checks all that is promised of it."""

import contextlib

import torch

from tests.support import DEVICE, as_list, force_config, kernels_run
from tests.support.calls.expected import MOVES, oracle
from tests.support.calls.settings import backward, differentiable_inputs, gradient_views
from tests.support.calls.values import Values
from tests.support.emulator.executor import emulating
from triton_ops.runtime import launcher

_RESHAPES = ("reshape", "reshape_grad", "flatten", "contiguous")
_MAY_PASS_GRADIENT_ON = ("cast", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle")
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def _address(tensor):
    return tensor.untyped_storage().data_ptr()


def _is_view(call, arguments, x):
    if call.op == "strided_slice":
        return all(step > 0 for step in arguments["strides"])
    return call.op in _RESHAPES and _address(MOVES[call.op](**arguments)) == _address(x)


def _memory_format(call, arguments, inputs):
    other = _CHANNELS_LAST.get(inputs[0].dim())
    if call.op in ("concat", "flip", "roll") and other and not all(x.is_contiguous() for x in inputs):
        kept = all(x.is_contiguous(memory_format=other) for x in inputs if x.numel())
        return other if kept else torch.contiguous_format
    return arguments.get("memory_format", torch.contiguous_format)


def _check_storage(call, arguments, inputs, results, is_view):
    filled = [result for result in results if result.numel()]
    if is_view:
        assert all(_address(result) == _address(inputs[0]) for result in filled), "a view was copied"
        return
    fresh = {_address(result) for result in filled} - {_address(x) for x in inputs}
    assert len(fresh) == len(filled), "results share storage"
    assert all(result.is_contiguous(memory_format=_memory_format(call, arguments, inputs)) for result in filled)


def _check(call, device, running, far=None, gradients=True):
    """`running(inputs, launches)` surrounds each pass. `launches` is None if either would do."""
    values, rng = Values(call, device), call.gradient_rng()
    arguments = values.arguments()
    expected = oracle(call, arguments)
    inputs = [x for name in call.data_names for x in as_list(arguments[name]) if x is not None]
    is_view = _is_view(call, arguments, inputs[0])
    expected_results = expected.results()
    has_work = (call.op == "pad" or any(x.numel() for x in inputs)) and any(
        result[0].numel() for result in expected_results
    )
    wanted = differentiable_inputs(call, arguments, rng) if gradients else {}

    with running(inputs, has_work and not is_view):
        results = call.run(arguments)
    for expectation, result in zip(expected_results, results, strict=True):
        expectation.check(result)
    _check_storage(call, arguments, inputs, results, is_view)
    if not wanted:
        return

    style = "bits" if call.op in MOVES and not expected.adds_gradients else values.rng.choice(("normal", "specials"))
    out_grads = [view and values.tensor(view, style) for view in gradient_views(results, rng, far)]
    given = [grad for grad in out_grads if grad is not None]
    has_work = (has_work or call.op in ("pad", "strided_slice")) and any(x.numel() for x in wanted.values())
    with running(
        inputs + given, None if call.op in (*_RESHAPES, *_MAY_PASS_GRADIENT_ON) or not inputs[0].dim() else has_work
    ):
        found = backward(results, wanted, out_grads)
    expected_gradients = expected.gradients(out_grads)
    for position, gradient in zip(wanted, found, strict=True):
        expected_gradients[position].check(gradient)


def _launching(launches):
    return contextlib.nullcontext() if launches is None else kernels_run(None if launches else 0)


def check_kernels(case, device=DEVICE):
    """Check the call as kernels run it. In the interpreter, every memory access is checked too."""
    setting = case.setting

    @contextlib.contextmanager
    def running(inputs, launches):
        with contextlib.ExitStack() as stack:
            stack.enter_context(_launching(launches))
            if setting.config:
                stack.enter_context(force_config(setting.config))
            if launcher.interpreting():
                from tests.support.tracing import watch_memory

                stack.enter_context(watch_memory(inputs, hardware=setting.hardware))
            yield

    launched = []
    with launcher.observe(lambda launch, tensors: launched.append(launch)):
        _check(case.call, device, running, case.far)
    if launcher.interpreting():
        assert launched == case.launches, "explain would report other launches than those that ran"


def check_emulated(case):
    """Check the call as its compiled PTX runs it."""
    with emulating(case.setting.hardware), kernels_run(len(case.launches)) as launched:
        check_kernels(case, "cpu")
    assert launched == case.launches, "explain would report other launches than those that ran"


def check_repeated(call):
    """Check the call on two sets of tensors in a row. The second time, the runtime repeats what it prepared."""
    for seed in (call.seed, call.seed + 1):
        _check(call._replace(seed=seed), DEVICE, lambda _, launches: _launching(launches), gradients=False)


def check_plain_pytorch(call):
    """Check the call as it runs on a CPU outside the interpreter."""
    with launcher.using(lambda device: None), kernels_run(0):
        _check(call, "cpu", lambda *_: contextlib.nullcontext())
