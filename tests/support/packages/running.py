"""Builds a GPU package's C++ over a stand-in for CUDA, and runs it on CPU tensors.

Its launches go to the PTX emulator, or those of our kernels to Triton's interpreter.
"""

import ctypes
import functools
import re
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import triton
import triton.language as tl
from torch.utils import cpp_extension

from benchmarks.static.inductor_codegen import import_source
from tests.support.emulator.program import Program
from tests.support.emulator.races import RaceDetector
from triton_ops._compat.interpreter import scalar, with_assertions

_LAUNCH = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, *[ctypes.c_int] * 4, ctypes.POINTER(ctypes.c_void_p))
_STORAGE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
_NO_WEIGHTS = [f"-Wl,--defsym=_binary_constants_bin_{end}=stand_in_launch" for end in ("start", "end")]
_ON_THE_CPU = {
    "<torch/csrc/inductor/aoti_include/cuda.h>": f'"{Path(__file__).with_name("stand_in.h")}"',
    r"reinterpret_cast<CUdeviceptr>\((\w+)\.data_ptr\(\)\)": r"address_of(\1)",
    r"(aoti_torch_|device_type_|CACHE_TORCH_DEVICE\()cuda": r"\1cpu",
    r"(expected_device_type = )1": r"\g<1>0",
    r"&kernels_\.loaded_modules_": "nullptr",
}


def _compile(code, path, *options):
    path.with_suffix(".cpp").write_text(code)
    includes = [f"-I{folder}" for folder in cpp_extension.include_paths()]
    command = ["c++", "-std=c++20", "-w", "-fPIC", *includes, path.with_suffix(".cpp"), "-o", path, *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:4000]


def compile_for_cuda(package, folder):
    """As it is, with the CUDA headers that Triton brings."""
    headers = Path(triton.__file__).parent / "backends/nvidia/include"
    unused = [f"-D__CUDA_{name}_H__" for name in ("FP16", "BF16", "FP8")]  # they need more of the toolkit
    _compile(package.code, folder / "cuda.o", "-c", "-DUSE_CUDA", f"-I{headers}", *unused)


@functools.cache
def _program(ptx, row, rows, threads, shared_bytes):
    """For one row of a grid. Inductor's kernels have hints for the cache, and products that ptxas may fuse."""
    ptx = ptx.replace("%ctaid.y", str(row)).replace("%nctaid.y", str(rows)).replace("%ctaid.z", "0")
    ptx = re.sub(r"createpolicy.*?;", "", ptx)
    ptx = re.sub(r"\.L1::evict_\w+\.L2::cache_hint(.*\]), %rd\d+", r"\1", ptx)
    return Program(ptx.replace("mul.f", "mul.rn.f"), threads, shared_bytes)


class Model:
    """`launched` has the names of the kernels that its last call launched."""

    def __init__(self, package, folder):
        code, self.folder, self.package = package.code, folder, package
        self.names = {path: name for name, path in re.findall(r'kernels_\.(\w+) = loadKernel\("(.*?)"', code)}
        for pattern, replacement in _ON_THE_CPU.items():
            code = re.sub(pattern, replacement, code)
        path = folder / "model.so"
        _compile(code, path, "-shared", f"-L{cpp_extension.library_paths()[0]}", "-ltorch_cpu", *_NO_WEIGHTS)
        if package.calls:
            path.with_suffix(".json").write_text(package.calls)
        self.runner, library = torch._C._aoti.AOTIModelContainerRunnerCpu(str(path), 1), ctypes.CDLL(str(path))
        self.hooks = {"stand_in_launch": _LAUNCH(self._launch), "stand_in_storage": _STORAGE(self._note_storage)}
        for name, hook in self.hooks.items():
            ctypes.c_void_p.in_dll(library, name).value = ctypes.cast(hook, ctypes.c_void_p).value

    def __call__(self, *inputs, interpret=False):
        self.launched, self.storages, self.interpret, self.error = [], [], interpret, None
        try:
            return self.runner.run(list(inputs))
        except RuntimeError as error:
            raise self.error or error from None

    def _note_storage(self, start, size):
        if size:
            self.storages.append(torch.frombuffer((ctypes.c_uint8 * size).from_address(start), dtype=torch.uint8))

    def _launch(self, binary, programs, rows, threads, shared_bytes, parameters):
        name = self.names[binary.decode()]
        kernel, storages, self.storages = self.package.kernels[name], self.storages, []
        kinds = [ctypes.c_int32 if kind == "i32" else ctypes.c_int64 for kind in kernel.types.values()]
        values = [kind.from_address(parameters[place]).value for place, kind in enumerate(kinds)]
        self.launched.append(name)
        try:
            if self.interpret and name.startswith("phi_"):
                self._interpret(kernel, programs, values)
            else:
                # Where Inductor works in place, the threads that repeat another's element load it and store nothing.
                races = RaceDetector if name.startswith("phi_") else mock.Mock
                for row in range(rows):
                    program = _program(kernel.ptx, row, rows, threads, shared_bytes)
                    program.run(programs, [*values, 0, 0], storages, races)
        except Exception as error:
            self.error = error
        return self.error is None

    def _interpret(self, kernel, programs, values):
        def argument(kind, value):
            is_pointer = kind.startswith("*")
            return scalar(value, tl.str_to_ty(kind, None), "uint64" if is_pointer else f"int{kind[1:]}")

        # Without Inductor's header, which asks for a GPU.
        body = kernel.source[kernel.source.index("@triton.jit") :]
        name = re.search(r"def (\w+)", body)[1]
        shim = import_source(self.folder, name, f"import triton\nimport triton.language as tl\n{body}")
        arguments = {
            name: argument(kind, value) for (name, kind), value in zip(kernel.types.items(), values, strict=True)
        }
        with np.errstate(all="ignore"), with_assertions():
            shim[(programs,)](**arguments, **kernel.constants)
