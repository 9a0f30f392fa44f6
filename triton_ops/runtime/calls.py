"""A call that has been planned: what to allocate and what to launch. Its first run and every later one end here."""

import functools
from collections.abc import Callable, Sequence
from itertools import starmap
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from triton_ops.dtypes import as_words, name_of
from triton_ops.runtime import tuning
from triton_ops.runtime.errors import BuildError
from triton_ops.runtime.executor import Executor, Runner, TimingExecutor, picker
from triton_ops.runtime.launcher import Observer, Runtime
from triton_ops.tiling.launch import Config, Delegated, Launch, Plan
from triton_ops.tiling.layout import VECTOR_BYTES, Layout

_DTYPE_NAMES = {dtype: name_of(dtype) for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)}
_ALIGNMENTS = [offset & -offset or VECTOR_BYTES for offset in range(VECTOR_BYTES)]
_address = Tensor.data_ptr


def layout_of(x: Tensor, address: int) -> Layout:
    dtype = x.dtype
    return Layout(x.shape, x.stride(), _DTYPE_NAMES[dtype], dtype.itemsize, _ALIGNMENTS[address % VECTOR_BYTES])


class Job(NamedTuple):
    """A plan, and the positions of its tensors among the call's inputs and then its results. None is all of them."""

    plan: Plan
    positions: Sequence[int] | None = None


class Buffer(NamedTuple):
    """Among a call's jobs: memory for the later ones. It takes the next position after the call's tensors."""

    length: int
    dtype: torch.dtype

    def run(self, runtime: Runtime, tensors: list[Tensor], addresses: list[int], executor: Executor) -> None:
        tensors.append(executor.allocate((self.length,), (1,), self.dtype))
        addresses.append(_address(tensors[-1]))


class Step(NamedTuple):
    """Among a call's jobs: work that is left to PyTorch, such as a sort. It is never tuned."""

    function: Callable[..., Any]  # of the tensors at `positions`. It writes some of them
    positions: Sequence[int]
    cost: Delegated

    def run(self, runtime: Runtime, tensors: list[Tensor], addresses: list[int], executor: Executor) -> None:
        self.function(*[tensors[position] for position in self.positions])


class _Bound(NamedTuple):
    scratch_bytes: tuple[int, ...]
    launches: list[tuple[Launch, Runner]]


class _Starter:
    """Chooses a plan's block sizes, and makes its launches on one device, which must be current."""

    __slots__ = ("plan", "pick", "executor", "repeatable", "tunable", "shipped", "tuned", "bound")

    def __init__(self, job: Job, executor: Executor, repeatable: bool) -> None:
        self.plan, self.executor, self.repeatable = job.plan, executor, repeatable
        self.pick = job.positions and picker(job.positions)
        self.shipped = tuning.shipped_config(job.plan, executor.hardware)
        self.tunable = executor.tunes and job.plan.size_bytes >= tuning.SMALLEST_TUNED_BYTES
        self.tuned: Config | None = None
        self.bound: dict[Config, _Bound] = {}

    def run(self, runtime: Runtime, tensors: Sequence[Tensor], addresses: Sequence[int], _executor: Executor) -> None:
        if self.pick:
            tensors, addresses = self.pick(tensors), self.pick(addresses)
        if runtime.config:
            self._start(runtime.config, tensors, addresses, runtime.observers)
        # Block sizes set the order of additions, so a deterministic run cannot let timings choose them.
        elif not self.tunable or torch.are_deterministic_algorithms_enabled():
            self._start(self.shipped, tensors, addresses, runtime.observers)
        elif self.tuned is not None:
            self._start(self.tuned, tensors, addresses, runtime.observers)
        else:
            self._start_tuned(runtime, tensors, addresses)

    def bind(self, config: Config) -> _Bound:
        launches, scratch_bytes = self.plan.schedule(config, self.executor.hardware)
        bound = self.bound[config] = _Bound(scratch_bytes, [(each, self.executor.bind(each)) for each in launches])
        return bound

    def _start(
        self, config: Config, tensors: Sequence[Tensor], addresses: Sequence[int], observers: Sequence[Observer] = ()
    ) -> None:
        bound = self.bound.get(config) or self.bind(config)
        if bound.scratch_bytes:
            scratch = [self.executor.allocate((size,), (1,), torch.uint8) for size in bound.scratch_bytes]
            tensors, addresses = [*tensors, *scratch], [*addresses, *map(_address, scratch)]
        for launch, runner in bound.launches:
            runner(tensors, addresses)
            for observer in observers:
                observer(launch, tensors)

    def _start_tuned(self, runtime: Runtime, tensors: Sequence[Tensor], addresses: Sequence[int]) -> None:
        executor, plan = cast(TimingExecutor, self.executor), self.plan
        tuner = runtime.tuner_for(executor)
        config = tuner.lookup(plan)
        if config is None and (not self.repeatable or (plan.config_sets_bits and not tuner.exhaustive)):
            config = tuner.default(plan)
        if config is None and tuner.may_time(same_bits=True) and not executor.is_capturing():
            # Every candidate writes all that the call does, and may do so again, so the call's own tensors serve.
            config = tuner.tune(plan, executor, functools.partial(self._start, tensors=tensors, addresses=addresses))
        try:
            self._start(config or tuner.default(plan), tensors, addresses, runtime.observers)
            self.tuned = config
        except BuildError as error:
            self._start(tuner.reject(plan, config or tuner.default(plan), error), tensors, addresses, runtime.observers)


class PreparedCall:
    """Right for any inputs with the layouts that it was planned for. It holds no tensor.

    `result` is the first call's: None, a tensor, or a list or tuple of them. Later results are laid out like it.
    """

    __slots__ = ("executor", "starters", "fill", "blanks", "container")

    def __init__(
        self,
        executor: Executor,
        jobs: Sequence[Job | Buffer | Step],
        fill: complex | None,
        result: Any,
        repeatable: bool,
    ) -> None:
        self.executor, self.fill = executor, fill
        self.starters = [_Starter(job, executor, repeatable) if isinstance(job, Job) else job for job in jobs]
        self.container = Tensor if isinstance(result, Tensor) else type(result)
        self.blanks = [(tuple(x.shape), x.stride(), x.dtype) for x in results_of(result)]
        if not repeatable and len(jobs) > 1:
            # Once one has run, nothing else could make the call in place of a later one that cannot be built.
            with executor.current():
                for starter in self.starters:
                    if type(starter) is _Starter:
                        starter.bind(starter.shipped)

    @property
    def plans(self) -> list[Plan]:
        return [starter.plan for starter in self.starters if isinstance(starter, _Starter)]

    def run(self, runtime: Runtime, inputs: Sequence[Tensor], addresses: list[int], results: Any = None) -> Any:
        """Allocates the results unless they are given, as a list. It extends `addresses`."""
        executor = self.executor
        if executor.is_current():
            return self._run(runtime, inputs, addresses, results)
        with executor.current():
            return self._run(runtime, inputs, addresses, results)

    def _run(self, runtime: Runtime, inputs: Sequence[Tensor], addresses: list[int], results: Any) -> Any:
        if results is None:
            results = list(starmap(self.executor.allocate, self.blanks))
        if self.fill is not None:
            for result in results:
                # As integers, zero suits even the dtypes that PyTorch cannot fill.
                (result if self.fill else as_words(result)).fill_(self.fill)
        addresses += map(_address, results)
        tensors = [*inputs, *results]
        for starter in self.starters:
            starter.run(runtime, tensors, addresses, self.executor)
        container = self.container
        return results[0] if container is Tensor else results if container is list else tuple(results) or None


def results_of(result: Any) -> Sequence[Tensor]:
    return [result] if isinstance(result, Tensor) else result or ()
