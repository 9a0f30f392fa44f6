"""Compiles a launch's binary.

The signature comes from the plan, not from Triton's look at the arguments. So a size that happens to be 1, or a
multiple of 16, costs no new binary, and a GPU that is not there gets exactly the code that a real one would.
"""

import functools
from typing import Any

from triton_ops._compat.binaries import CompiledKernel, compile_kernel, take_flat_parameters
from triton_ops.families import kernels
from triton_ops.tiling.arguments import INTEGER, Const, Pointer, leaves, map_leaves
from triton_ops.tiling.launch import Binary, Hardware, Launch


# Unbounded on purpose: dropping a kernel unloads its module, which a captured CUDA graph may still use.
@functools.cache
def _compile(binary: Binary, hardware: Hardware, device: int | None) -> Any:
    """`device` only keys the cache: a compiled kernel is loaded into one device's context."""
    kernel, arguments = kernels()[binary.kernel], (*binary.signature, INTEGER)

    def type_name(leaf: Any) -> str:
        if isinstance(leaf, Pointer):
            return f"*i{8 * leaf.word_bytes}"
        return "constexpr" if isinstance(leaf, Const) else f"i{binary.index_bits}"

    flat = list(leaves(arguments))
    constants = {path: leaf.value for path, leaf in flat if isinstance(leaf, Const)}
    alignments = {path: leaf.alignment for path, leaf in flat if isinstance(leaf, Pointer)}
    types, target = map_leaves(type_name, arguments), (hardware.target, hardware.warp_size)
    options = {"num_warps": binary.num_warps, **binary.options(hardware)}
    compiled = compile_kernel(kernel, types, constants, alignments, target, options)
    # A launch then passes neither nested tuples nor constants.
    take_flat_parameters(compiled, [type_name(leaf) for _, leaf in flat if not isinstance(leaf, Const)])
    return compiled


def compile_launch(launch: Launch, hardware: Hardware, device: int | None = None) -> CompiledKernel:
    return _compile(launch.binary, hardware, device)
