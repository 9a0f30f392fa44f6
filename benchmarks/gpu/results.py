"""The GPU benchmark's results: JSON, a table and a chart."""

import json
import math
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import charts
from benchmarks.tables import Table, Verdict, bounded, verdict_table

JSON, TABLE, CHART = "benchmark.json", "benchmark.md", "benchmark.png"
CONTENDERS = {"ours": "phi_triton", "compiled": "torch.compile", "eager": "eager"}
LEAST_SHARE_OF_CEILING, LEAST_SHARE_OF_BEST = 0.9, 0.95
LEAST_MEAN_SPEEDUPS = {"eager": 1.5, "compiled": 1.15}

Results = Mapping[str, Any]


def table(results: Results) -> Table:
    lines = []
    for row in results["workloads"]:
        if "skipped" in row:
            lines.append((row["name"], f"skipped: {row['skipped']}", *[""] * 5))
        for side, label in CONTENDERS.items():
            if side in row["errors"]:
                lines.append((row["name"], label, f"FAILED: {row['errors'][side].splitlines()[0][:60]}", *[""] * 4))
            elif figures := row["figures"].get(side):
                cells = "{microseconds:.1f} {gb_per_s:.0f} {share_of_ceiling:.0%} {host_microseconds:.0f}"
                lines.append(
                    (row["name"], label, *cells.format(**figures).split(), f"{figures['peak_bytes'] / 1e6:.1f}")
                )
    return Table(("workload", "runs as", "median us", "GB/s", "of ceiling", "host us", "peak MB"), lines)


def failures(results: Results) -> list[str]:
    return [row["name"] for row in results["workloads"] if "ours" in row["errors"]]


def judge(results: Results) -> list[Verdict]:
    """Speed is judged on the large workloads that were timed."""
    timed = {row["name"]: row["figures"] for row in results["workloads"] if "ours" in row["figures"]}
    large = {row["name"]: timed[row["name"]] for row in results["workloads"] if row["large"] and row["name"] in timed}

    def speedup(figures: Mapping[str, Any], side: str) -> float:
        return figures[side]["microseconds"] / figures["ours"]["microseconds"]

    shares = {name: figures["ours"]["share_of_ceiling"] for name, figures in large.items()}
    verdicts = [
        Verdict("results equal PyTorch's", "all", f"{len(timed)} timed of {results['planned']}", failures(results)),
        *bounded("share of the copy ceiling", shares, LEAST_SHARE_OF_CEILING, ".0%", least=True),
    ]
    for side, least in LEAST_MEAN_SPEEDUPS.items():
        if speedups := [speedup(figures, side) for figures in large.values() if side in figures]:
            mean = statistics.geometric_mean(speedups)
            measure, misses = f"geometric mean speed over {CONTENDERS[side]}", [f"{mean:.2f}"] * (mean < least)
            verdicts.append(Verdict(measure, f"at least {least}", f"{mean:.2f} on {len(speedups)}", misses))
    over_best = {name: min(speedup(each, side) for side in each if side != "ours") for name, each in large.items()}
    return verdicts + bounded("speed over the better of the two", over_best, LEAST_SHARE_OF_BEST, ".2f", least=True)


def _replace(path: Path, text: str) -> None:
    """A run that is stopped leaves the last whole file."""
    draft = path.with_suffix(".draft")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def save(results: Results, folder: Path) -> None:
    machine = Table(("machine", ""), list(results["machine"].items()))
    parts = [each.markdown() for each in (machine, verdict_table(judge(results)), table(results))]
    _replace(folder / JSON, json.dumps(results, indent=1) + "\n")
    _replace(folder / TABLE, "\n\n".join(parts) + "\n")


def draw(results: Results, folder: Path) -> None:
    rows = [row for row in results["workloads"] if row["figures"]]
    series = {
        label: [100 * row["figures"].get(side, {}).get("share_of_ceiling", math.nan) for row in rows]
        for side, label in CONTENDERS.items()
    }
    panel = charts.Panel("percent of a device copy's speed (higher is better)", series, 100 * LEAST_SHARE_OF_CEILING)
    if rows:
        title = f"Timed on {results['machine']['device']}"
        charts.draw(folder / CHART, title, [row["name"] for row in rows], [panel])
