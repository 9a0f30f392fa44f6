"""Records the plans of a call, compiles them for a named GPU, and tabulates the result."""

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from triton_ops.drop_in.gpu_path import rerouting
from triton_ops.explain.estimate import CallEstimate, Estimate, estimate_call, estimate_launch
from triton_ops.explain.machine_code import MachineCode, read_machine_code
from triton_ops.explain.thread_cost import thread_cost
from triton_ops.runtime import launcher, tuning
from triton_ops.runtime.hardware import TARGETS
from triton_ops.tiling.launch import Config, Delegated, Launch, Plan

_ACCESS_HEADINGS = ("read", "written", "load bits", "store bits")
_HEADINGS = ("step", "plan", "grid", "tile", "warps", *_ACCESS_HEADINGS, "registers", "spills")
_ESTIMATE_HEADINGS = ("step", "resident", "waves", "in flight", "instructions", "runs", "share", "limiter")


@dataclass(frozen=True)
class CompiledLaunch:
    """One launch, and the code that the target would run for it."""

    kernel: str
    grid: tuple[int, int, int]
    config: dict[str, Any]
    bucket: str
    record: Launch = field(repr=False)
    asm: dict[str, Any] = field(repr=False)
    shared_bytes: int
    target: str = "sm_90"

    @cached_property
    def code(self) -> MachineCode:
        return read_machine_code(self.asm)

    @cached_property
    def estimate(self) -> Estimate | None:
        """From the speed model, which reads NVIDIA's code only."""
        if "cubin" not in self.asm:
            return None
        thread = thread_cost(self.asm, [self.record.trips])
        return estimate_launch(self.record, TARGETS[self.target], thread, self.code.registers, self.shared_bytes)


@dataclass(frozen=True, repr=False)
class Explanation:
    """`steps` holds launches, what is left to PyTorch and, for each view, the name of its op."""

    target: str
    steps: tuple[CompiledLaunch | Delegated | str, ...]

    @property
    def delegated(self) -> list[Delegated]:
        """They count in neither `moved_bytes` nor the estimate."""
        return [step for step in self.steps if isinstance(step, Delegated)]

    @property
    def launches(self) -> list[CompiledLaunch]:
        return [step for step in self.steps if isinstance(step, CompiledLaunch)]

    @property
    def moved_bytes(self) -> int:
        return sum(launch.record.bytes_read + launch.record.bytes_written for launch in self.launches)

    def estimate(self, needed_bytes: int | None = None) -> CallEstimate | None:
        """All launches against one copy of `needed_bytes`, by default the bytes that they move."""
        estimates = [launch.estimate for launch in self.launches if launch.estimate]
        return estimate_call(estimates, self.target, needed_bytes or self.moved_bytes) if estimates else None

    def __repr__(self) -> str:
        launches = self.launches
        count = f"{len(launches)} launch{'' if len(launches) == 1 else 'es'}"
        title = f"{self.target}: {count}, {format_size(self.moved_bytes)} moved (read from compiled code, not timed)"
        lines = [title, format_table([_HEADINGS, *map(_row, self.steps)])] if self.steps else [title]
        for step in self.delegated:
            moved = format_size(step.bytes_read + step.bytes_written)
            lines.append(f"Not counted: PyTorch's {step.name}, about {step.launches} launches and {moved} moved")
        if whole := self.estimate():
            rows = [_estimate_row(launch.kernel, launch.estimate) for launch in launches if launch.estimate]
            verdict = f"Estimated by a model: {whole.share:.0%} of a device copy's speed, limited by {whole.limiter}"
            lines += ["", verdict, format_table([_ESTIMATE_HEADINGS, *rows])]
        return "\n".join(lines)


def format_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def format_size(size_bytes: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:.1f} {unit}"
    return f"{size_bytes} B"


def _row(step: CompiledLaunch | Delegated | str) -> tuple[str, ...]:
    if isinstance(step, Delegated):
        return ("PyTorch", step.name, *"---", format_size(step.bytes_read), format_size(step.bytes_written), *"----")
    if isinstance(step, str):
        return ("view", step, *"---", "0 B", "0 B", *"----")

    def widths(accesses: dict[int, int]) -> str:
        return ", ".join(map(str, sorted(accesses, reverse=True))) or "-"

    record, code = step.record, step.code
    return (
        f"kernel {step.kernel}",
        step.bucket,
        str(record.programs),
        "x".join(map(str, record.tile)),
        str(record.num_warps),
        format_size(record.bytes_read),
        format_size(record.bytes_written),
        widths(code.loads),
        widths(code.stores),
        str(code.registers),
        format_size(code.spill_bytes),
    )


def _estimate_row(kernel: str, estimate: Estimate) -> tuple[str, ...]:
    return (
        f"kernel {kernel}",
        str(estimate.resident_programs),
        f"{estimate.waves:.2f}",
        f"{estimate.bytes_in_flight / 1024:.0f} KiB",
        f"{estimate.instructions:.0f} of {estimate.instruction_budget}",
        format_size(estimate.run_bytes),
        f"{estimate.share:.0%}",
        estimate.limiter,
    )


def record_steps(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Plan | Delegated | str]:
    """As `record_plans`, with the steps that are left to PyTorch among them."""
    with launcher.rehearsing() as steps, rerouting():
        fn(*args, **kwargs)
    return steps


def record_plans(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Plan | str]:
    """The plans that `fn` makes on CPU or meta tensors, and the name of each op that is a view. Needs no Triton."""
    return [step for step in record_steps(fn, *args, **kwargs) if not isinstance(step, Delegated)]


def compile_plan(plan: Plan, target: str, config: Config | None = None) -> list[CompiledLaunch]:
    """By default with the block sizes that the target starts from."""
    from triton_ops.runtime.compiler import compile_launch

    hardware = TARGETS[target]
    config = config or launcher.active.runtime.config or tuning.shipped_config(plan, hardware)
    launches = []
    for record in plan.schedule(config, hardware).launches:
        binary = compile_launch(record, hardware)
        settings = config._asdict() | {name: getattr(record, name) for name in ("num_warps", "tile", "index_bits")}
        grid, shared = (record.programs, 1, 1), binary.metadata.shared
        launches.append(CompiledLaunch(record.kernel, grid, settings, plan.bucket, record, binary.asm, shared, target))
    return launches


def explain(fn: Callable[..., Any], /, *args: Any, target: str = "sm_90", **kwargs: Any) -> Explanation:
    """Run `fn` on meta or CPU tensors, and compile the launches that it would make on a `target` GPU.

    The targets are sm_80, sm_89, sm_90, sm_100, sm_120 and gfx942. Print the result for tables of the code and of
    the speed model's estimates, or read its `launches`.

    >>> len(triton_ops.explain(triton_ops.contiguous, torch.empty(512, 256, device="meta").t()).launches)
    1
    """
    if target not in TARGETS:
        raise RuntimeError(f"phi_triton.explain: target {target!r} is not one of {', '.join(TARGETS)}")
    if launcher.interpreting():
        raise RuntimeError("phi_triton.explain: unset TRITON_INTERPRET, because Triton cannot compile while it is set")
    if importlib.util.find_spec("triton") is None:
        raise RuntimeError("phi_triton.explain: compiling kernels needs Triton, which is not installed")
    steps: list[CompiledLaunch | Delegated | str] = []
    for step in record_steps(fn, *args, **kwargs):
        steps += compile_plan(step, target) if isinstance(step, Plan) else [step]
    return Explanation(target, tuple(steps))
