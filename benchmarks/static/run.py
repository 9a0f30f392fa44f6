"""Runs the static benchmark."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
from tqdm import tqdm

from benchmarks.static import binaries, inductor, ours
from benchmarks.static.inductor_codegen import pretend_h100
from benchmarks.workers import start_worker
from benchmarks.workloads import Workload
from triton_ops.runtime import launcher


def versions() -> dict[str, str]:
    return {"torch": str(torch.__version__), "triton": triton.__version__}


def run_inductor(workloads: Sequence[Workload]) -> dict[str, list[dict[str, Any]]]:
    with start_worker(interpret=True) as tracer, start_worker(interpret=False) as generator:
        generator.submit(pretend_h100).result()
        progress = tqdm(workloads, desc="Inductor", disable=None)
        return {workload.name: inductor.measure(workload, generator, tracer) for workload in progress}


def run(workloads: Sequence[Workload], targets: Sequence[str], *, candidates: bool, sweeps: bool) -> dict[str, Any]:
    """`sweeps` adds the autograd traffic and the counts of binaries, which belong to no workload."""
    if launcher.interpreting():
        raise ValueError("unset TRITON_INTERPRET, because Triton cannot compile while it is set")
    rows: dict[str, Any] = {}
    with start_worker(interpret=True) as tracer:
        for workload in tqdm(workloads, desc="phi_triton", disable=None):
            rows[workload.name] = {"ours": ours.measure(workload, tracer, targets)}
            if candidates:
                rows[workload.name]["candidates"] = ours.measure_candidates(workload, tracer)
        autograd = [ours.autograd_traffic(shape, tracer) for shape in ours.AUTOGRAD_SHAPES] if sweeps else []
    return {
        "versions": versions(),
        "workloads": rows,
        "autograd": autograd,
        "binaries": {name: binaries.count_binaries(call) for name, call in binaries.CALLS.items()} if sweeps else {},
    }
