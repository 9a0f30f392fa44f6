"""Host time of calls on the GPU path, with the driver's launch stubbed out. Needs no GPU."""

import argparse
import gc
import itertools
import math
import random
import time
import tracemalloc
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

import triton_ops as ops
from benchmarks import stub_driver
from benchmarks.tables import Table, Verdict, bounded, verdict_table
from benchmarks.workers import start_worker
from triton_ops.runtime import launcher, tuning

CUSTOM_OP, RECORDING_CUSTOM_OP = "custom_op around a Triton launch", "custom_op, recording a gradient"
TORCH_VIEW = "torch.reshape, a view"
CACHE_MEGABYTES, MOST_CACHE_MEGABYTES, CONCATS = "megabytes in the caches", 32, 2500
ROUNDS, CALLS_PER_ROUND = 40, 200


class Goal(NamedTuple):
    measure: str
    baseline: str
    most: float  # times the baseline


WARM = Goal("a warm call of one kernel", CUSTOM_OP, 1)
NEW_SIZE = Goal("a length or shift not seen before", CUSTOM_OP, 8)
RECORDING = Goal("recording a gradient", RECORDING_CUSTOM_OP, 1)
NEW_LIST = Goal("concat of 64 pieces of new lengths", CUSTOM_OP, 80)
LONG_STACK, LONG_UNSTACK = Goal("warm stack of 256", CUSTOM_OP, 13), Goal("warm unstack of 256", CUSTOM_OP, 20)
VIEW = Goal("a view", TORCH_VIEW, 8)


class Row(NamedTuple):
    """`call(*arguments)` is timed, for each of a round's arguments. Making those is not."""

    goal: Goal | None
    call: Callable[..., Any]
    arguments: Iterator[tuple[Any, ...]] = itertools.repeat(())
    launches: int = 1
    calls: int = CALLS_PER_ROUND


class Timing(NamedTuple):
    goal: Goal | None
    microseconds: float


class Results(NamedTuple):
    timings: Mapping[str, Timing]
    cache_megabytes: float

    def ratio(self, name: str) -> float:
        goal, microseconds = self.timings[name]
        return microseconds / self.timings[goal.baseline if goal else name].microseconds


@triton.jit
def _plain_copy(x: tl.tensor, out: tl.tensor, n: tl.tensor) -> None:
    index = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + index, tl.load(x + index, index < n), index < n)


def _baselines(x: Tensor, leaf: Tensor) -> dict[str, Row]:
    def define(name: str) -> Any:
        @torch.library.custom_op(f"phi_triton_benchmarks::{name}", mutates_args=())
        def copy(x: Tensor) -> Tensor:
            out, n = torch.empty_like(x), x.numel()
            _plain_copy[((n + 1023) // 1024,)](x, out, n)
            return out

        return copy

    def save(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs, output)

    plain, recording = define("copy"), define("recording_copy")
    recording.register_autograd(lambda ctx, gradient: gradient, setup_context=save)
    return {
        CUSTOM_OP: Row(None, lambda: plain(x)),
        RECORDING_CUSTOM_OP: Row(None, lambda: recording(leaf)),
        TORCH_VIEW: Row(None, lambda: torch.reshape(x, [-1, 64]), launches=0),
    }


def _warm_rows(x: Tensor, leaf: Tensor) -> dict[str, Row]:
    permuted, row, pair, peaks = x.transpose(0, 1), x[:1], x[:2], torch.empty(x.shape[:2])
    slot = torch.empty(8, 32, 64)[:, 8:24]
    # Large enough that its block sizes are looked up in the tuning table.
    tuned = torch.empty(tuning.SMALLEST_TUNED_BYTES // 8 // 512, 512).t()
    steps, sequence, permuted_leaf = [torch.empty(4, 64) for _ in range(256)], torch.empty(4, 256, 64), leaf.mT
    one_kernel: dict[str, Callable[[], Any]] = {
        "contiguous": lambda: ops.contiguous(permuted),
        "contiguous, tuned size": lambda: ops.contiguous(tuned),
        "reshape, a copy": lambda: ops.reshape(permuted, [-1, 64]),
        "expand": lambda: ops.expand(row, [8, 16, 64]),
        "expand_grad": lambda: ops.expand_grad(row, x),
        "tile": lambda: ops.tile(x, [1, 2, 1]),
        "stack of 2": lambda: ops.stack([x, x], 1),
        "unstack to 2": lambda: ops.unstack(pair),
        "concat of 2": lambda: ops.concat([x, row]),
        "split to 2": lambda: ops.split(x, [48, 16], 2),
        "flip": lambda: ops.flip(x, 1),
        "roll": lambda: ops.roll(x, 1, 1),
        "sum": lambda: ops.sum(x, 2),
        "amax": lambda: ops.amax(x, 2),
        "amax_grad": lambda: ops.amax_grad(x, peaks, peaks, 2),
        "max_with_index": lambda: ops.max_with_index(x, 2),
        "cumsum": lambda: ops.cumsum(x, 2),
        "logsumexp": lambda: ops.logsumexp(x, 2),
        "pad": lambda: ops.pad(x, [0, 0, 0, 3, 0, 0]),
        "cast": lambda: ops.cast(x, torch.bfloat16),
        "copy_": lambda: ops.copy_(slot, x),
        "flip with out=": lambda: ops.flip(x, 1, out=slot),
        "fp8_quantize": lambda: ops.fp8_quantize(x, [1, 32]),
    }
    recording: dict[str, Callable[[], Any]] = {
        "amax": lambda: ops.amax(leaf, 2),
        "contiguous": lambda: ops.contiguous(permuted_leaf),
        "concat of 2": lambda: ops.concat([leaf, row]),
    }
    return {
        **{name: Row(WARM, call) for name, call in one_kernel.items()},
        **{f"{name}, recording a gradient": Row(RECORDING, call) for name, call in recording.items()},
        "stack of 256": Row(LONG_STACK, lambda: ops.stack(steps, 1), launches=4, calls=20),
        "unstack to 256": Row(LONG_UNSTACK, lambda: ops.unstack(sequence, 1), launches=4, calls=20),
        "reshape, a view": Row(VIEW, lambda: ops.reshape(x, [-1, 64]), launches=0),
    }


def _dense(storage: Tensor, *shape: int) -> Tensor:
    return storage[: math.prod(shape)].view(shape)


def _ragged_lists(storage: Tensor) -> Iterator[tuple[list[Tensor]]]:
    rng, pieces = random.Random(0), [_dense(storage, 4, length, 8) for length in range(1, 201)]
    while True:
        yield (rng.sample(pieces, 64),)


def _new_size_rows() -> dict[str, Row]:
    """Tensors are small, so that the time is not the CPU allocator's. Each row goes through more sizes than fit."""
    storage, peaks, gradient = torch.empty(1 << 18), torch.empty(2, 8), torch.empty(2, 8)

    def tokens() -> Iterator[Tensor]:
        return (_dense(storage, 2, length, 8) for length in itertools.cycle(range(17, 2017)))

    def row(call: Callable[..., Any], make: Callable[[Tensor], Any] = lambda x: x) -> Row:
        return Row(NEW_SIZE, call, ((make(x),) for x in tokens()), calls=50)

    one, fixed, cache = _dense(storage, 2, 1, 8), _dense(storage, 2, 4096, 8), torch.empty(2, 2048, 8)
    return {
        "contiguous, a new length": row(ops.contiguous, lambda x: x.transpose(0, 1)),
        "transpose, a new length": row(ops.contiguous, lambda x: x.mT),
        "concat of 2, a new length": row(lambda x: ops.concat([x, one], 1)),
        "stack of 2, a new length": row(lambda pair: ops.stack(pair, -1), lambda x: [x, x.view_as(x)]),
        "sum, a new length": row(lambda x: ops.sum(x, 2)),
        "amax_grad, a new length": row(lambda x: ops.amax_grad(x, peaks, gradient, 1)),
        "pad, a new length": row(lambda x: ops.pad(x, [0, 0, 0, 3, 0, 0])),
        "copy_, a new length": row(lambda pair: ops.copy_(*pair), lambda x: (cache[:, : x.shape[1]], x)),
        "roll, a new shift": row(lambda shift: ops.roll(fixed, shift, 1), lambda x: x.shape[1]),
        "concat of 64, new lengths": Row(NEW_LIST, lambda x: ops.concat(x, 1), _ragged_lists(storage), calls=5),
    }


def least_microseconds(rows: Mapping[str, Row], rounds: int, clock: Callable[[], int]) -> dict[str, float]:
    """Rounds are interleaved and the best one counts, so that other work on the machine favours no call."""
    least = dict.fromkeys(rows, math.inf)
    for _ in range(rounds):
        for name, (_, call, arguments, _, calls) in rows.items():
            batch = list(itertools.islice(arguments, calls))
            start = clock()
            for each in batch:
                call(*each)
            least[name] = min(least[name], (clock() - start) / calls / 1000)
    return least


def _cache_megabytes(concats: int) -> float:
    lists = _ragged_lists(torch.empty(1 << 18))
    ops.concat(*next(lists), 1)
    launcher.active.runtime.clear()
    tracemalloc.start()
    for (pieces,) in itertools.islice(lists, concats):
        ops.concat(pieces, 1)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return held / 1e6


def _measure_in_worker(rounds: int) -> Results:
    """CPU tensors stand in for CUDA ones, so both sides allocate from the CPU's allocator."""
    stub = stub_driver.install(device_index=None)
    x, leaf = torch.empty(8, 16, 64), torch.empty(8, 16, 64, requires_grad=True)
    rows = {**_baselines(x, leaf), **_warm_rows(x, leaf), **_new_size_rows()}
    with launcher.using(stub_driver.executor):
        for name, row in rows.items():
            before = stub.launches
            row.call(*next(row.arguments))
            if stub.launches - before != row.launches:
                raise RuntimeError(f"{name} made {stub.launches - before} launches")
        # Collections still run and count, but need not visit PyTorch's own objects.
        gc.freeze()
        least = least_microseconds(rows, rounds, time.thread_time_ns)
        megabytes = _cache_megabytes(CONCATS * min(rounds, ROUNDS) // ROUNDS)
    return Results({name: Timing(row.goal, least[name]) for name, row in rows.items()}, megabytes)


def run(rounds: int = ROUNDS) -> Results:
    with start_worker(interpret=False) as worker:
        return worker.submit(_measure_in_worker, rounds).result()


def table(results: Results) -> Table:
    rows = [(name, f"{each.microseconds:.1f}", f"{results.ratio(name):.2f}") for name, each in results.timings.items()]
    return Table(("call", "microseconds", "over its baseline"), rows)


def judge(results: Results) -> list[Verdict]:
    verdicts = []
    for goal in dict.fromkeys(timing.goal for timing in results.timings.values()):
        if goal is not None:
            ratios = {name: results.ratio(name) for name, timing in results.timings.items() if timing.goal == goal}
            verdicts += bounded(f"host time of {goal.measure}, over its baseline", ratios, goal.most, ".2f")
    held = {"concat": results.cache_megabytes}
    return verdicts + bounded(f"{CACHE_MEGABYTES} after {CONCATS:,} such concats", held, MOST_CACHE_MEGABYTES, ".0f")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.host", description=__doc__)
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="with fewer, the memory figure covers fewer concats")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds {options.rounds} must be at least 1")
    results = run(options.rounds)
    title = "CPU time of a call, with the driver's launch stubbed out"
    print(title, table(results).text(), verdict_table(judge(results)).text(), sep="\n\n")


if __name__ == "__main__":
    main()
