"""Random writes leave the right values, and touch no byte but the destination's own."""

import contextlib
import random

import pytest
import torch

from tests.ops.kernels.properties.cases import CASES, FIRST_SEED
from tests.support import DEVICE, force_config, kernels_run
from tests.support.calls.destinations import OPS, random_write
from tests.support.calls.generator import quiet_about_complex
from tests.support.calls.settings import random_setting
from tests.support.emulator.executor import emulating
from triton_ops.runtime import launcher

pytestmark = [quiet_about_complex, pytest.mark.parametrize("op", OPS)]


def storage_bytes(x):
    return torch.empty(0, dtype=torch.uint8, device=x.device).set_(x.untyped_storage()).cpu().clone()


def check(write, device, surrounding=lambda sources: contextlib.nullcontext()):
    """Returns what `surrounding` gave, and the destination."""
    arguments, out = write.tensors(device)
    before, version, own = storage_bytes(out), out._version, write.own_bytes()
    gaps = ~torch.cat([own, own.new_zeros(len(before) - len(own))])
    sources = arguments["x"] if isinstance(arguments["x"], list) else [arguments["x"]]
    try:
        with surrounding(sources) as given:
            assert write.run(arguments, out) is out
        write.expected(arguments).check(out)
        assert torch.equal(storage_bytes(out)[gaps], before[gaps]) and out._version > version
    except Exception as error:
        raise AssertionError(write) from error
    return given, out


def writes(op, count, size_bytes):
    rng = random.Random(f"{op} {FIRST_SEED}")
    return [(random_write(rng, op, size_bytes), random_setting(rng)) for _ in range(count)]


@pytest.mark.gpu_suite
def test_kernels(op):
    for write, setting in writes(op, CASES // 24, 8192):

        @contextlib.contextmanager
        def watched(sources, setting=setting, write=write):
            with contextlib.ExitStack() as stack:
                stack.enter_context(kernels_run(0 if 0 in write.destination.shape else None))
                if setting.config:
                    stack.enter_context(force_config(setting.config))
                if not launcher.interpreting():
                    yield None
                    return
                from tests.support.tracing import watch_memory

                yield stack.enter_context(watch_memory(sources, False, setting.hardware))

        watch, out = check(write, DEVICE, watched)
        if watch and out.numel():
            written = watch.storages[out.untyped_storage().data_ptr()].writers >= 0
            own = write.own_bytes().numpy()
            assert (written[: len(own)] == own).all() and not written[len(own) :].any(), write


def test_repeated_calls(op):
    for write, _ in writes(op, CASES // 80, 256):
        for seed in (1, 2):
            with kernels_run(0 if 0 in write.destination.shape else None):
                check(write._replace(call=write.call._replace(seed=seed)), DEVICE)


def test_plain_pytorch(op):
    with launcher.using(lambda device: None), kernels_run(0):
        for write, _ in writes(op, CASES // 12, 2048):
            check(write, "cpu")


@pytest.mark.compiler
@pytest.mark.slow
def test_emulated(op):
    with emulating(), kernels_run():
        for write, _ in writes(op, CASES // 48, 4096):
            check(write, "cpu")
