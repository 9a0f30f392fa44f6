"""A *shim* is a kernel that Inductor can launch: it takes a flat list of parameters, and calls one of ours."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from triton_ops._compat import compile_cache, inductor_buffers
from triton_ops.families import kernels
from triton_ops.tiling.arguments import INTEGER, Const, Pointer
from triton_ops.tiling.launch import Binary, Hardware, Launch

_LEAST_INT32 = -(1 << 31)
# Inductor copies the source of all that a kernel names. Found by an import, ours stay in their own modules.
_SOURCE = """
import triton
import triton.language as tl

@triton.constexpr_function
def imported(module, name):
    import importlib
    return getattr(importlib.import_module(module), name)

@triton.jit
def {name}({parameters}):
    {call}
"""


class _Shim(NamedTuple):
    kernel: Any
    pointers: list[str]
    integers: list[str]  # the last is the first program


def _imported(value: Any) -> str:
    return f'imported("{value.__module__}", "{value.__name__}")'


@functools.cache
def _shim_for(binary: Binary, written: tuple[int, ...], inverted: tuple[bool, ...]) -> _Shim:
    pointers: list[str] = []
    integers: list[str] = []

    def spelt(argument: Any) -> str:
        if isinstance(argument, tuple):
            items = "".join(f"{spelt(each)}, " for each in argument)
            return f"({items})" if type(argument) is tuple else f"{_imported(type(argument))}({items})"
        if isinstance(argument, Const):
            return repr(argument.value)
        if isinstance(argument, Pointer):
            pointers.append(f"pointer{len(pointers)}")
            words = f"{pointers[-1]}.to(tl.pointer_type(tl.int{8 * argument.word_bytes}))"
            return f"tl.multiple_of({words}, {argument.alignment})"
        integers.append(f"integer{len(integers)}")
        # Inductor types each by its value, and makes a constant of a 1.
        return f"{'~' * inverted[len(integers) - 1]}tl.cast({integers[-1]}, tl.int{binary.index_bits})"

    arguments = ", ".join(map(spelt, (*binary.signature, INTEGER)))
    call = f"{_imported(kernels()[binary.kernel].fn)}({arguments})"
    # Triton's cache cannot see through the import, so the name holds the hash of our source.
    digest = hashlib.sha256(f"{compile_cache.source_hash()} {call} {written}".encode()).hexdigest()[:8]
    name = f"phi_{binary.kernel}_{digest}"
    source = _SOURCE.format(name=name, parameters=", ".join(pointers + integers), call=call)
    return _Shim(inductor_buffers.load_kernel(source, name, binary.num_warps), pointers, integers)


def add_launch(launch: Launch, hardware: Hardware, pointers: Sequence[Any], written: tuple[int, ...]) -> None:
    """To the graph that Inductor is lowering. `written` has the places of the pointers that it may store through."""
    # Inductor would pass any negative number in 32 bits.
    given = (*launch.integers, launch.first_program)
    inverted = tuple(value < _LEAST_INT32 for value in given)
    integers = [~value if value < _LEAST_INT32 else value for value in given]
    shim = _shim_for(launch.binary, written, inverted)
    arguments = dict(zip(shim.pointers + shim.integers, [*pointers, *integers], strict=True))
    names = [shim.pointers[place] for place in written]
    inductor_buffers.launch(shim.kernel, launch.programs, arguments, names, launch.binary.options(hardware))
