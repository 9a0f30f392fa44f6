"""Runs launches in Triton's interpreter, with the argument types and block sizes that they have on sm_90."""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from triton_ops._compat.interpreter import is_interpreted, scalar, with_assertions, without_wasted_work
from triton_ops._compat.tensors import Allocator
from triton_ops.families import kernels
from triton_ops.runtime.executor import Runner
from triton_ops.runtime.hardware import INTERPRETED
from triton_ops.tiling.arguments import Pointer
from triton_ops.tiling.launch import Hardware, Launch

_WORDS = {1: tl.int8, 2: tl.int16, 4: tl.int32, 8: tl.int64}
# The interpreter keeps the running program in global state.
_RUNNING = threading.RLock()
# A fork waits for the running kernel. Its child would otherwise inherit that state, and a lock that nobody releases.
os.register_at_fork(before=_RUNNING.acquire, after_in_parent=_RUNNING.release, after_in_child=_RUNNING.release)


def _in_large_frame(call: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    call(*arguments)


# CPython maps and unmaps a chunk of its frame stack whenever calls cross the chunk's edge, which can take a third
# of the interpreter's time. A frame just over a power of two gets a chunk with room for all the calls below it.
_in_large_frame.__code__ = _in_large_frame.__code__.replace(co_stacksize=66_000)


class Interpreter:
    """Stands where a `Gpu` would, and plans for `hardware`."""

    tunes = False
    name = "Triton's interpreter"

    def __init__(self, device: torch.device, hardware: Hardware = INTERPRETED) -> None:
        if not all(map(is_interpreted, kernels().values())):
            raise RuntimeError("phi_triton: TRITON_INTERPRET=1 must be set before Triton is imported")
        self.hardware = hardware
        self.allocate: Allocator = lambda shape, strides, dtype: torch.empty_strided(
            shape, strides, dtype=dtype, device=device
        )

    def is_current(self) -> bool:
        return False

    def current(self) -> contextlib.AbstractContextManager[Any]:
        return _RUNNING

    def bind(self, launch: Launch) -> Runner:
        def integer(value: int) -> Any:
            return scalar(value, _WORDS[launch.index_bits // 8], f"int{launch.index_bits}")

        def run(tensors: Sequence[torch.Tensor], addresses: Sequence[int]) -> None:
            def pointer(position: int, leaf: Pointer) -> Any:
                word = _WORDS[leaf.word_bytes]
                if tensors[position].is_cpu:
                    return scalar(addresses[position], tl.pointer_type(word), "uint64")
                # The interpreter copies it to the host and back.
                return triton.reinterpret(tensors[position].detach(), word)

            arguments = launch.arguments(pointer, integer, tl.constexpr)
            # Masked lanes may overflow or divide by zero, as they silently do on a GPU.
            with np.errstate(all="ignore"), without_wasted_work(), with_assertions():
                _in_large_frame(kernels()[launch.kernel][(launch.programs,)], arguments)

        return run
