"""Reads each workload's cost from compiled code and traced addresses. Needs no GPU, and times nothing."""

import argparse
import json
from pathlib import Path

from benchmarks.static import report
from benchmarks.static.run import run, run_inductor
from benchmarks.static.targets import judge
from benchmarks.tables import verdict_table
from benchmarks.workloads import load
from triton_ops.runtime.hardware import TARGETS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.static", description=__doc__)
    parser.add_argument("-k", "--filter", default="", help="a regular expression for workload names, or an op")
    parser.add_argument("--no-inductor", action="store_true", help="leave out Inductor's kernels")
    parser.add_argument("--candidates", action="store_true", help="add a row for each of our autotuning candidates")
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS), help="where to look for spills")
    parser.add_argument("--sweeps", action="store_true", help="with a filter, still count autograd bytes and binaries")
    parser.add_argument("--json", type=Path, help="save the figures to this new file")
    options = parser.parse_args()
    if options.json and (options.json.exists() or not options.json.parent.is_dir()):
        parser.error(f"--json {options.json} must name a new file in a folder that exists")
    sweeps = options.sweeps or not options.filter
    try:
        workloads = load(options.filter)
        results = run(workloads, options.targets, candidates=options.candidates, sweeps=sweeps)
        results["inductor"] = {} if options.no_inductor else run_inductor(workloads)
    except ValueError as error:
        parser.error(str(error))
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    tables = [report.detail_table(results)]
    if results["inductor"]:
        print("In the second table, the figures in brackets are those of Inductor's best candidate.")
        tables += [report.comparison_table(results), report.summary_table(results)]
    if sweeps:
        tables += [report.autograd_table(results), report.binaries_table(results)]
    tables.append(verdict_table(judge(results)))
    print("sm_90, read from compiled code and traced addresses, not timed", *(t.text() for t in tables), sep="\n\n")


if __name__ == "__main__":
    main()
