"""Times each workload on the GPU beside eager PyTorch, torch.compile and a device copy of the same bytes."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from benchmarks.gpu import results as output
from benchmarks.gpu.measure import measure
from benchmarks.gpu.meter import Meter
from benchmarks.tables import verdict_table
from benchmarks.workloads import FILE, Workload, as_list, load
from triton_ops.cli import machine
from triton_ops.cli.calls import empty_values


def _tensor_count(workload: Workload) -> int:
    inputs = workload.inputs("meta", empty_values)
    return len(inputs) + len(as_list(workload.ours(*inputs)))


def run(workloads: Sequence[Workload], meter: Meter, folder: Path, compiled: bool) -> dict[str, Any]:
    results: dict[str, Any] = {"machine": machine.describe(meter.device), "planned": len(workloads), "workloads": []}
    # torch.compile is slow on long lists, so a run that is cut short should lose those rows and no others.
    for workload in tqdm(sorted(workloads, key=lambda each: _tensor_count(each) > 16), desc="timing", disable=None):
        results["workloads"].append(measure(workload, meter, compiled))
        output.save(results, folder)
    output.draw(results, folder)
    return results


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("folder", type=Path, help="where to save the JSON, the table and the chart")
    parser.add_argument("-k", "--filter", default="", help="a regular expression for workload names, or an op")
    parser.add_argument("--workloads", type=Path, default=FILE, metavar="FILE", help="in place of workloads.json")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    options = parser.parse_args(arguments)
    try:
        workloads, meter = load(options.filter, options.workloads), Meter(machine.require_gpu())
        if any((options.folder / name).exists() for name in (output.JSON, output.TABLE, output.CHART)):
            raise ValueError(f"{options.folder} already holds results: name another folder")
        options.folder.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    results = run(workloads, meter, options.folder, not options.no_compile)
    print(output.table(results).text(), verdict_table(output.judge(results)).text(), sep="\n\n")
    return 1 if output.failures(results) else 0


if __name__ == "__main__":
    sys.exit(main())
