"""Chooses a plan's block sizes: from a table if one has them, else by timing the candidates."""

import os
import threading
from collections.abc import Callable, Iterable

from triton_ops.plans.records import Config, Hardware, Plan
from triton_ops.runtime import tables
from triton_ops.runtime.hardware import nearest_target

# Below this a call is bound by its launch, and block sizes make no difference.
SMALLEST_TUNED_BYTES = 4 << 20


def tuning_enabled() -> bool:
    return os.environ.get("PHI_TRITON_AUTOTUNE", "1").strip().lower() not in ("0", "false", "off", "no")


def shipped_config(plan: Plan, hardware: Hardware) -> Config:
    """Depends on the release and the target alone, so it is the same in every run."""
    table = tables.shipped_table(nearest_target(hardware.target))
    entry = table.get(plan.bucket) or table.get(plan.family)
    return entry.config if entry else tables.LAST_RESORT


def distinct_candidates(plan: Plan, hardware: Hardware) -> list[Config]:
    """The shipped choice first, then those of the family's candidates that would launch something else."""
    by_schedule: dict[object, Config] = {}
    for config in (shipped_config(plan, hardware), *tables.candidates(plan.family)):
        by_schedule.setdefault(plan.schedule(config, hardware), config)
    return list(by_schedule.values())[: tables.MOST_CANDIDATES]


def fastest(configs: Iterable[Config], time: Callable[[Config], float | None], device: str) -> tables.Entry | None:
    """`time` gives microseconds, or None for a candidate that cannot run. The earlier of equals wins."""
    timed = [(microseconds, config) for config in configs if (microseconds := time(config)) is not None]
    if not timed:
        return None
    microseconds, config = min(timed, key=lambda pair: pair[0])
    return tables.Entry(config, True, device, round(microseconds, 2))


class Tuner:
    """The measured block sizes of one kind of GPU."""

    def __init__(self, hardware: Hardware, device: str) -> None:
        self.hardware, self.device = hardware, device
        self.path = tables.user_table_path(hardware.target, device)
        shipped = tables.shipped_table(hardware.target)
        self.known = {name: entry for name, entry in shipped.items() if entry.measured}
        self.known.update(tables.read_table(self.path) or {})
        self._lock = threading.Lock()

    def default(self, plan: Plan) -> Config:
        entry = self.known.get(plan.family)
        return entry.config if entry else shipped_config(plan, self.hardware)

    def lookup(self, plan: Plan) -> Config | None:
        entry = self.known.get(plan.bucket)
        return entry.config if entry else None

    def tune(self, plan: Plan, time: Callable[[Config], float | None]) -> Config:
        # One at a time: a second thread would disturb the timings, and may want the same bucket.
        with self._lock:
            if plan.bucket not in self.known:
                winner = fastest(distinct_candidates(plan, self.hardware), time, self.device)
                self.known[plan.bucket] = winner or tables.Entry(self.default(plan), False)
                if winner:
                    tables.add_entries(self.path, self.hardware.target, {plan.bucket: winner})
            return self.known[plan.bucket].config
