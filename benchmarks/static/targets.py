"""Holds the static figures against the project's targets."""

from collections.abc import Mapping
from typing import Any

from benchmarks.tables import Verdict, bounded
from benchmarks.workloads import AWKWARD, Workload, load
from triton_ops.layout import SECTOR_BYTES
from triton_ops.runtime.hardware import TARGETS

MOST_MOVED, MOST_MOVED_BY_TWO_PASSES = 1.05, 1.55
LEAST_SECTOR_USE = 0.9
MOST_INSTRUCTIONS = 140
LEAST_PROGRAMS = 2 * TARGETS["sm_90"].multiprocessors
MOST_BINARIES = 8


def _fills_sectors(workload: Workload) -> bool:
    return all(view.distinct_elements * workload.dtype.itemsize >= SECTOR_BYTES for view in workload.views)


def judge(results: Mapping[str, Any]) -> list[Verdict]:
    rows = {name: sides["ours"] for name, sides in results["workloads"].items()}
    workloads = [workload for workload in load() if workload.name in rows]
    large = [workload.name for workload in workloads if workload.large]
    two_passes = [w.name for w in workloads if w.op == "amax_grad" and rows[w.name]["launches"] > 1]
    one_pass = [name for name in rows if name not in two_passes]
    dense = [workload.name for workload in workloads if _fills_sectors(workload)]

    def column(field: str, names: list[str]) -> dict[str, float]:
        return {name: rows[name][field] for name in names}

    required = [name for name in large if name not in AWKWARD]
    wide = Verdict(
        "large workloads in 128-bit accesses",
        f"the {len(required)} with aligned layouts",
        f"{sum(rows[name]['wide'] for name in large)} of {len(large)}",
        [name for name in required if not rows[name]["wide"]],
    )
    spills = {f"{name} on {target}": size for name, row in rows.items() for target, size in row["spills"].items()}
    targets = ", ".join(next(iter(rows.values()))["spills"])
    autograd = {f"slices of {row['length']}": (row["reads"] + row["writes"]) for row in results["autograd"]}
    return [
        wide,
        *bounded("bytes moved over the minimum", column("moved", one_pass), MOST_MOVED, ".3f"),
        *bounded("the same, tie gradient in two passes", column("moved", two_passes), MOST_MOVED_BY_TWO_PASSES, ".3f"),
        *bounded("amax forward and backward, bytes over x", autograd, 3 * MOST_MOVED, ".3f"),
        *bounded("sector use", column("sector_use", dense), LEAST_SECTOR_USE, ".1%", least=True),
        *bounded("instructions per 16 bytes, large", column("instructions", large), MOST_INSTRUCTIONS, ".0f"),
        *bounded(f"bytes spilled on {targets}", spills, 0, "d"),
        *bounded("programs, large", column("programs", large), LEAST_PROGRAMS, "d", least=True),
        *bounded("binaries over 60 sequence lengths", results["binaries"], MOST_BINARIES, "d"),
    ]
