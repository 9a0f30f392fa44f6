"""Tables of results, for a terminal or for Markdown."""

from collections.abc import Sequence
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


def verdict_table(verdicts: Sequence[Verdict]) -> Table:
    rows = [(*verdict[:3], f"miss: {', '.join(verdict.misses)}" if verdict.misses else "pass") for verdict in verdicts]
    return Table(("measure", "target", "figure", "result"), rows)
