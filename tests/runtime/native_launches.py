"""Run by test_native_launcher.py in a process of its own, with a stand-in driver library.

Real calls go through the runtime and Triton's own driver and C launcher. This prints, as JSON, what the launches
say, what the compiled code declares, and what the library received.
"""

import contextlib
import ctypes
import json
import re
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from triton import knobs
from triton.backends import backends
from triton.runtime import driver

import triton_ops
from tests.support import clear_caches
from tests.support.fake_gpu import Cuda, HostDriver
from triton_ops._compat.toolchain import with_toolchain
from triton_ops.runtime import errors, launcher

POINTERS = ctypes.POINTER(ctypes.c_void_p)
LISTENER = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, ctypes.c_int, ctypes.POINTER(ctypes.c_uint), ctypes.c_void_p, POINTERS
)


def transpose():
    triton_ops.contiguous(torch.empty(256, 256).t())


def loss(logits):
    return triton_ops.softmax_cross_entropy(logits, torch.zeros(len(logits), dtype=torch.int64))


CALLS = {
    "transpose": transpose,
    "misaligned flip": lambda: triton_ops.flip(torch.empty(9, 7, 11, 6, dtype=torch.int16)[..., 1:], [0, 2]),
    "64 unequal pieces": lambda: triton_ops.concat([torch.empty(8, 64 + n)[:, : 16 + n] for n in range(64)], 1),
    "narrow pieces": lambda: triton_ops.unstack_grad([torch.empty(512), None, torch.empty(512)], -1),
    "byte transpose": lambda: triton_ops.contiguous(torch.empty(1024, 528, dtype=torch.uint8).t()),
    "short rows": lambda: triton_ops.concat([torch.empty(6000, 45, dtype=torch.uint8) for _ in range(2)], 1),
    "converted pad": lambda: triton_ops.pad(torch.empty(5, 7), [1, 0, 2, 3], -1.5, out=torch.empty(6, 12).half()),
    "counted maximum": lambda: triton_ops.amax(torch.empty(4, 1024, dtype=torch.bfloat16, requires_grad=True), 1),
    "sum of 2^33 rows": lambda: triton_ops.sum(torch.empty(5, 8)[:, :3].expand(1 << 33, 5, 3)),
    "fp8 of whole tensors": lambda: triton_ops.fp8_stack_quantize([torch.empty(256, 128)] * 2, [-1, -1]),
    "from fp8": lambda: triton_ops.fp8_dequantize(
        torch.empty(4, 64, dtype=torch.float8_e5m2), torch.empty(4, 2), [1, 32]
    ),
    "sum by index": lambda: triton_ops.index_add(torch.empty(5, 8), torch.arange(4), torch.empty(4, 8), alpha=-2.5),
    "a fill, with one pointer": lambda: triton_ops.index_select_grad(
        torch.empty(9, 24), torch.zeros(100, dtype=torch.int64), torch.empty(100, 24)
    ),
    "routing": lambda: triton_ops.moe_route(torch.zeros(400, 8, dtype=torch.int32), 4, 16),
    "running sum": lambda: triton_ops.cumsum(torch.empty(5, 7), 1, reverse=True),
    "loss": lambda: loss(torch.empty(5, 7, requires_grad=True)).backward(torch.empty(5)),
    "long tie gradient": lambda: triton_ops.amax_grad(torch.empty(1 << 20), torch.empty(()), torch.empty(())),
}


def declared_widths(files):
    """The bytes of each parameter, from the PTX entry or the AMD code object's metadata."""
    text = {Path(name).suffix: Path(path) for name, path in files.items()}
    if ".ptx" in text:
        entry = re.search(r"\.entry \w+\((.*?)\)", text[".ptx"].read_text(), re.DOTALL)[1]
        return [int(bits) // 8 for bits in re.findall(r"\.param \.[bus](\d+)", entry)]
    arguments = re.findall(r"\.size: +(\d+)\s+\.value_kind: +(\w+)", text[".amdgcn"].read_text())
    return [int(size) for size, kind in arguments if not kind.startswith("hidden")]


class Recorder:
    def __init__(self, library):
        self.compiled, self.received, self.planned = {}, [], []
        self.listener = LISTENER(self.receive)
        library.stand_in_listen(self.listener)
        knobs.runtime.kernel_load_end_hook.add(self.note_load)

    def note_load(self, module, function, name, files, key):
        self.compiled[function] = name, declared_widths(files), json.loads(Path(files[f"{name}.json"]).read_text())

    def receive(self, function, device, sizes, stream, parameters):
        name, widths, metadata = self.compiled[function]
        raw = [ctypes.string_at(parameters[position], width) for position, width in enumerate(widths)]
        self.received.append(
            {
                "kernel": name,
                "grid": sizes[:3],
                "block": sizes[3:6],
                "parameters": [(len(data), int.from_bytes(data, sys.byteorder, signed=True)) for data in raw],
                "device": device,
                "stream": stream,
                "shared_bytes": sizes[6],
                "needed_shared_bytes": metadata["shared"],
            }
        )

    def note_launch(self, launch, tensors):
        pointers = [(8, tensors[position].data_ptr()) for position in launch.positions]
        integers = [(launch.index_bits // 8, value) for value in (*launch.integers, launch.first_program)]
        self.planned.append(
            {
                "kernel": launch.kernel,
                "programs": launch.programs,
                "num_warps": launch.num_warps,
                "parameters": pointers + integers,
            }
        )

    def record(self, call):
        self.received, self.planned, loads = [], [], len(self.compiled)
        with launcher.observe(self.note_launch):
            call()
        return {"planned": self.planned, "received": self.received, "loads": len(self.compiled) - loads}


class NativeDriver(HostDriver):
    """Starts Triton's driver at the runtime's first use, as Triton would, but tells it of the stand-in's devices."""

    def __init__(self, backend, cuda):
        super().__init__(cuda)
        self.backend, self.started = backend, False

    def start(self):
        if not self.started:
            real = with_toolchain(backends[self.backend].driver)
            real.get_current_device, real.get_current_stream = self.cuda.current_device, self.cuda.raw_stream
            real.get_device_capability = lambda index: (9, 0)
            driver.set_active(real)
            self.started = True
        return super().start()

    def move_to(self, index):
        self.tensor_device = index
        clear_caches()


def in_new_thread(call):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(call).result()


def main(backend, library):
    native = NativeDriver(backend, Cuda([], library.stand_in_set_device))
    with native.in_use():
        print(json.dumps(observe(native, library)))


def observe(native, library):
    cuda, recorder, report = native.cuda, Recorder(library), {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        report["calls"] = {name: recorder.record(call) for name, call in CALLS.items()}
    report["warnings"] = [str(warning.message) for warning in caught if "phi_triton" in str(warning.message)]
    report["target"] = launcher.executor_for(torch.device("cpu")).hardware.target
    report["other sizes"] = recorder.record(lambda: triton_ops.contiguous(torch.empty(320, 384).t()))
    report["new thread"] = recorder.record(lambda: in_new_thread(transpose))

    report["profiled kernels"] = []
    knobs.runtime.launch_enter_hook.add(lambda metadata: report["profiled kernels"].append(metadata.get()["name"]))
    report["profiled"] = recorder.record(transpose)
    knobs.runtime.launch_enter_hook.calls.clear()

    native.move_to(1)
    report["new thread, other device"] = recorder.record(lambda: in_new_thread(transpose))
    with cuda.side_stream(7):
        report["side stream, other device"] = recorder.record(transpose)

    if native.backend == "nvidia":
        library.stand_in_capture(1)
        with cuda.side_stream(7, capture_on=1):
            report["captured"] = recorder.record(CALLS["misaligned flip"])
        report["capture mode"] = native.exchange_capture_mode(0)
        library.stand_in_capture(0)

    native.move_to(2)
    report["refusals"] = 0
    for _ in range(2):
        with contextlib.suppress(errors.BuildError):
            transpose()
            continue
        report["refusals"] += 1
    return report
