"""Checks the ops, tunes them and times them on this machine's GPU, within a time limit.

Each stage is a process that saves as it goes, so one that hangs, crashes or runs out of time loses only its remainder.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.gpu import results
from benchmarks.tables import Table
from benchmarks.workloads import FILE, load
from triton_ops.cli import machine

_ROOT = Path(__file__).resolve().parents[1]
# Eight minutes, less this process's start and the last chart.
SECONDS = 450


class Stage(NamedTuple):
    name: str
    command: Sequence[str]
    ends_by: float  # as a share of the whole time, so a stage that ends early leaves more to the next


def stages(folder: Path, workloads: Path, python: Sequence[str] = (sys.executable, "-u", "-m")) -> list[Stage]:
    rows = ("--workloads", str(workloads))
    return [
        Stage("check", (*python, "triton_ops", "check"), 0.2),
        Stage("compile", (*python, "benchmarks.precompile", *rows), 0.35),
        Stage("tune", (*python, "triton_ops", "tune", *rows, "--export", str(folder / "autotune_configs")), 0.55),
        Stage("benchmark", (*python, "benchmarks.gpu", str(folder), *rows), 1.0),
    ]


def _show_and_log(lines: Iterable[str], path: Path) -> None:
    with path.open("w", encoding="utf-8", buffering=1) as log:
        for line in lines:
            log.write(line)
            print(line, end="", flush=True)


def _run_stage(stage: Stage, folder: Path, seconds: float) -> str:
    # The report's tuning results stay in its folder, and the user's own table has no say in them.
    environment = {**os.environ, "PHI_TRITON_CACHE_DIR": str(folder / "cache")}
    with subprocess.Popen(
        stage.command,
        cwd=_ROOT,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        copier = threading.Thread(target=_show_and_log, args=(process.stdout, folder / f"{stage.name}.log"))
        copier.start()
        try:
            status = process.wait(seconds)
            return "done" if status == 0 else f"failed with status {status}"
        except subprocess.TimeoutExpired:
            return "out of time"
        finally:
            # The stage's whole group, because compilers start workers.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            copier.join()


def run(plan: Sequence[Stage], folder: Path, seconds: float) -> int:
    """Returns 1 if a stage failed. Running out of time is not a failure."""
    start = time.monotonic()
    summary: list[tuple[str, str, str]] = []
    table = Table(("stage", "outcome", "ended after seconds"), summary)
    for stage in plan:
        print(f"== {stage.name}", flush=True)
        outcome = _run_stage(stage, folder, max(start + stage.ends_by * seconds - time.monotonic(), 0))
        summary.append((stage.name, outcome, f"{time.monotonic() - start:.0f}"))
        (folder / "summary.md").write_text(table.markdown() + "\n", encoding="utf-8")
    if (folder / results.JSON).exists():
        results.draw(json.loads((folder / results.JSON).read_bytes()), folder)
    print(f"\n{table.text()}\n\nThe report is in {folder}")
    return int(any(outcome.startswith("failed") for _, outcome, _ in summary))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_report", description=__doc__)
    parser.add_argument("folder", type=Path, help="a new or empty folder")
    parser.add_argument("--seconds", type=int, default=SECONDS, help=f"the time limit (default: {SECONDS})")
    parser.add_argument("--workloads", type=Path, default=FILE, metavar="FILE", help="in place of workloads.json")
    options = parser.parse_args(arguments)
    folder = options.folder.absolute()
    try:
        if options.seconds < 1:
            raise ValueError(f"--seconds {options.seconds} must be at least 1")
        if folder.exists() and any(folder.iterdir()):
            raise ValueError(f"{folder} is not empty: name another folder")
        load(path=options.workloads)
        machine.require_gpu()
        folder.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    # Unwinding is what stops the running stage.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    return run(stages(folder, options.workloads.absolute()), folder, options.seconds)


if __name__ == "__main__":
    sys.exit(main())
