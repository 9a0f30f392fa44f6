"""The static benchmark's results as tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.static.targets import LEAST_SECTOR_USE, MOST_INSTRUCTIONS, MOST_MOVED
from benchmarks.tables import Table
from benchmarks.workloads import load

Results = Mapping[str, Any]
Row = Mapping[str, Any]
_CLEAR_SHARE, _CLEAR_INSTRUCTION_RATIO = 0.02, 0.9
_HEADINGS = ("launches", "programs", "requested", "moved", "sectors", "load/store bits", "instructions", "shared",
             "registers", "spills")  # fmt: skip


def _cells(row: Row) -> tuple[str, ...]:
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


def best_candidate(candidates: Sequence[Row]) -> Row:
    """Only a GPU can say which is fastest. This is the widest, and then the one with the fewest instructions."""
    return min(candidates, key=lambda row: (not row["wide"], row["instructions"]))


def losses(ours: Row, candidates: Sequence[Row]) -> list[str]:
    """The measures on which any of Inductor's candidates is clearly ahead."""
    ahead = {
        "launches": lambda row: row["launches"] < ours["launches"],
        "bytes": lambda row: row["moved"] < ours["moved"] - _CLEAR_SHARE,
        "sectors": lambda row: row["sector_use"] > ours["sector_use"] + _CLEAR_SHARE,
        "width": lambda row: row["wide"] and not ours["wide"],
        "instructions": lambda row: row["instructions"] < _CLEAR_INSTRUCTION_RATIO * ours["instructions"],
    }
    return [measure for measure, is_ahead in ahead.items() if any(map(is_ahead, candidates))]


def comparison_table(results: Results) -> Table:
    """Each cell holds our figure, then that of Inductor's best candidate. Spills are among the targets."""
    rows = []
    for name, sides in results["workloads"].items():
        candidates = results["inductor"][name]
        pairs = zip(_cells(sides["ours"]), _cells(best_candidate(candidates)), strict=True)
        cells = [f"{ours} ({theirs})" for ours, theirs in pairs]
        rows.append((name, *cells[:-1], ", ".join(losses(sides["ours"], candidates))))
    return Table(("workload", *_HEADINGS[:-1], "Inductor leads on"), rows)


def summary_table(results: Results) -> Table:
    large = [workload.name for workload in load() if workload.large and workload.name in results["workloads"]]
    tests = {
        "bulk in 128-bit accesses": lambda row: row["wide"],
        f"at most {MOST_MOVED} times the minimum bytes": lambda row: row["moved"] <= MOST_MOVED,
        f"at least {LEAST_SECTOR_USE:.0%} of each sector used": lambda row: row["sector_use"] >= LEAST_SECTOR_USE,
        f"at most {MOST_INSTRUCTIONS} instructions per 16 bytes": lambda row: row["instructions"] <= MOST_INSTRUCTIONS,
    }
    rows = [
        (
            label,
            str(sum(passes(results["workloads"][name]["ours"]) for name in large)),
            str(sum(any(map(passes, results["inductor"][name])) for name in large)),
        )
        for label, passes in tests.items()
    ]
    return Table((f"of {len(large)} large workloads", "phi_triton", "Inductor, any candidate"), rows)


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
