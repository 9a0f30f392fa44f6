"""The benchmark's only contact with the GPU: its clock and its allocator."""

from collections.abc import Callable
from typing import Any

import torch

from triton_ops.runtime import launcher


class Meter:
    def __init__(self, device: torch.device) -> None:
        self.device = device

    def microseconds(self, call: Callable[[], Any]) -> float:
        """The median of runs that each start with a cold L2 cache."""
        return launcher.executor_for(self.device).time(call)

    def peak_bytes(self, call: Callable[[], Any]) -> int:
        """Above what was allocated before, so the result counts and the inputs do not."""
        before = torch.cuda.memory_allocated(self.device)
        torch.cuda.reset_peak_memory_stats(self.device)
        call()
        return torch.cuda.max_memory_allocated(self.device) - before

    def wait(self) -> None:
        torch.cuda.synchronize(self.device)
