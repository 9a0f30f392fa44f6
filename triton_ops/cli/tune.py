"""`phi-triton tune`: times the candidates of some calls ahead of time, and saves the winners."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

import torch
from tqdm import tqdm

from triton_ops.cli import machine
from triton_ops.cli.calls import Call, empty_values
from triton_ops.explain import record_plans
from triton_ops.runtime import launcher, tables, tuning
from triton_ops.runtime.hardware import nearest_target


def _tuned_buckets(call: Call) -> set[str]:
    plans = (step for step in record_plans(call.ours, *call.inputs("meta", empty_values)) if not isinstance(step, str))
    return {plan.bucket for plan in plans if plan.size_bytes >= tuning.SMALLEST_TUNED_BYTES}


def _measure(calls: Sequence[Call], device: torch.device) -> Iterator[tuple[Call, tables.Table | str]]:
    """Each call's winners, or why it has none. The runtime's own tuner does the timing, starting from no table."""
    executor = launcher.executor_for(device)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, PHI_TRITON_CACHE_DIR=folder, PHI_TRITON_AUTOTUNE="1"),
    ):
        launcher.clear_caches()
        known = tuning.tuner_for(executor.hardware, executor.name).known
        known.clear()
        try:
            for call in calls:
                buckets = _tuned_buckets(call)
                if not buckets:
                    yield call, "a view, or too small for block sizes to matter"
                    continue
                try:
                    call.ours(*call.inputs(device))
                except torch.OutOfMemoryError:
                    yield call, "does not fit in this GPU's memory"
                    continue
                winners = {name: entry for name, entry in known.items() if name in buckets and entry.measured}
                yield call, winners or "no candidate could be timed"
        finally:
            launcher.clear_caches()


def _save(path: Path, target: str, entries: tables.Table) -> None:
    if not tables.add_entries(path, target, entries):
        raise ValueError(f"cannot save the table {path}")


def run(calls: Sequence[Call], export: Path | None) -> int:
    """Saves after every call, so an interrupted run keeps what it has measured. Returns the exit status."""
    device = machine.require_gpu()
    executor = launcher.executor_for(device)
    target = executor.hardware.target
    paths = [tables.user_table_path(target, executor.name)]
    _save(paths[0], target, {})
    if export:
        paths.append(export / f"{target}.json")
        # A shipped table also needs the default of every family.
        _save(paths[1], target, {**tables.shipped_table(nearest_target(target)), **(tables.read_table(paths[1]) or {})})

    tuned: set[str] = set()
    for call, outcome in tqdm(_measure(calls, device), desc="tuning", total=len(calls), disable=None):
        if isinstance(outcome, str):
            tqdm.write(f"{call.name}: skipped, {outcome}")
            continue
        for path in paths:
            _save(path, target, outcome)
        for bucket, (config, _, _, microseconds) in outcome.items():
            settings = ", ".join(f"{name} {value}" for name, value in config._asdict().items())
            tqdm.write(f"{call.name}: {bucket} takes {microseconds} us with {settings}")
        tuned.update(outcome)
    print(f"Measured {len(tuned)} entries on {executor.name}, and saved them to {' and '.join(map(str, paths))}")
    return 0
