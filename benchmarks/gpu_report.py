"""Checks the ops, tunes them and times them on this machine's GPU, within a time limit.

Each stage has a cap, and what it does not use goes to the later ones. Compiling is done on all cores, and timing then
has the GPU to itself. A report that is incomplete says so and fails, and --resume goes on with it.
"""

import argparse
import functools
import importlib.util
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks import precompile
from benchmarks.gpu import contents, measure
from benchmarks.gpu.run import NOT_REACHED, Run, Step, add_arguments, empty_row, is_long_list, load_files
from benchmarks.schedules import launches_of, plans_of
from benchmarks.workloads import Workload
from triton_ops.cli import check, machine, tasks, tune
from triton_ops.cli.calls import empty_values
from triton_ops.runtime import launcher, tables
from triton_ops.tiling.launch import Hardware

SECONDS = 540
_WEIGHTS = {"check": 3, "kinds": 4, "eager": 5, "compiled": 4}
# Of a stage's cap. What this leaves is compiled when it is needed.
_COMPILING = 0.5
# A task that takes longer has hung, or is compiling hundreds of kernels.
_SECONDS_A_TASK = 75


def one_of_each_kind(workloads: Sequence[Workload], hardware: Hardware) -> list[Workload]:
    """A kind is a kernel and a family of plans. The smallest of its large workloads stands for it."""
    chosen: dict[tuple[str, str], Workload] = {}
    for workload in sorted(workloads, key=lambda each: (is_long_list(each), not each.large, each.min_bytes)):
        for plan in plans_of(workload.ours, *workload.inputs("meta", empty_values)):
            for launch in launches_of([plan], hardware):
                chosen.setdefault((launch.kernel, plan.family), workload)
    return [workload for workload in workloads if workload in chosen.values()]


def _user_table(device: torch.device) -> Path:
    executor = launcher.executor_for(device)
    return tables.user_table_path(executor.hardware.target, executor.name)


def _tune(workload: Workload, buckets: set[str], export: Path, device: torch.device) -> dict[str, Any]:
    """Saves the winners where the later tasks will look for them."""
    path = _user_table(device)
    buckets = buckets - (tables.read_table(path) or {}).keys()
    winners = tune.find_winners(workload, buckets, device) if buckets or workload.drop_in else {}
    for each in (path, export):
        tune.save(each, launcher.executor_for(device).hardware.target, winners)
    launcher.active.runtime.clear()
    return {"winners": {bucket: entry.config._asdict() for bucket, entry in winners.items()}}


class Stage(NamedTuple):
    name: str
    weight: float
    steps: Sequence[Step]
    take: Callable[[Sequence[Step], float], None]  # the steps that are left, within so many seconds


def stage_names() -> list[str]:
    """In order. One workload of each kind of kernel is timed early, so that even a short run has whole rows."""
    *first, last = _WEIGHTS
    return [*first, *(each.name for each in contents.COMPARISONS), last]


class Report:
    def __init__(self, run: Run, scratch: Path, seconds: float) -> None:
        self.run, self.scratch, self.deadline = run, scratch, run.start + seconds
        executor = launcher.executor_for(run.device)
        self.hardware, target = executor.hardware, executor.hardware.target
        # The user's own table has no say, and nothing is tuned except by a step that times every candidate.
        self.environment = {"PHI_TRITON_CACHE_DIR": str(scratch), "PHI_TRITON_AUTOTUNE": "0"}
        self.export, self.kept = scratch / f"{target}.json", run.folder / "autotune_configs" / f"{target}.json"
        tune.start_export(self.export, target)
        # A resumed run goes on with the winners that it has.
        tuned = {name for row in run.rows.values() for name in row["figures"].get("tuning", {}).get("winners", ())}
        winners = {name: entry for name, entry in (tables.read_table(self.kept) or {}).items() if name in tuned}
        for path in (self.export, scratch / _user_table(run.device).name):
            tune.save(path, target, winners)

    def _quick_steps(self, workload: Workload) -> list[Step]:
        (buckets,) = tune.new_buckets([workload])
        tuning = [self.run.step(workload, "tuning", _tune, buckets, self.export)] if buckets else []
        return tuning + self.run.quick_steps(workload)

    def _compile(self, steps: Sequence[Step], seconds: float) -> None:
        """Fills the compilers' caches. A failure comes back when its step is taken."""
        run, wanted = self.run, {(step.row["name"], step.name) for step in steps}
        work = precompile.compile_tasks(
            [each for each in run.workloads if (each.name, "ours") in wanted], self.hardware
        )
        work += [
            functools.partial(measure.fill_inductor_cache, workload, contender, run.device)
            for workload in sorted(run.workloads, key=is_long_list)
            for contender in run.compiled_contenders
            if (workload.name, contender) in wanted
        ]
        self._on_all_cores(work, seconds)

    def _on_all_cores(self, work: Sequence[tasks.Task], seconds: float) -> None:
        self.run.log(f"compiling {len(work)} kernels and graphs, in {precompile.PROCESSES} processes")
        environment = {**self.environment, "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        list(tasks.run_apart(work, precompile.PROCESSES, _SECONDS_A_TASK, seconds, environment))

    def _time(self, steps: Sequence[Step], seconds: float) -> None:
        end = time.monotonic() + seconds
        self._compile(steps, _COMPILING * seconds)
        try:
            limits = {"seconds_each": _SECONDS_A_TASK, "seconds": end - time.monotonic()}
            self.run.take(steps, **limits, environment=self.environment)
        finally:
            self.kept.parent.mkdir(exist_ok=True)
            shutil.copy(self.export, self.kept)

    def _check(self, steps: Sequence[Step], seconds: float) -> None:
        limits = {"processes": precompile.PROCESSES, "seconds_each": _SECONDS_A_TASK, "seconds": seconds}
        self.run.take(steps, **limits, environment=self.environment)

    def _compare(self, comparison: contents.Comparison, steps: Sequence[Step], seconds: float) -> None:
        if comparison.needs and importlib.util.find_spec(comparison.needs) is None:
            for step in steps:
                self.run.record(step, tasks.Failure(f"it needs {comparison.needs}", is_a_limit=True))
            return
        environment = {"PHI_TRITON_CACHE_DIR": str(self.scratch / comparison.name), "PHI_TRITON_AUTOTUNE": "1"}
        end = time.monotonic() + seconds
        if comparison.warm_ups:
            warm_ups = comparison.warm_ups(self.run.device)
            self._on_all_cores([warm_ups[step.name] for step in steps], _COMPILING * seconds)
        self.run.take(steps, seconds=end - time.monotonic(), environment=environment)

    def _stages(self, names: Sequence[str]) -> list[Stage]:
        run = self.run
        first = one_of_each_kind(run.workloads, self.hardware)
        whole = [each for each in first if not is_long_list(each)]
        timings = {
            "kinds": [
                step
                for each in first
                for step in self._quick_steps(each) + run.compiled_steps([each] * (each in whole))
            ],
            "eager": [step for each in run.workloads for step in self._quick_steps(each)],
            "compiled": run.compiled_steps(run.workloads),
        }
        stages = {name: Stage(name, _WEIGHTS[name], steps, self._time) for name, steps in timings.items()}
        if "check" in names:
            row = run.results.setdefault("check", empty_row("check"))
            cases = enumerate(zip(check.CASES, check.case_tasks(run.device), strict=True), 1)
            steps = [Step(row, f"{check.label(case)} (case {number})", task) for number, (case, task) in cases]
            stages["check"] = Stage("check", _WEIGHTS["check"], steps, self._check)
        for each in contents.COMPARISONS:
            if each.name in names:
                row = run.results.setdefault(each.name, empty_row(each.name))
                steps = [Step(row, name, task) for name, task in each.tasks(run.device).items()]
                stages[each.name] = Stage(each.name, each.weight, steps, functools.partial(self._compare, each))
        return [stages[name] for name in stage_names() if name in names]

    def _take(self, stage: Stage, steps: Sequence[Step], seconds: float) -> None:
        start = time.monotonic()
        self.run.log(f"stage {stage.name}: {len(steps)} steps, in at most {seconds:.0f} s")
        stage.take(steps, seconds)
        self.run.results["stages"].append((stage.name, round(time.monotonic() - start), round(seconds)))

    def make(self, names: Sequence[str]) -> None:
        stages = self._stages(names)
        self.run.expect([step for stage in stages for step in stage.steps])

        def is_due(step: Step) -> bool:
            return step.is_pending and step.row["skipped"][step.name] in (NOT_REACHED, tasks.OUT_OF_TIME.summary)

        # The second round gives what is left to the stages that met their caps.
        for _ in range(2):
            for position, stage in enumerate(stages):
                if steps := list(filter(is_due, stage.steps)):
                    weights = sum(each.weight for each in stages[position:] if any(map(is_due, each.steps)))
                    if (seconds := (self.deadline - time.monotonic()) * stage.weight / weights) > 0:
                        self._take(stage, steps, seconds)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_report", description=__doc__)
    add_arguments(parser, contents.FILES)
    parser.add_argument("--seconds", type=int, default=SECONDS, help=f"the time limit (default: {SECONDS})")
    parser.add_argument("--stages", nargs="+", choices=stage_names(), help="run only these")
    parser.add_argument("--resume", action="store_true", help="take the steps that the folder's report lacks")
    options = parser.parse_args(arguments)
    folder = options.folder.absolute()
    try:
        if not 1 <= options.seconds <= 86_400:
            raise ValueError(f"--seconds {options.seconds} must be at least 1, and at most a day")
        if not options.resume and folder.exists() and any(folder.iterdir()):
            raise ValueError(f"{folder} is not empty: name another folder, or add --resume")
        files = load_files(options.filter, options.workloads or contents.FILES)
        run = Run(files, machine.require_gpu(), folder, not options.no_compile)
        if options.resume:
            run.resume()
        folder.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError) as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")
    usual = list(_WEIGHTS) if options.workloads or options.filter else stage_names()
    with tempfile.TemporaryDirectory() as scratch:
        Report(run, Path(scratch), options.seconds).make(options.stages or usual)
    return run.finish()


if __name__ == "__main__":
    # Unwinding is what stops the running tasks.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    sys.exit(main())
