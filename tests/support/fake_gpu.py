"""The tests' one GPU: a driver under which `runtime.gpu.Gpu`, the tuner and the timer run on CPU tensors.

What would reach a GPU is recorded, and a clock advances by costs that the test sets. Kernels give values only if
they are interpreted as well.
"""

import contextlib
import functools
import threading
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from tests.support import clear_caches
from triton_ops._compat.streams import RELAXED_CAPTURE
from triton_ops._compat.tensors import allocator
from triton_ops.runtime import gpu, launcher, tables
from triton_ops.runtime.driver import Driver
from triton_ops.runtime.interpreter import Interpreter
from triton_ops.tiling.launch import Launch

DEVICE_NAME = "Stand-in GPU"
CPU = torch.device("cpu")
FLUSH_MICROSECONDS = 90
CYCLES_A_MICROSECOND = 2000


def table_path():
    return tables.user_table_path("sm_90", DEVICE_NAME)


def stream_handle(device, stream=0):
    """Wider than 32 bits, as real handles are."""
    return (0x7F00 + device << 32) + stream


class Cuda(threading.local):
    """The part of `torch.cuda` that the runtime uses. As there, the device and the stream belong to a thread.

    The host queues work, and the stream runs it as soon as it can. Their times are in microseconds.
    """

    index = stream_number = capture_mode = 0
    host_time = stream_time = 0.0
    capturing = None  # the stream that this thread captures
    launch = None  # the one being made

    def __init__(self, captures, on_switch=lambda index: None):
        """All threads share the list `captures`."""
        self.captures, self.on_switch = captures, on_switch
        self.Event = functools.partial(_Event, self)

    def current_device(self):
        return self.index

    def raw_stream(self, index):
        return stream_handle(index, self.stream_number)

    def is_current_stream_capturing(self):
        return self.capturing == self.raw_stream(self.index)

    def get_device_properties(self, index):
        return SimpleNamespace(name=DEVICE_NAME, multi_processor_count=132)

    @contextlib.contextmanager
    def device(self, index):
        before, self.index = self.index, index
        self.on_switch(index)
        try:
            yield
        finally:
            self.index = before
            self.on_switch(before)

    @contextlib.contextmanager
    def side_stream(self, number, capture_on=None):
        self.stream_number = number
        if capture_on is not None:
            self.capturing = self.raw_stream(capture_on)
            self.captures.append(self.capturing)
        try:
            yield
        finally:
            if capture_on is not None:
                self.captures.remove(self.capturing)
            self.stream_number, self.capturing = 0, None

    def unsafe(self, action):
        assert not self.captures or self.capture_mode == RELAXED_CAPTURE, f"{action} invalidates the capture"

    def queue(self, host, device):
        self.host_time += host
        self.stream_time = max(self.stream_time, self.host_time) + device

    def synchronize(self):
        assert self.capturing is None, "a stream that is being captured cannot be waited for"
        self.unsafe("waiting")
        self.host_time = max(self.host_time, self.stream_time)


class _Event:
    def __init__(self, cuda, enable_timing):
        self.cuda, self.synchronize = cuda, cuda.synchronize

    def record(self):
        self.cuda.queue(2, 0)
        self.time = self.cuda.stream_time

    def query(self):
        self.cuda.unsafe("a query")
        return self.time <= self.cuda.host_time

    def elapsed_time(self, end):
        return (end.time - self.time) / 1000


class Started(NamedTuple):
    launch: Launch
    arguments: tuple[Any, ...]
    loaded_on: int
    current_device: int
    stream: int


class HostDriver(Driver):
    """The real one, but for CPU tensors on the devices of a `Cuda`. They count as being on `tensor_device`."""

    def __init__(self, cuda):
        self.cuda, self.tensor_device = cuda, 0

    def allocator(self, device):
        return allocator(CPU)

    def executor(self, device):
        return gpu.Gpu(torch.device("cuda", self.tensor_device), self)

    def in_use(self):
        return launcher.using(lambda device: self.executor(device) if device == CPU else None)


class Machine(HostDriver):
    """Tests set `cost` and the `on_` functions, and read `started`, `loaded` and `timings`."""

    def __init__(self, interprets=False):
        super().__init__(Cuda([]))
        self.interprets, self.relaxes = interprets, True
        self.cost = lambda launch: 10.0
        self.on_compile = self.on_load = lambda launch: None
        self.on_allocate = lambda: None
        self.started, self.loaded, self.timings = [], [], 0

    def restart(self):
        """Keep only what a new process would find on disk."""
        clear_caches()
        self.started, self.loaded, self.timings = [], [], 0

    def executor(self, device):
        return _NotingGpu(torch.device("cuda", self.tensor_device), self)

    def start(self):
        self.cuda.unsafe("starting the driver")
        return "sm_90", 32, self.cuda.raw_stream

    def compile(self, launch, hardware, index):
        self.on_compile(launch)
        return _Kernel(self, launch)

    def host_microseconds(self):
        return self.cuda.host_time

    def spin(self, cycles):
        self.cuda.queue(5, cycles / CYCLES_A_MICROSECOND)

    def reader(self, size_bytes):
        assert self.cuda.index == self.tensor_device, "timing on another device's stream"
        self.cuda.unsafe("allocating")
        self.on_allocate()
        return lambda: self.cuda.queue(5, FLUSH_MICROSECONDS)

    def exchange_capture_mode(self, mode):
        if not self.relaxes:
            return None
        former, self.cuda.capture_mode = self.cuda.capture_mode, mode
        return former


class _NotingGpu(gpu.Gpu):
    timing = False

    def time(self, call):
        self.timing = True
        try:
            microseconds = super().time(call)
        finally:
            self.timing = False
        self.driver.timings += 1
        return microseconds

    def bind(self, launch):
        run, machine = super().bind(launch), self.driver

        def noting_run(tensors, addresses):
            machine.cuda.launch = launch
            run(tensors, addresses)
            if machine.interprets and not self.timing:
                Interpreter(CPU).bind(launch)(tensors, addresses)

        return noting_run


class _Kernel:
    """As in Triton, indexing a compiled kernel with a grid loads it on the current device."""

    def __init__(self, machine, launch):
        self.machine, self.launch = machine, launch

    def __getitem__(self, grid):
        machine, cuda, loaded_on = self.machine, self.machine.cuda, self.machine.cuda.index
        cuda.unsafe("loading a kernel")
        machine.on_load(self.launch)
        machine.loaded.append(self.launch)

        def start(*arguments, stream):
            # One kernel serves many launches.
            cuda.queue(5, machine.cost(cuda.launch))
            machine.started.append(Started(cuda.launch, arguments, loaded_on, cuda.index, stream))

        self.function = self.packed_metadata = None
        self.run = lambda x, y, z, stream, *rest: start(*rest[5:], stream=stream)
        return start


TINY_ROWS = [
    {"name": "transpose", "op": "contiguous", "dtype": "float16", "min_bytes": 16384,
     "inputs": [{"shape": [64, 64], "strides": [1, 64]}]},
    {"name": "row_sums", "op": "sum", "dtype": "float32", "min_bytes": 2080, "args": {"axis": [1]},
     "inputs": [{"shape": [8, 64]}]},
]  # fmt: skip


@contextlib.contextmanager
def for_commands(patch):
    """A machine that interprets, which the commands take for their GPU. Their tasks stay in this process.

    The first of `TINY_ROWS` is large enough to be tuned.
    """
    from triton_ops.cli import machine, tasks
    from triton_ops.runtime import tuning

    def run_apart(work, processes=1, seconds_each=None, seconds=1, environment=None):
        with patch.context() as inner:
            for name, value in (environment or {}).items():
                inner.setenv(name, value)
            clear_caches()
            yield from tasks.run_here(work) if seconds > 0 else enumerate([tasks.OUT_OF_TIME] * len(work))

    patch.setattr(tasks, "run_apart", run_apart)
    patch.setattr(machine, "require_gpu", lambda: CPU)
    patch.setattr(tuning, "SMALLEST_TUNED_BYTES", 8192)
    fake = Machine(interprets=True)
    with fake.in_use():
        yield fake
