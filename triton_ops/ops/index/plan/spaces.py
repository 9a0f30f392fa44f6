"""Axes that several tensors walk together, and the widest vectors that all of them allow."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from triton_ops.ops.index.arguments import Divider, Rows
from triton_ops.tiling.arguments import Const
from triton_ops.tiling.layout import VECTOR_BYTES, Layout, as_real, division_constants, index_bits

_WIDEST_WORD = 4
# Of one lane's accumulator.
_MOST_ADDED = 8


class Joint(NamedTuple):
    """An axis, with its stride in each tensor."""

    size: int
    strides: tuple[int, ...]


def as_bytes(layout: Layout) -> Layout:
    """What only moves has no dtype. Each element's bytes are a last axis."""
    shape, strides, _, itemsize, alignment = layout
    return Layout((*shape, itemsize), (*[stride * itemsize for stride in strides], 1), "uint8", 1, alignment)


def as_numbers(layout: Layout) -> Layout:
    return as_real(layout) if layout.dtype.startswith("complex") else layout


def bits_for(layouts: Iterable[Layout | None], *counts: int) -> int:
    """Wide enough for every offset within these tensors. An index is checked before it multiplies a stride."""
    largest = max(counts, default=0)
    for layout in filter(None, layouts):
        reach = sum([max(size - 1, 0) * stride for size, stride in zip(layout.shape, layout.strides, strict=True)])
        largest = max(largest, reach, math.prod([size or 1 for size in layout.shape]))
    return index_bits(largest)


def stride_of(layout: Layout, axis: int) -> int:
    """That of an axis of size 1 may be anything, even too wide for a kernel's integers."""
    return layout.strides[axis] if layout.shape[axis] > 1 else 0


def merged(axes: Iterable[Joint]) -> list[Joint]:
    """Outermost first, with neighbours fused wherever every tensor allows. Axes of size 1 are gone."""
    kept: list[Joint] = []
    for size, strides in axes:
        if size == 1:
            continue
        if kept and kept[-1].strides == tuple([size * stride for stride in strides]):
            size *= kept.pop().size
        kept.append(Joint(size, strides))
    return kept


def in_memory_order(axes: Iterable[Joint], tensor: int) -> list[Joint]:
    return merged(sorted(axes, key=lambda axis: axis.strides[tensor] or math.inf, reverse=True))


def axes_of(layout: Layout, positions: Iterable[int]) -> list[Joint]:
    return merged([Joint(layout.shape[position], (layout.strides[position],)) for position in positions])


class Space(NamedTuple):
    """Axes whose strides count vectors in the data tensors, which come first, and elements in any others."""

    axes: list[Joint]
    vector: int  # elements
    steps: tuple[int, ...]  # strides of the data tensors along their other axes, in vectors

    @property
    def vectors(self) -> int:
        return math.prod([axis.size for axis in self.axes])

    @property
    def run(self) -> int:
        """The neighbouring elements that every data tensor has, if they have vectors at all."""
        if self.axes and self.axes[-1].strides[:2] in ((1,), (1, 1)):
            return self.axes[-1].size * self.vector
        return self.vector

    def rows(self, tensor: int) -> Rows:
        return Rows(self.steps[tensor], strides_in(self.axes, tensor))


def vectorised(axes: list[Joint], data: Sequence[Layout], steps: Sequence[int], adds: bool = False) -> Space:
    count, vector = len(data), 1
    if axes and axes[-1].strides == (1,) * count + (0,) * (len(axes[-1].strides) - count):
        widths = [min(each.alignment, VECTOR_BYTES) // each.itemsize or 1 for each in data]
        outer = [stride for axis in axes[:-1] for stride in axis.strides[:count]]
        vector = math.gcd(axes[-1].size, _MOST_ADDED * adds, *widths, *outer, *steps)
    if vector > 1:
        *others, (size, strides) = axes
        scaled = [Joint(n, (*[each // vector for each in own[:count]], *own[count:])) for n, own in others]
        axes = merged([*scaled, Joint(size // vector, strides)])
    return Space(axes, vector, tuple([step // vector for step in steps]))


def columns_of(tensors: Sequence[Layout], adds: bool) -> Space:
    """All but axis 0 of each, in row-major order."""
    axes = [Joint(size, tuple([each.strides[at] for each in tensors])) for at, size in enumerate(tensors[0].shape)]
    return vectorised(merged(axes[1:]), tensors, [stride_of(each, 0) for each in tensors], adds)


def words_of(vector_bytes: int) -> tuple[int, int]:
    """The bytes of a word, and the words of a vector, that move this many bytes."""
    word = min(vector_bytes, _WIDEST_WORD)
    return word, vector_bytes // word


def divider(size: int, bits: int) -> Divider:
    return Divider(size, *division_constants(size, bits))


def dividers_of(axes: Sequence[Joint], bits: int) -> tuple[Divider, ...]:
    return tuple([divider(axis.size, bits) for axis in reversed(axes)])


def known(stride: int) -> Any:
    """With a stride of 1 compiled in, neighbouring accesses share an address."""
    return Const(1) if stride == 1 else stride


def strides_in(axes: Sequence[Joint], tensor: int) -> tuple[Any, ...]:
    """Innermost first."""
    strides = [axis.strides[tensor] for axis in reversed(axes)]
    return tuple([Const(each) if each == 0 or (each, at) == (1, 0) else each for at, each in enumerate(strides)])
