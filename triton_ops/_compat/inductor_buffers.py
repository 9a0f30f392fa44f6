"""Inductor's buffers, and launches of Triton kernels on them. A *box* is what stands for a tensor while it lowers."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from inspect import signature
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, fx

from triton_ops._compat import inductor_graphs
from triton_ops._compat.late_imports import around

Box = Any
_written: dict[Any, Collection[str]] = {}  # by our kernels' functions, the parameters that they may store through


def lower_in_packages(ops: Iterable[Any], lower: Callable[..., Any]) -> None:
    """AOTInductor calls `lower(op, *arguments)`, with boxes and plain numbers. Other compiled code calls the op."""
    import sympy
    from torch._inductor import lowering
    from torch.utils._pytree import tree_map_only

    def either(op: Any, opaque: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        if not inductor_graphs.is_packaging():
            return opaque(*arguments, **named)
        return lower(op, *tree_map_only(sympy.Integer, int, arguments), **tree_map_only(sympy.Integer, int, named))

    _declare_writes()
    for op in ops:
        if op not in lowering.lowerings:
            lowering.make_fallback(op, warn=False)
        if getattr(lowering.lowerings[op], "keywords", None) is None:
            lowering.lowerings[op] = functools.partial(either, op, lowering.lowerings[op])


@functools.cache
def _declare_writes() -> None:
    """Inductor would compile each kernel once more to see what it writes, and at a doubt assume that it is all."""
    from torch._higher_order_ops import triton_kernel_wrap

    is_older = not hasattr(triton_kernel_wrap, "identify_accessed_tensors")  # PyTorch 2.11

    @around(triton_kernel_wrap, "identify_mutated_tensors" if is_older else "identify_accessed_tensors")
    def identify(original: Any, kernel: Any, *arguments: Any, **named: Any) -> Any:
        written = _written.get(getattr(kernel, "fn", None))
        if written is None:
            return original(kernel, *arguments, **named)
        accesses = SimpleNamespace(writes=[SimpleNamespace(name=each) for each in written])
        return list(written) if is_older else SimpleNamespace(can_fuse_epilogue=False, read_writes=accesses)


def in_memory(box: Box) -> Box:
    """With strides and an offset that are plain numbers, and will not change."""
    from torch._inductor import ir

    node = ir.ExternKernel.realize_input(box)
    _, layout = ir.as_storage_and_layout(node, freeze=True)
    if any(getattr(number, "free_symbols", None) for number in (*layout.stride, layout.offset)):
        return in_memory(ir.ExternKernel.copy_input(node))
    return node if isinstance(node, ir.TensorBox) else ir.TensorBox(node)


def meta_tensor(box: Box) -> Tensor:
    layout = box.get_layout()
    return torch.empty_strided([*map(int, layout.size)], [*map(int, layout.stride)], dtype=layout.dtype, device="meta")


def address(box: Box) -> int:
    """One that is no better aligned than the real one. A package copies an input that is not aligned as it assumed."""
    from torch._inductor import ir
    from torch._inductor.virtualized import V

    name, itemsize = box.get_name(), box.get_dtype().itemsize
    whole = V.graph.get_buffer(name).get_layout()
    if name in V.graph.unaligned_buffers or (isinstance(whole, ir.NonOwningLayout) and not whole.maybe_guard_aligned()):
        return itemsize
    return int(box.get_layout().offset) * itemsize


def device_of(box: Box) -> torch.device:
    return box.get_device()


def allocate(like: Tensor, device: torch.device, fill: complex | None = None) -> Box:
    from torch._inductor import ir, lowering

    if fill is None:
        return lowering.empty_strided(list(like.shape), list(like.stride()), dtype=like.dtype, device=device)
    filled = lowering.full(list(like.shape), fill, dtype=like.dtype, device=device)
    return in_memory(ir.ExternKernel.require_exact_strides(filled, like.stride()))


def viewed_as(box: Box, dtype: torch.dtype) -> Box:
    from torch._inductor import ir

    return box if box.get_dtype() == dtype else ir.TensorBox(ir.DtypeView.create(box, dtype))


def after_calling(function: Callable[..., Any], boxes: Sequence[Box]) -> list[Box]:
    """The new values of row-major tensors, some of which a function of plain PyTorch writes."""
    from torch._inductor import ir, lowering
    from torch._inductor.virtualized import V

    def returning(*tensors: Tensor) -> list[Tensor]:
        copies = [x.clone() for x in tensors]
        function(*copies)
        return copies

    with V.fake_mode:
        fakes = [torch.empty_like(meta_tensor(box), device=box.get_device()) for box in boxes]
    module: fx.GraphModule = inductor_graphs.trace(returning, fakes, inductor_graphs.decompositions())
    output = module.graph.output_node()
    results, output.args = output.args, ([],)  # Inductor would keep a clone that is returned
    with module.graph.inserting_before(output):
        held = module.graph.call_function(list, results)
    inductor_graphs.drop_idle_nodes(module.graph)
    output.args = held.args
    module.graph.erase_node(held)
    module.graph.eliminate_dead_code()
    new = lowering.process_subgraph_nodes(module, list(boxes))
    return [
        box if any(box is old for old in boxes) else in_memory(ir.ExternKernel.require_contiguous(box)) for box in new
    ]


def load_kernel(source: str, name: str, num_warps: int) -> Any:
    """With one config, which is how Inductor is told the number of warps."""
    import triton
    from torch._inductor.codecache import PyCodeCache

    return triton.autotune([triton.Config({}, num_warps=num_warps)], key=[])(getattr(PyCodeCache.load(source), name))


@functools.cache
def _older_launch() -> type:
    """PyTorch 2.11 passes on no option of a launch. The one that decides bits is read from the kernel's header."""
    from torch._inductor import ir

    class Launch(ir.UserDefinedTritonKernel):
        def codegen(self, wrapper: Any) -> None:
            define = wrapper.define_kernel

            def define_unfused(name: str, source: str, *others: Any, **named: Any) -> None:
                source = source.replace("triton_meta={", "triton_meta={'enable_fp_fusion': False, ", 1)
                define(name, source, *others, **named)

            wrapper.define_kernel = define_unfused
            try:
                super().codegen(wrapper)
            finally:
                del wrapper.define_kernel

    return Launch


def launch(
    kernel: Any, programs: int, arguments: Mapping[str, Any], written: Collection[str], options: Mapping[str, Any]
) -> None:
    from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table
    from torch._inductor import ir

    _written[kernel.fn.fn] = written
    common: dict[str, Any] = {"kernel_idx": kernel_side_table.add_kernel(kernel), "grid": [[programs, 1, 1]]}
    common["tma_descriptor_metadata"] = {}
    if "launch_kwargs" in signature(ir.UserDefinedTritonKernel.__init__).parameters:
        ir.UserDefinedTritonKernel(**common, kernel_args={**arguments, **options}, launch_kwargs=tuple(options))
    else:
        _older_launch()(**common, kernel_args=dict(arguments))
