"""Plans that move rows to or from an index, and that fill the rows which an index does not name."""

import math
from collections.abc import Sequence

from triton_ops.ops.copy.plan.boxes import conversion_between
from triton_ops.ops.index.arguments import Shape
from triton_ops.ops.index.plan.launches import At, Traffic, depth_of, launch
from triton_ops.ops.index.plan.spaces import (
    Joint,
    as_bytes,
    as_numbers,
    bits_for,
    dividers_of,
    in_memory_order,
    stride_of,
    strides_in,
    vectorised,
    words_of,
)
from triton_ops.tiling.arguments import NO_CONVERSION, Const, constant
from triton_ops.tiling.grids import size_class, thread_count
from triton_ops.tiling.launch import Binary, Config, Hardware, Launch, NamedKind, Plan, Schedule, capability
from triton_ops.tiling.layout import Layout, ceil_div


def _has_instruction(source: Layout, target: Layout, hardware: Hardware) -> bool:
    """For a KV cache's conversion. That to e5m2 would saturate, where `copy_` gives infinity."""
    is_suited = target.dtype == "float8_e4m3fn" and source.dtype in ("bfloat16", "float16", "float32")
    return is_suited and capability(hardware.target) >= 89


class MoveRows(Plan):
    """One launch of `move_rows`, in one of its modes. `positions` are those of the source, the target and the index."""

    def __init__(
        self,
        mode: str,
        source: Layout | None,
        target: Layout,
        index: Layout | None,
        axis: int,
        skip_negative: bool = False,
        positions: Sequence[int] = (0, 1, 2),
    ) -> None:
        self.mode, self.skip_negative, self.positions, self.index = mode, skip_negative, positions, index
        self.has_source, source = source is not None, source or target
        self.conversion = conversion_between(source, target)
        restated = as_numbers if self.conversion else as_bytes
        self.data = data = restated(source), restated(target)
        dense, indexed = (0, 1) if mode == "scatter" else (1, 0)
        shape, strides = data[dense].shape, [each.strides for each in data]
        self.size, self.offsets_stride, steps, index_strides = 0, 0, [0], [0] * len(shape)
        if index and mode == "unnamed":
            self.offsets_stride = index_strides[axis] = stride_of(index, 0)
        elif index:
            self.size, steps = data[indexed].shape[axis], [stride_of(data[indexed], axis)]
            index_strides[axis : axis + len(index.shape)] = index.strides
            strides[indexed] = (*strides[indexed][:axis], *[0] * len(index.shape), *strides[indexed][axis + 1 :])
        axes = [Joint(size, tuple(each)) for size, *each in zip(shape, *strides, index_strides, strict=True)]
        self.space = vectorised(in_memory_order(axes, dense), data, steps)
        self.elements = math.prod(shape)
        self.size_bytes = self.elements * data[1].itemsize
        converts = f"-{source.dtype}-{target.dtype}" if self.conversion else ""
        self.kind = NamedKind("rows", f"{mode}-{self.space.vector}-{size_class(self.space.run)}{converts}")

    def build(self, config: Config, hardware: Hardware) -> Schedule:
        return Schedule((self.launch(config, hardware),))

    def launch(self, config: Config, hardware: Hardware, share: float = 1.0) -> Launch:
        """`share` is that of the rows which are expected to move."""
        (source, target), space, index = self.data, self.space, self.index
        source_word, target_word, vector = source.itemsize, target.itemsize, space.vector
        if not self.conversion:
            source_word, vector = words_of(space.vector)
            target_word = source_word
        lanes, bits = thread_count(config, hardware) * depth_of(config, hardware), bits_for([source, target, index])
        arguments = (
            At(self.positions[0], source_word, vector) if self.has_source else None,
            At(self.positions[1], target_word, vector),
            index and At(self.positions[2], index.itemsize),
            space.vectors,
            dividers_of(space.axes[1:], bits),
            *[strides_in(space.axes, tensor) for tensor in range(3)],
            self.size,
            self.offsets_stride or space.steps[0],
            Const(self.mode),
            Const(self.skip_negative),
            constant(Shape(lanes, vector)),
            constant(self.conversion or NO_CONVERSION),
            Const(vector >= 4 and _has_instruction(source, target, hardware)),
        )
        read = round(share * self.elements) * source.itemsize * self.has_source
        index_bytes = math.prod(index.shape) * index.itemsize if index else 0
        run = min(space.run, lanes * space.vector) * min(source.itemsize, target.itemsize)
        draft = Binary(
            "move_rows", config.num_warps, bits, (lanes, vector), arguments, asserts=self.mode in ("gather", "scatter")
        )
        traffic = Traffic(read + index_bytes, round(share * self.size_bytes), run)
        return launch(draft, ceil_div(space.vectors, lanes), traffic)
