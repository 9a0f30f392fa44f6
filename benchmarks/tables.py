"""Tables of results, for a terminal or for Markdown."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from triton_ops.explain.report import format_table


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        return format_table([self.headings, *self.rows])

    def markdown(self) -> str:
        lines = [self.headings, ["---"] * len(self.headings), *self.rows]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)


class Verdict(NamedTuple):
    measure: str
    target: str
    figure: str
    misses: Sequence[str]


def bounded(measure: str, values: Mapping[str, float], limit: float, form: str, least: bool = False) -> list[Verdict]:
    """The verdict on values that must each keep within a limit, or none if there are no values."""
    if not values:
        return []
    misses = [f"{name} {value:{form}}" for name, value in values.items() if (value < limit if least else value > limit)]
    worst = (min if least else max)(values.values())
    return [Verdict(measure, f"at {'least' if least else 'most'} {limit:{form}}", f"worst {worst:{form}}", misses)]


def verdict_table(verdicts: Sequence[Verdict]) -> Table:
    rows = [(*verdict[:3], f"miss: {', '.join(verdict.misses)}" if verdict.misses else "pass") for verdict in verdicts]
    return Table(("measure", "target", "figure", "result"), rows)
