"""Host time of warm calls on the GPU path, with the driver's launch stubbed out. Needs no GPU."""

import argparse
import gc
import itertools
import math
import time
from collections.abc import Callable, Mapping
from typing import Any
from unittest import mock

import torch
import triton
import triton.language as tl
from torch import Tensor

import triton_ops as ops
from benchmarks import stub_driver
from benchmarks.tables import Table, Verdict, verdict_table
from benchmarks.workers import start_worker
from triton_ops.runtime import gpu, launcher, tuning

CUSTOM_OP, TORCH_VIEW, OUR_VIEW = "custom_op around a Triton launch", "torch.reshape, a view", "reshape, a view"
# Shown for what they are: the target is about warm calls, and the baseline records no gradient.
WITH_GRADIENT, NEW_LAYOUT = "amax, recording a gradient", "contiguous, a layout not seen before"
MOST_VIEW_RATIO = 8
ROUNDS, CALLS_PER_ROUND = 60, 200

Calls = dict[str, Callable[[], Any]]


@triton.jit
def _plain_copy(x: tl.tensor, out: tl.tensor, n: tl.tensor) -> None:
    index = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + index, tl.load(x + index, index < n), index < n)


def _baseline() -> Callable[[Tensor], Tensor]:
    @torch.library.custom_op("phi_triton_benchmarks::copy", mutates_args=())
    def copy(x: Tensor) -> Tensor:
        out, n = torch.empty_like(x), x.numel()
        _plain_copy[((n + 1023) // 1024,)](x, out, n)
        return out

    return copy


def _one_kernel_calls(x: Tensor) -> Calls:
    permuted, row, pair, peaks = x.transpose(0, 1), x[:1], x[:2], torch.empty(x.shape[:2])
    # Large enough that its block sizes are looked up in the tuning table.
    tuned = torch.empty(tuning.SMALLEST_TUNED_BYTES // 8 // 512, 512).t()
    leaf = torch.empty_like(x, requires_grad=True)
    # Only the stride of an axis of size 1 differs, so no binary does.
    layouts = (permuted.as_strided((1, *permuted.shape), (n, *permuted.stride())) for n in itertools.count())
    return {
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
        WITH_GRADIENT: lambda: ops.amax(leaf, 2),
        NEW_LAYOUT: lambda: ops.contiguous(next(layouts)),
    }


def least_microseconds(calls: Calls, rounds: int, repeats: int, clock: Callable[[], int]) -> dict[str, float]:
    """Rounds are interleaved and the best one counts, so that other work on the machine favours no call."""
    least = dict.fromkeys(calls, math.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            start = clock()
            for _ in range(repeats):
                call()
            least[name] = min(least[name], (clock() - start) / repeats / 1000)
    return least


def _measure_in_worker(rounds: int) -> dict[str, float]:
    """CPU tensors stand in for CUDA ones, so both sides allocate from the CPU's allocator."""
    stub, baseline, x = stub_driver.install(device_index=None), _baseline(), torch.empty(8, 16, 64)
    kernels: Calls = {CUSTOM_OP: lambda: baseline(x), **_one_kernel_calls(x)}
    views: Calls = {TORCH_VIEW: lambda: torch.reshape(x, [-1, 64]), OUR_VIEW: lambda: ops.reshape(x, [-1, 64])}
    with (
        mock.patch.object(launcher, "runs_kernels", lambda tensor: launcher.recording.sink is None and tensor.is_cpu),
        # No candidate gets a time, so tuning saves nothing.
        mock.patch.object(gpu.Gpu, "time", lambda self, call: None),
    ):
        for name, call in {**kernels, **views}.items():
            before = stub.launches
            call()
            if stub.launches - before != (name in kernels):
                raise RuntimeError(f"{name} made {stub.launches - before} launches")
        gc.disable()
        # Last and on its own, because it evicts the others' plans.
        cold = {NEW_LAYOUT: kernels.pop(NEW_LAYOUT)}
        warm = least_microseconds({**kernels, **views}, rounds, CALLS_PER_ROUND, time.thread_time_ns)
        return warm | least_microseconds(cold, min(rounds, 5), CALLS_PER_ROUND, time.thread_time_ns)


def run(rounds: int = ROUNDS) -> dict[str, float]:
    with start_worker(interpret=False) as worker:
        return worker.submit(_measure_in_worker, rounds).result()


def ratios(microseconds: Mapping[str, float]) -> dict[str, float]:
    return {
        name: value / microseconds[TORCH_VIEW if name in (TORCH_VIEW, OUR_VIEW) else CUSTOM_OP]
        for name, value in microseconds.items()
    }


def table(microseconds: Mapping[str, float]) -> Table:
    rows = [(name, f"{microseconds[name]:.1f}", f"{ratio:.2f}") for name, ratio in ratios(microseconds).items()]
    return Table(("call", "microseconds", "over its baseline"), rows)


def judge(microseconds: Mapping[str, float]) -> list[Verdict]:
    unjudged = (CUSTOM_OP, TORCH_VIEW, WITH_GRADIENT, NEW_LAYOUT)
    kernels = {name: ratio for name, ratio in ratios(microseconds).items() if name not in unjudged}
    view = kernels.pop(OUR_VIEW)
    return [
        Verdict(
            "host time of a one-kernel call, over a custom_op",
            "at most 1.00",
            f"worst {max(kernels.values()):.2f}",
            [f"{name} {ratio:.2f}" for name, ratio in kernels.items() if ratio > 1],
        ),
        Verdict(
            "host time of a view, over torch.reshape",
            f"at most {MOST_VIEW_RATIO}",
            f"{view:.1f}",
            ["reshape"] if view > MOST_VIEW_RATIO else [],
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.host", description=__doc__)
    parser.add_argument("--rounds", type=int, default=ROUNDS, help=f"of {CALLS_PER_ROUND} calls each")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds {options.rounds} must be at least 1")
    microseconds = run(options.rounds)
    title = "CPU time of a warm call, with the driver's launch stubbed out"
    print(title, table(microseconds).text(), verdict_table(judge(microseconds)).text(), sep="\n\n")


if __name__ == "__main__":
    main()
