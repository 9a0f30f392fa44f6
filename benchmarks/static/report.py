"""The static benchmark's results as tables."""

from collections.abc import Mapping
from typing import Any

from benchmarks.tables import Table

Results = Mapping[str, Any]
_HEADINGS = ("launches", "programs", "requested", "moved", "sectors", "load/store bits", "instructions", "shared",
             "registers", "spills")  # fmt: skip


def _cells(row: Mapping[str, Any]) -> tuple[str, ...]:
    return (
        str(row["launches"]),
        str(row["programs"]),
        f"{row['requested']:.2f}",
        f"{row['moved']:.2f}",
        f"{row['sector_use']:.0%}",
        f"{row['load_bits']}/{row['store_bits']}",
        f"{row['instructions']:.0f}",
        f"{row['shared_accesses']:.1f}",
        str(row["registers"]),
        str(row["spill_bytes"]),
    )


def detail_table(results: Results) -> Table:
    """Our default, then every candidate of either side that was measured."""
    rows = []
    for name, sides in results["workloads"].items():
        rows.append((name, sides["ours"]["config"], *_cells(sides["ours"]), sides["ours"]["plan"]))
        for label, others in (("  candidate", sides.get("candidates")), ("  Inductor", results["inductor"].get(name))):
            rows += [(label, row["config"], *_cells(row), "") for row in others or ()]
    return Table(("workload", "config", *_HEADINGS, "plan"), rows)


def autograd_table(results: Results) -> Table:
    rows = [
        (f"{row['length']:,}", str(row["launches"]), f"{row['reads']:.3f}", f"{row['writes']:.3f}")
        for row in results["autograd"]
    ]
    return Table(("slice length", "launches", "reads of x", "writes of x"), rows)


def binaries_table(results: Results) -> Table:
    counts = results["binaries"]
    rows = [
        (str(count), "; ".join(name for name in counts if counts[name] == count))
        for count in sorted(set(counts.values()))
    ]
    return Table(("binaries", "calls"), rows)
