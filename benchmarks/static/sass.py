"""What one thread executes, read from a kernel's machine code."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from triton_ops.explain.machine_code import LOADS, SHARED_ACCESSES, STORES, Instruction, disassemble


class ThreadCost(NamedTuple):
    instructions: float
    shared_accesses: float
    loaded: dict[int, float]  # access width in bits -> bytes
    stored: dict[int, float]


def _ptx_loop_accesses(ptx: str) -> list[int]:
    """The global accesses in each loop that has any, before the assembler unrolls it."""
    labels = {match[1]: match.start() for match in re.finditer(r"^(\$\w+):", ptx, re.MULTILINE)}
    ends = {labels[m[1]]: m.start() for m in re.finditer(r"\bbra\S*\s+(\$\w+);", ptx) if labels[m[1]] < m.start()}
    counts = [len(re.findall(r"\b(?:ld|st)\.global", ptx[start:end])) for start, end in sorted(ends.items())]
    return [count for count in counts if count]


def _loops(code: Sequence[Instruction]) -> list[tuple[range, int]]:
    """The addresses of each loop that reaches global memory, and its accesses."""
    ends = {step.target: step.address for step in code if step.target is not None and step.target < step.address}
    bodies = [range(start, end + 1) for start, end in sorted(ends.items())]
    counts = [sum(step.name in LOADS + STORES for step in code if step.address in body) for body in bodies]
    return [(body, count) for body, count in zip(bodies, counts, strict=True) if count]


def _resized_if_alike(values: Sequence[Any], length: int) -> Sequence[Any]:
    return [values[0]] * length if len(set(values)) == 1 else values


def repeats(code: Sequence[Instruction], trips: Sequence[float], accesses_per_trip: Sequence[int]) -> list[float]:
    """How often each instruction runs. Both sequences have an entry for each loop of the source, in order."""
    loops, counts = _loops(code), [1.0] * len(code)
    # Compilers clone and drop loops. Where all are alike, it does not matter which ones remain.
    trips, accesses_per_trip = _resized_if_alike(trips, len(loops)), _resized_if_alike(accesses_per_trip, len(loops))
    if loops and not len(loops) == len(trips) == len(accesses_per_trip):
        raise RuntimeError(f"cannot pair {len(loops)} compiled loops with source loops of {list(trips)} trips")
    for (body, accesses), source_trips, per_trip in zip(loops, trips, accesses_per_trip, strict=False):
        unrolled = max(round(accesses / per_trip), 1)
        for position, step in enumerate(code):
            if step.address in body:
                counts[position] = source_trips / unrolled
    return counts


def longest_path(code: Sequence[Instruction], counts: Sequence[float]) -> ThreadCost:
    """The costliest way from entry to exit. Subroutines, which are the slow paths of division, are not entered."""
    addresses = [step.address for step in code]
    position_of = {address: position for position, address in enumerate(addresses)}
    cost, following = [0.0] * (len(code) + 1), [len(code)] * len(code)
    for position in reversed(range(len(code))):
        step = code[position]
        leaves = step.name == "EXIT" or (step.target is not None and step.target >= step.address)
        successors = [position + 1] if step.conditional or not leaves else []
        if step.target is not None and step.target > step.address:
            successors.append(position_of[step.target])
        following[position] = max(successors, key=cost.__getitem__, default=len(code))
        cost[position] = counts[position] + cost[following[position]]

    loaded: Counter[int] = Counter()
    stored: Counter[int] = Counter()
    shared, position = 0.0, 0
    while position < len(code):
        step = code[position]
        if step.name in LOADS + STORES:
            (loaded if step.name in LOADS else stored).update({step.bits: counts[position] * step.bits / 8})
        shared += counts[position] * (step.name in SHARED_ACCESSES)
        position = following[position]
    return ThreadCost(cost[0], shared, dict(loaded), dict(stored))


def thread_cost(asm: dict[str, Any], trips: Sequence[float]) -> ThreadCost:
    code = disassemble(asm["cubin"])
    return longest_path(code, repeats(code, trips, _ptx_loop_accesses(asm["ptx"])))
