"""The arithmetic of the speed model: what a multiprocessor holds, and what keeps the memory busy.

Nothing here was timed. docs/speed-model.md gives the method, and the source of each figure.
"""

from typing import NamedTuple

from triton_ops.tiling.launch import capability
from triton_ops.tiling.layout import ceil_div

# What a plain device copy reaches of the memory's peak. Budgets are set for it, and every share is a share of it.
CEILING = 0.9
EXTRA_LAUNCH_MICROSECONDS = 2.5
# In this time a multiprocessor moves its budget of bytes in flight, on every target to within a third.
_BUDGET_MICROSECONDS = 1.4
_PARTITIONS, _REGISTER_UNIT, _SHARED_UNIT = 4, 8, 128
# Fitted to a B200 transpose, which reached 68% of the peak with runs of 64 bytes and 82% with 256.
_BYTES_LOST_PER_RUN = 22


class Limits(NamedTuple):
    """Of one multiprocessor, apart from the bandwidth."""

    warps: int
    programs: int
    shared_bytes: int
    bytes_in_flight: int  # that keep the memory busy
    instructions: int  # per 16 bytes read plus written, beyond which arithmetic is the limit
    gb_per_s: int  # the whole GPU's peak
    registers_per_lane: int = 512  # in each of its partitions
    reserved_shared_bytes: int = 1024  # for each program


# The GPUs are those of `runtime.hardware.TARGETS`.
LIMITS = {
    "sm_80": Limits(64, 32, 164 << 10, 16 << 10, 76, 2039),
    "sm_89": Limits(48, 24, 100 << 10, 16 << 10, 328, 1008),
    "sm_90": Limits(64, 32, 228 << 10, 32 << 10, 70, 3350),
    "sm_100": Limits(64, 32, 228 << 10, 64 << 10, 34, 8000),
    "sm_120": Limits(48, 24, 100 << 10, 16 << 10, 234, 1792),
    "gfx942": Limits(32, 32, 64 << 10, 16 << 10, 123, 5300, reserved_shared_bytes=0),
}
# It runs an H100's code, with faster memory.
H200 = LIMITS["sm_90"]._replace(bytes_in_flight=48 << 10, instructions=49, gb_per_s=4800)


def limits_of(target: str) -> Limits:
    """A target that is not listed takes the limits of the last one before it."""
    listed = next((known for known in (120, 100, 90, 89) if capability(target) >= known), 80)
    return LIMITS[f"sm_{listed}" if capability(target) else "gfx942"]


def resident_programs(limits: Limits, num_warps: int, registers: int, shared_bytes: int = 0) -> int:
    """How many programs a multiprocessor holds at once. `registers` are a thread's, `shared_bytes` a program's."""
    allocated = ceil_div(max(registers, 1), _REGISTER_UNIT) * _REGISTER_UNIT
    warps = min(limits.warps, limits.registers_per_lane // allocated * _PARTITIONS)
    shared_units = max(ceil_div(shared_bytes + limits.reserved_shared_bytes, _SHARED_UNIT), 1)
    return min(limits.programs, warps // num_warps, limits.shared_bytes // _SHARED_UNIT // shared_units)


def most_registers(limits: Limits, num_warps: int, resident: int) -> int:
    """The registers that a thread may use if `resident` programs are to fit."""
    allowed = limits.registers_per_lane // ceil_div(resident * num_warps, _PARTITIONS)
    return min(allowed // _REGISTER_UNIT * _REGISTER_UNIT, 255)


def waves(programs: int, resident: int, multiprocessors: int) -> float:
    return programs / (resident * multiprocessors)


def slot_use(programs: int, resident: int, multiprocessors: int) -> float:
    """The share of all waves' slots that hold a program. A last wave that is mostly idle costs a whole one."""
    slots = resident * multiprocessors
    return programs / (ceil_div(programs, slots) * slots)


def bytes_in_flight(program_bytes: float, programs: int, resident: int, multiprocessors: int) -> float:
    """On a multiprocessor in the first wave, if each program waits for `program_bytes` at a time."""
    return program_bytes * min(programs / multiprocessors, resident)


def share_by_bytes_in_flight(limits: Limits, in_flight: float) -> float:
    """Proportional at first, as Little's law says, and flattening out to reach the ceiling at the budget."""
    return min((1 - (1 - CEILING) ** (in_flight / limits.bytes_in_flight)) / CEILING, 1.0)


def share_by_instructions(limits: Limits, per_16_bytes: float) -> float:
    return limits.instructions / max(per_16_bytes, limits.instructions)


def share_by_run(run_bytes: int) -> float:
    return run_bytes / (run_bytes + _BYTES_LOST_PER_RUN)


def ceiling_microseconds(limits: Limits, moved_bytes: float) -> float:
    return moved_bytes / (CEILING * limits.gb_per_s * 1000)


def multiprocessor_microseconds(limits: Limits, moved_bytes: float, multiprocessors: int) -> float:
    """The ceiling as planners count it: by multiprocessors, because GPUs of one target differ in size."""
    return _BUDGET_MICROSECONDS * moved_bytes / (limits.bytes_in_flight * multiprocessors)
