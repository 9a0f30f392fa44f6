"""Runs chosen programs of a launch in Triton's interpreter, and counts the bytes and sectors that they touch.

No kernel's addresses depend on its data, so loads give zeros, stores are dropped, and a tensor is only an address.
"""

import contextlib
import linecache
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

import triton_ops
from benchmarks.static.sampling import Sample, sample_launch
from triton_ops._compat.interpreter import scalar, without_wasted_work
from triton_ops.families import kernels
from triton_ops.tiling.arguments import Pointer
from triton_ops.tiling.launch import Launch
from triton_ops.tiling.layout import SECTOR_BYTES

_TENSOR_SPACING = 1 << 44
_RUN_TIME_LOOP = re.compile(r"\s*(while |for .* in (tl\.)?range\()")


class Traffic(NamedTuple):
    """Totals over a launch. Bytes and sectors are distinct within a program, with loads and stores apart."""

    requested_bytes: float
    loaded_bytes: float
    stored_bytes: float
    sectors: float
    trips: tuple[float, ...]  # of each loop, averaged over programs


def pointer(tensor: int, offset_bytes: int, element: Any) -> Any:
    return scalar((tensor + 1) * _TENSOR_SPACING + offset_bytes, tl.pointer_type(element), "uint64")


def integer(value: int, bits: int) -> Any:
    return scalar(value, getattr(tl, f"int{bits}"), f"int{bits}")


def _covered(accesses: list[tuple[np.ndarray, int]], unit: int) -> int:
    """How many distinct blocks of `unit` bytes the accesses touch."""
    if not accesses:
        return 0
    starts = np.concatenate([addresses // unit for addresses, _ in accesses])
    ends = np.concatenate([(addresses + width - 1) // unit + 1 for addresses, width in accesses])
    order = np.argsort(starts, kind="stable")
    starts, ends = starts[order], np.maximum.accumulate(ends[order])
    return int((ends - np.maximum(starts, np.concatenate((starts[:1], ends[:-1])))).sum())


class _Recorder:
    def __init__(self, samples: Sequence[Sample], source_prefix: str) -> None:
        self.samples, self.source_prefix = samples, source_prefix
        self.loads: list[tuple[np.ndarray, int]] = []
        self.stores: list[tuple[np.ndarray, int]] = []
        self.weight = 0.0
        self.totals = np.zeros(4)
        self.trips: dict[tuple[str, int], float] = {}

    def finish_program(self) -> None:
        requested = sum(addresses.size * width for addresses, width in self.loads + self.stores)
        sectors = _covered(self.loads, SECTOR_BYTES) + _covered(self.stores, SECTOR_BYTES)
        self.totals += self.weight * np.array([requested, _covered(self.loads, 1), _covered(self.stores, 1), sectors])
        self.loads, self.stores = [], []

    def start_program(self, position: int, *_unused_axes: int) -> None:
        self.finish_program()
        if position and not self.trips:
            # The kernel has no loop, and looking for one takes over half of the time.
            sys.settrace(None)
        interpreter.interpreter_builder.grid_idx, self.weight = self.samples[position]

    def _record(self, accesses: list[tuple[np.ndarray, int]], pointers: Any, mask: Any) -> None:
        active = np.broadcast_to(mask.data, pointers.data.shape).astype(bool)
        width = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        accesses.append((pointers.data[active].astype(np.int64), width))

    def load(self, pointers: Any, mask: Any, *_options: Any, **_named: Any) -> Any:
        self._record(self.loads, pointers, mask)
        element = pointers.get_element_ty()
        return interpreter.TensorHandle(np.zeros(pointers.data.shape, interpreter._get_np_dtype(element)), element)

    def store(self, pointers: Any, _value: Any, mask: Any, *_options: Any, **_named: Any) -> None:
        self._record(self.stores, pointers, mask)

    def count_trips(self, frame: FrameType, _event: str, _argument: Any) -> Callable[..., Any] | None:
        """A trace function: a trip is a step from a loop's first line to a line indented further."""
        path = frame.f_code.co_filename
        if not path.startswith(self.source_prefix):
            return None
        header: tuple[int, int] | None = None

        def on_line(frame: FrameType, event: str, _argument: Any) -> Callable[..., Any]:
            nonlocal header
            if event == "line":
                text = linecache.getline(path, frame.f_lineno)
                indent = len(text) - len(text.lstrip())
                if header and indent > header[1]:
                    self.trips[path, header[0]] += self.weight
                header = (frame.f_lineno, indent) if _RUN_TIME_LOOP.match(text) else None
                if header:
                    self.trips.setdefault((path, header[0]), 0.0)
            return on_line

        return on_line

    @contextlib.contextmanager
    def attached(self, grid: Sequence[int]) -> Iterator[None]:
        builder, outer = interpreter.interpreter_builder, sys.gettrace()
        with mock.patch.multiple(
            builder,
            create_masked_load=self.load,
            create_masked_store=self.store,
            set_grid_idx=self.start_program,
            set_grid_dim=lambda *_sampled: setattr(builder, "grid_dim", tuple(grid)),
        ):
            sys.settrace(self.count_trips)
            try:
                yield
            finally:
                sys.settrace(outer)
        self.finish_program()


def trace(
    kernel: Any, arguments: Sequence[Any], grid: Sequence[int], samples: Sequence[Sample], source_prefix: str
) -> Traffic:
    """Loops are looked for in the files whose path starts with `source_prefix`."""
    recorder = _Recorder(samples, source_prefix)
    with np.errstate(all="ignore"), recorder.attached(grid):
        kernel[(len(samples),)](*arguments)
    requested, loaded, stored, sectors = recorder.totals.tolist()
    programs = sum(sample.weight for sample in samples)
    return Traffic(requested, loaded, stored, sectors, tuple(total / programs for total in recorder.trips.values()))


def trace_launch(launch: Launch, offsets_bytes: Sequence[int] = ()) -> Traffic:
    """`offsets_bytes` says where the first operands start within their storage."""

    def address(position: int, leaf: Pointer) -> Any:
        offset = offsets_bytes[position] if position < len(offsets_bytes) else 0
        return pointer(position, offset, getattr(tl, f"int{8 * leaf.word_bytes}"))

    arguments = launch.arguments(address, lambda value: integer(value, launch.index_bits), tl.constexpr)
    kernel = kernels()[launch.kernel]
    with without_wasted_work():
        return trace(kernel, arguments, (launch.programs, 1, 1), sample_launch(launch), triton_ops.__path__[0])
