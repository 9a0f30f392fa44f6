"""Checks and times one workload."""

import functools
import time
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.gpu.meter import Meter
from benchmarks.workloads import Workload, disagreement
from triton_ops.cli.calls import random_values

_HOST_RUNS = 10


def _host_microseconds(call: Callable[[], Any], meter: Meter) -> float:
    """Until the call returns, with the GPU idle before it."""
    durations = []
    for _ in range(_HOST_RUNS):
        meter.wait()
        start = time.perf_counter()
        call()
        durations.append(time.perf_counter() - start)
    return 1e6 * min(durations)


def _ceiling_microseconds(workload: Workload, meter: Meter) -> float:
    """A device copy that reads and writes as many bytes as the workload must."""
    source = random_values(workload.min_bytes // 2, torch.uint8, meter.device)
    return meter.microseconds(functools.partial(torch.empty_like(source).copy_, source))


def _contenders(
    workload: Workload, inputs: list[torch.Tensor], compiled: bool
) -> tuple[dict[str, Any], dict[str, str]]:
    """The calls whose result is eager PyTorch's, and what is wrong with the others."""
    functions: dict[str, Callable[..., Any]] = {"ours": workload.ours}
    if compiled:
        torch.compiler.reset()
        functions["compiled"] = torch.compile(workload.pytorch, fullgraph=True, dynamic=False)
    expected = workload.pytorch(*inputs)
    calls, errors = {"eager": functools.partial(workload.pytorch, *inputs)}, {}
    for name, function in functions.items():
        try:
            error = disagreement(workload, function(*inputs), expected)
        except torch.OutOfMemoryError:
            raise
        except Exception as failure:  # one contender's failure is a result, and the others still run
            error = f"{type(failure).__name__}: {failure}"
        if error:
            errors[name] = error
        else:
            calls[name] = functools.partial(function, *inputs)
    return calls, errors


def measure(workload: Workload, meter: Meter, compiled: bool = True) -> dict[str, Any]:
    """A contender whose result is wrong gets an error in place of figures."""
    row: dict[str, Any] = {"name": workload.name, "min_bytes": workload.min_bytes, "large": workload.large}
    try:
        ceiling = _ceiling_microseconds(workload, meter)
        calls, errors = _contenders(workload, workload.inputs(meter.device), compiled)
        figures = {}
        for name, call in calls.items():
            microseconds = meter.microseconds(call)
            figures[name] = {
                "microseconds": microseconds,
                "gb_per_s": workload.min_bytes / microseconds / 1000,
                "share_of_ceiling": ceiling / microseconds,
                "peak_bytes": meter.peak_bytes(call),
                "host_microseconds": _host_microseconds(call, meter),
            }
    except torch.OutOfMemoryError:
        return {**row, "figures": {}, "errors": {}, "skipped": "out of memory"}
    return {**row, "ceiling_microseconds": ceiling, "figures": figures, "errors": errors}
