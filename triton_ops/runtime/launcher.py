"""The runtime, which owns all that is remembered between calls, and the means to run under another one."""

import contextlib
import importlib.util
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from triton_ops.runtime.cache import CallCache
from triton_ops.runtime.errors import BuildError, CaptureError, building
from triton_ops.runtime.executor import Executor
from triton_ops.runtime.tuning import Tuner
from triton_ops.tiling.launch import Config, Delegated, Hardware, Launch, Plan

ExecutorFactory = Callable[[torch.device], Executor | None]
Observer = Callable[[Launch, Sequence[torch.Tensor]], None]
"""Is called after each launch, with the tensors that its positions refer to. Tuning runs are left out."""
Rehearsed = Plan | Delegated | str
"""A plan that would run, a step that is left to PyTorch, or the name of an op that returns a view."""


def interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


def default_executor(device: torch.device) -> Executor | None:
    """None where the ops run as plain PyTorch. Triton is first imported here."""
    if device.type != "cuda" and not (device.type == "cpu" and interpreting()):
        return None
    if importlib.util.find_spec("triton") is None:
        raise BuildError(f"phi_triton: running kernels on {device} needs Triton, which is not installed")
    if interpreting():
        from triton_ops.runtime.interpreter import Interpreter

        return Interpreter(device)
    with building("import Triton"):
        from triton_ops.runtime.gpu import Gpu

    return Gpu(device)


class Runtime:
    """`make_executor` is asked for each device, and gives None where ops are to run as plain PyTorch.

    A runtime that `rehearses` launches nothing. It notes in `steps` what calls on CPU and meta tensors would do.
    """

    def __init__(
        self,
        make_executor: ExecutorFactory = default_executor,
        observers: Sequence[Observer] = (),
        config: Config | None = None,
        rehearses: bool = False,
    ) -> None:
        self.make_executor, self.rehearses = make_executor, rehearses
        self.observers, self.steps = list(observers), list[Rehearsed]()
        self.config = config  # if any, it stands in for tables and tuning
        self.calls = CallCache()
        self._executors: dict[torch.device, Executor] = {}
        self._tuners: dict[tuple[Hardware, str], Tuner] = {}
        self._making_tuner = threading.Lock()
        # Once the switch has been on, a graph may hold our kernel in place of PyTorch's, which would not have failed.
        self.gives_way = False
        self.given_up: set[tuple[object, torch.device]] = set()
        self._has_warned = False

    def clear(self) -> None:
        """Forget calls, devices, and tuning results read from disk."""
        self.calls, self._executors, self._tuners, self.given_up = CallCache(), {}, {}, set()

    def give_up(self, op: object, device: torch.device, error: BuildError) -> None:
        """The switch leaves this op to PyTorch on this device, since trying again can take seconds."""
        if not isinstance(error, CaptureError):
            self.given_up.add((op, device))
        if not self._has_warned:
            self._has_warned = True
            message = f"{error}\nUnder enable(), PyTorch keeps each op whose kernel cannot be built."
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def executor_for(self, device: torch.device) -> Executor | None:
        executor = self._executors.get(device)
        if executor is None and (executor := self.make_executor(device)):
            executor = self._executors.setdefault(device, executor)
        return executor

    def tuner_for(self, executor: Executor) -> Tuner:
        """GPUs of one kind share a tuner, even when threads first ask for it together."""
        key = executor.hardware, executor.name
        if key not in self._tuners:
            with self._making_tuner:
                if key not in self._tuners:
                    self._tuners[key] = Tuner(*key)
        return self._tuners[key]


class _Active(threading.local):
    """The class holds the process's runtime, and a thread that rehearses hides it with its own."""

    runtime = Runtime()


active = _Active()


@contextlib.contextmanager
def using(make_executor: ExecutorFactory | None = None) -> Iterator[Runtime]:
    """Every thread runs under a new runtime, with nothing cached. It inherits observers and a forced config."""
    outer = _Active.runtime
    _Active.runtime = Runtime(make_executor or outer.make_executor, outer.observers, outer.config)
    try:
        yield _Active.runtime
    finally:
        _Active.runtime = outer


def _no_executor(device: torch.device) -> None:
    if device.type == "cuda":
        raise RuntimeError("phi_triton.explain: pass meta or CPU tensors, not CUDA ones")


@contextlib.contextmanager
def rehearsing() -> Iterator[list[Rehearsed]]:
    """This thread's calls add their plans to the list, in place of launching them."""
    outer = dict(vars(active))
    active.runtime = Runtime(_no_executor, rehearses=True)
    try:
        yield active.runtime.steps
    finally:
        vars(active).clear()
        vars(active).update(outer)


@contextlib.contextmanager
def observe(observer: Observer) -> Iterator[None]:
    """For launches in any thread."""
    observers = _Active.runtime.observers
    observers.append(observer)
    try:
        yield
    finally:
        observers.remove(observer)


def executor_for(device: torch.device) -> Any:
    """The executor that runs a device's launches, or None."""
    return active.runtime.executor_for(device)
