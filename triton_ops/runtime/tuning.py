"""Chooses a plan's block sizes: from a table if one has them, else by timing the candidates."""

import contextlib
import functools
import os
from collections.abc import Callable

import torch

from triton_ops.runtime import tables
from triton_ops.runtime.errors import BuildError, CaptureError
from triton_ops.runtime.executor import TimingExecutor
from triton_ops.runtime.hardware import nearest_target
from triton_ops.runtime.shortlist import shortlist
from triton_ops.tiling.launch import SMALL_CALL_BYTES, Config, Hardware, Plan, once_a_kind

# Below this a call is bound by its launch, and block sizes make no difference.
SMALLEST_TUNED_BYTES = 4 << 20


def tuning_enabled() -> bool:
    return os.environ.get("PHI_TRITON_AUTOTUNE", "1").strip().lower() not in ("0", "false", "off", "no")


def shipped_config(plan: Plan, hardware: Hardware) -> Config:
    """Depends on the release and the target alone, so it is the same in every run."""
    return _shipped_config(plan.bucket, plan.size_bytes < SMALL_CALL_BYTES, hardware.target)


@once_a_kind
def _shipped_config(bucket: str, small_call: bool, target: str) -> Config:
    table = tables.shipped_table(nearest_target(target))
    entry = table.get(bucket) or table.get(bucket.partition("/")[0])
    config = entry.config if entry else tables.LAST_RESORT
    return config._replace(packed=False) if small_call else config


def distinct_candidates(plan: Plan, hardware: Hardware) -> list[Config]:
    """The shipped choice first, then those of the family's candidates that would launch something else."""
    by_schedule: dict[object, Config] = {}
    for config in (shipped_config(plan, hardware), *tables.candidates(plan.family)):
        by_schedule.setdefault(plan.schedule(config, hardware), config)
    return list(by_schedule.values())[: tables.MOST_CANDIDATES]


def shortlisted_candidates(plan: Plan, hardware: Hardware) -> list[Config]:
    """Those that a call may end with, unless a table names another."""
    if plan.config_sets_bits:
        return [shipped_config(plan, hardware)]
    return shortlist(plan, distinct_candidates(plan, hardware), hardware)


def fastest(
    plan: Plan, configs: list[Config], executor: TimingExecutor, run: Callable[[Config], None]
) -> tables.Entry | None:
    """None if no candidate can be timed. The earlier of equals wins."""
    executor.compile_together(each for config in configs for each in plan.schedule(config, executor.hardware).launches)
    times = {}
    try:
        for config in configs:
            with contextlib.suppress(BuildError):
                times[config] = executor.time(functools.partial(run, config))
    except torch.OutOfMemoryError:
        # The call itself may still fit. Trying again on each call would empty the allocator's cache each time.
        return None
    if not times:
        return None
    winner = min(times, key=times.__getitem__)
    return tables.Entry(winner, True, executor.name, round(times[winner], 2))


class Tuner:
    """The measured block sizes of one kind of GPU."""

    def __init__(self, hardware: Hardware, device: str) -> None:
        self.hardware, self.device = hardware, device
        self.path = tables.user_table_path(hardware.target, device)
        shipped = tables.shipped_table(hardware.target)
        self.known = {name: entry for name, entry in shipped.items() if entry.measured}
        self.known.update(tables.read_table(self.path) or {})
        self.exhaustive = False

    def start_afresh(self) -> None:
        """Forget every table, and from now on time all candidates, even with tuning off. Results stay in `known`."""
        self.known, self.exhaustive = {}, True

    def default(self, plan: Plan) -> Config:
        entry = self.known.get(plan.family)
        return entry.config if entry else shipped_config(plan, self.hardware)

    def lookup(self, plan: Plan) -> Config | None:
        entry = self.known.get(plan.bucket)
        return entry.config if entry else None

    def may_time(self, same_bits: bool) -> bool:
        """Processes find different winners, so a call times only rivals that give the same bits."""
        return self.exhaustive or (same_bits and tuning_enabled())

    def tune(self, plan: Plan, executor: TimingExecutor, run: Callable[[Config], None]) -> Config:
        """`run` makes the call's launches with a candidate."""
        return self.settle(plan.bucket, executor, lambda: self._measure(plan, executor, run)).config

    def _measure(self, plan: Plan, executor: TimingExecutor, run: Callable[[Config], None]) -> tables.Entry:
        candidates = (distinct_candidates if self.exhaustive else shortlisted_candidates)(plan, self.hardware)
        return fastest(plan, candidates, executor, run) or tables.Entry(self.default(plan), False)

    def settle(self, name: str, executor: TimingExecutor, measure: Callable[[], tables.Entry]) -> tables.Entry:
        """The entry of a bucket or a contest. `measure` may tune, and what it has not measured is not saved."""
        with executor.timing_lock:
            if name not in self.known:
                # Another process may have saved it since this one read the table, and another GPU may finish first.
                saved = None if self.exhaustive else (tables.read_table(self.path) or {}).get(name)
                entry = self.known.setdefault(name, saved or measure())
                if entry.measured and not saved and not self.exhaustive:
                    tables.add_entries(self.path, self.hardware.target, {name: entry})
            return self.known[name]

    def reject(self, plan: Plan, config: Config, error: BuildError) -> Config:
        """A table's choice does not fit this GPU. Returns the shipped one, which its bucket uses from now on."""
        shipped = shipped_config(plan, self.hardware)
        if config == shipped or isinstance(error, CaptureError):
            raise error
        self.known[plan.bucket] = tables.Entry(shipped, False)
        tables.warn_once(
            self.path,
            f"the tuning file {self.path} gives {plan.bucket} block_bytes {config.block_bytes} and num_warps "
            f"{config.num_warps}, which {self.device} cannot run, so the defaults are used: {error}",
        )
        return shipped
