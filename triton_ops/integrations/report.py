"""What the drop-in took and left."""

from collections import Counter

from triton_ops.integrations.rule import Verdict


class Report:
    """`taken` and `left` count calls by PyTorch's name for them and the reason. Printed, it is a table."""

    def __init__(self) -> None:
        self.taken: Counter[tuple[str, str]] = Counter()
        self.left: Counter[tuple[str, str]] = Counter()

    def add(self, name: str, verdict: Verdict) -> None:
        (self.taken if verdict.taken else self.left)[name, verdict.reason] += 1

    def __str__(self) -> str:
        lines = [f"phi_triton took {self.taken.total()} of {self.taken.total() + self.left.total()} calls"]
        for outcome, counts in (("took", self.taken), ("left", self.left)):
            lines += [f"  {outcome} {count:>6}  {name:<12}{reason}" for (name, reason), count in sorted(counts.items())]
        return "\n".join(lines)
