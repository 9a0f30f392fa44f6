"""Reruns the static and host benchmarks, and rewrites the tables and the chart of docs/performance.md."""

import argparse
import json
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks import charts, host
from benchmarks.static import report, targets
from benchmarks.static.run import run, run_inductor, versions
from benchmarks.tables import verdict_table
from benchmarks.workloads import Workload, load
from triton_ops.runtime.hardware import TARGETS

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"
# Inductor's figures take far longer to make than ours, and do not change when our kernels do.
INDUCTOR_FIGURES = Path(__file__).with_name("inductor_figures.json")


def replace_blocks(page: str, blocks: Mapping[str, str]) -> str:
    """Each block goes between `<!-- name -->` and `<!-- /name -->`."""
    for name, block in blocks.items():
        before, opening, rest = page.partition(f"<!-- {name} -->")
        _, closing, after = rest.partition(f"<!-- /{name} -->")
        if not closing:
            raise ValueError(f"the page has no block between <!-- {name} --> and <!-- /{name} -->")
        page = f"{before}{opening}\n{block}\n{closing}{after}"
    return page


def save_inductor_figures(rows: Mapping[str, Any], path: Path) -> None:
    def rounded(row: Mapping[str, Any]) -> dict[str, Any]:
        return {field: round(value, 4) if isinstance(value, float) else value for field, value in row.items()}

    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(list(map(rounded, rows[name])))}" for name in rows)
    path.write_text(f'{{"versions": {json.dumps(versions())}, "workloads": {{\n{lines}\n}}}}\n', encoding="utf-8")


def _inductor_figures(workloads: Sequence[Workload], again: bool) -> dict[str, Any]:
    saved = json.loads(INDUCTOR_FIGURES.read_bytes()) if INDUCTOR_FIGURES.exists() and not again else {}
    rows = saved["workloads"] if saved.get("versions") == versions() else {}
    if missing := [workload for workload in workloads if workload.name not in rows]:
        rows.update(run_inductor(missing))
        save_inductor_figures(rows, INDUCTOR_FIGURES)
    return rows


def _processor() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text(encoding="utf-8"))
    return model[1] if model else platform.machine()


def blocks(results: Mapping[str, Any], microseconds: Mapping[str, float]) -> dict[str, str]:
    software = "PyTorch {torch} and Triton {triton}".format(**results["versions"])
    return {
        "versions": f"Made with {software} on Python {platform.python_version()}. The host CPU was: {_processor()}.",
        "summary": report.summary_table(results).markdown(),
        "targets": verdict_table(targets.judge(results) + host.judge(microseconds)).markdown(),
        "workloads": report.comparison_table(results).markdown(),
        "autograd": report.autograd_table(results).markdown(),
        "binaries": report.binaries_table(results).markdown(),
        "host": host.table(microseconds).markdown(),
    }


def draw(results: Mapping[str, Any], path: Path) -> None:
    names = [workload.name for workload in load() if workload.large and workload.name in results["workloads"]]
    sides = {
        "phi_triton": [results["workloads"][name]["ours"] for name in names],
        "Inductor, best candidate": [report.best_candidate(results["inductor"][name]) for name in names],
    }

    def series(field: str, scale: int = 1) -> dict[str, list[float]]:
        return {label: [scale * row[field] for row in rows] for label, rows in sides.items()}

    doublings = [1 << power for power in range(3, 12)]
    panels = [
        charts.Panel("instructions per 16 bytes (fewer is better)", series("instructions"), targets.MOST_INSTRUCTIONS,
                     doublings),
        charts.Panel("bytes moved over the minimum (lower is better)", series("moved"), targets.MOST_MOVED),
        charts.Panel("percent of each sector used (higher is better)", series("sector_use", 100),
                     100 * targets.LEAST_SECTOR_USE),
    ]  # fmt: skip
    charts.draw(
        path, "Large workloads on sm_90: read from compiled code and traced addresses, not timed", names, panels
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument("--inductor", action="store_true", help="measure Inductor again, though its figures are saved")
    options = parser.parse_args()
    try:
        results = run(load(), list(TARGETS), candidates=False, sweeps=True)
        results["inductor"] = _inductor_figures(load(), options.inductor)
        new = blocks(results, host.run())
        PAGE.write_text(replace_blocks(PAGE.read_text(encoding="utf-8"), new), encoding="utf-8")
    except ValueError as error:
        parser.error(str(error))
    draw(results, PAGE.with_suffix(".png"))
    print(new["targets"], f"Rewrote {PAGE} and its chart", sep="\n\n")


if __name__ == "__main__":
    main()
