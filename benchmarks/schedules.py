"""The launches that a call would make, and which of them share a binary. Nothing is compiled or run."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from triton_ops.explain.report import record_plans
from triton_ops.plans.records import Hardware, Launch, Plan, Pointer, map_leaves
from triton_ops.runtime.hardware import TARGETS
from triton_ops.runtime.tuning import shipped_config


def plans_of(function: Callable[..., Any], *arguments: Any) -> list[Plan]:
    return [step for step in record_plans(function, *arguments) if not isinstance(step, str)]


def launches_of(plans: Iterable[Plan], hardware: Hardware = TARGETS["sm_90"]) -> list[Launch]:
    return [launch for plan in plans for launch in plan.schedule(shipped_config(plan, hardware), hardware).launches]


def code_of(launch: Launch) -> Hashable:
    """All that the compiler is told about a launch, apart from the width of its integers."""

    def forget_value(leaf: Any) -> Any:
        if isinstance(leaf, Pointer):
            return Pointer(0, leaf.word_bytes, leaf.alignment)
        return int if isinstance(leaf, int) else leaf

    return launch.kernel, launch.num_warps, map_leaves(forget_value, launch.pointers + launch.scalars)
