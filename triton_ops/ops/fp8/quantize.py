"""From wide floats to blocks of fp8 values that share a scale. Results record no gradient."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from triton_ops.ops.arguments import check_alike, check_list_length, describe, fail, require, require_shape
from triton_ops.ops.fp8 import formula
from triton_ops.ops.fp8.arguments import MX_BLOCK, WHOLE
from triton_ops.ops.fp8.checks import FP8_DTYPES, WIDE_DTYPES, check_block, check_matrices, checked_dtype
from triton_ops.ops.fp8.plan.matrices import Part
from triton_ops.ops.fp8.plan.quantize import Quantization
from triton_ops.ops.fp8.plan.tiles import MOST_HELD, MOST_HELD_ACROSS, Format
from triton_ops.ops.spelling import OPS
from triton_ops.registration import Fusion, Primitive, Request, composite, register
from triton_ops.runtime.calls import Job
from triton_ops.shapes import is_certain
from triton_ops.tiling.layout import Layout
from triton_ops.tiling.pieces import LIST_LENGTHS

_SCALE_LAYOUTS = ("row", "column", "mx")
# In the schemas of the ops, and in those of the primitives.
_OPTIONS = 'int[2] block, *, ScalarType? dtype=None, bool power_of_two=False, str scale_layout="row"'
_FIELDS = "int[] block, ScalarType dtype, bool power_of_two, str scale_layout"


def _fields(
    op: str,
    block: Sequence[int],
    dtype: torch.dtype | None = None,
    power_of_two: bool = False,
    scale_layout: str = "row",
) -> tuple[Sequence[int], torch.dtype, bool, str]:
    """Those of a `Quantizer`, from an op's options."""
    if scale_layout not in _SCALE_LAYOUTS:
        fail(op, f"scale_layout {scale_layout!r} is not one of {', '.join(map(repr, _SCALE_LAYOUTS))}")
    check_block(op, "block", block)
    if scale_layout == "mx" and tuple(block) != MX_BLOCK:
        fail(op, f"MX scales are for the block {list(MX_BLOCK)}, not {list(block)}")
    dtype = checked_dtype(op, "dtype", dtype or torch.float8_e4m3fn, FP8_DTYPES)
    return block, dtype, power_of_two or scale_layout == "mx", scale_layout


@dataclass
class Quantizer(Primitive):
    """What the three ways to quantise share."""

    differentiable = False
    repeatable = True

    block: Sequence[int]
    dtype: torch.dtype
    power_of_two: bool
    scale_layout: str

    def _allocate(self, x: Tensor, shape: Sequence[int]) -> list[Tensor]:
        """q of this shape, and its scales."""
        q, mx = x.new_empty(shape, dtype=self.dtype), self.scale_layout == "mx"
        sizes = formula.scale_shape(shape, self.block, mx)
        if self.scale_layout != "column":
            return [q, x.new_empty(sizes, dtype=torch.float8_e8m0fnu if mx else torch.float32)]
        order = [*range(len(sizes) - 2), len(sizes) - 1, len(sizes) - 2]
        return [q, torch.empty_permuted(sizes, order, dtype=torch.float32, device=x.device)]

    def _jobs(self, pieces: Sequence[Sequence[Part]], turns: Sequence[bool], scratch: int) -> Iterator[Job]:
        """A piece has x, and then q and the scales for each of `turns`. One without scales takes no place in a list."""
        pieces = [piece for piece in pieces if 0 not in piece[-1].layout.shape]
        block, column_major = (self.block[0], self.block[1]), self.scale_layout == "column"
        for first in range(0, len(pieces), LIST_LENGTHS[-1]):
            tensors = list(zip(*pieces[first : first + LIST_LENGTHS[-1]], strict=True))
            wide, narrow, scale = (parts[0].layout.dtype for parts in tensors[:3])
            form = Format(wide, narrow, self.power_of_two, scale, self.scale_layout == "mx")
            yield Job(Quantization(tensors, turns, block, form, column_major, scratch))

    def fusion(self, *tensors: Tensor) -> Fusion:
        return self._fusion(tensors[0], not all(is_certain(x.stride(-1) == 1) for x in tensors))

    def _fusion(self, x: Tensor, transposes: bool) -> Fusion:
        """Inductor reads x once only if each block is a stretch of memory. The kernel does if a tile holds a block."""
        if self.block[0] == 1 and not transposes:
            return Fusion.COMPUTES
        whole = [size for size, edge in zip(x.shape[-2:], self.block, strict=True) if edge == WHOLE]
        longest = MOST_HELD if len(whole) == 2 else MOST_HELD_ACROSS
        return Fusion.KEPT if is_certain(math.prod(whole) <= longest) else Fusion.REREADS

    def batched(self, batch: int) -> Primitive:
        return self

    def _quantized(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return formula.fp8_quantize(x, self.block, self.dtype, self.power_of_two, self.scale_layout)


def fp8_quantize(
    x: Tensor,
    block: Sequence[int],
    *,
    dtype: torch.dtype | None = None,
    power_of_two: bool = False,
    scale_layout: str = "row",
) -> tuple[Tensor, Tensor]:
    """Row-major fp8 values, and a scale for each block of x's last two axes, such that `q * scale` is close to x.

    `block` is rows and columns, each a power of two up to 128, or -1 for the whole axis. `dtype` is float8_e4m3fn by
    default. `scale_layout` is "row", "column" or "mx", which implies `power_of_two`. To transpose, pass `x.mT`.

    >>> q, scale = triton_ops.fp8_quantize(torch.tensor([[7.0, -3.5, 1.0, 896.0]]), [1, 2])
    >>> q.tolist(), scale.tolist()
    ([[448.0, -224.0, 0.5, 448.0]], [[0.015625, 2.0]])
    """
    return OPS.fp8_quantize.default(x, block, dtype=dtype, power_of_two=power_of_two, scale_layout=scale_layout)


@composite(f"fp8_quantize(Tensor x, {_OPTIONS}) -> (Tensor q, Tensor scale)")
def fp8_quantize_op(x: Tensor, block: Sequence[int], **options: Any) -> Request:
    check_matrices("fp8_quantize", "x", x, WIDE_DTYPES)
    return Quantize(*_fields("fp8_quantize", block, **options), False).on(x, after=tuple)


def fp8_quantize_pair(
    x: Tensor,
    block: Sequence[int],
    *,
    dtype: torch.dtype | None = None,
    power_of_two: bool = False,
    scale_layout: str = "row",
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`fp8_quantize` of x and then of `x.mT`, which share each read of x.

    >>> [list(each.shape) for each in triton_ops.fp8_quantize_pair(torch.ones(32, 64), [1, 32])]
    [[32, 64], [32, 2], [64, 32], [64, 1]]
    """
    return OPS.fp8_quantize_pair.default(x, block, dtype=dtype, power_of_two=power_of_two, scale_layout=scale_layout)


@composite(f"fp8_quantize_pair(Tensor x, {_OPTIONS}) -> (Tensor, Tensor, Tensor, Tensor)")
def fp8_quantize_pair_op(x: Tensor, block: Sequence[int], **options: Any) -> Request:
    check_matrices("fp8_quantize_pair", "x", x, WIDE_DTYPES)
    return Quantize(*_fields("fp8_quantize_pair", block, **options), True).on(x, after=tuple)


@register(f"_quantize(Tensor x, {_FIELDS}, bool pair) -> Tensor[]")
@dataclass
class Quantize(Quantizer):
    """q and the scales of x and, for a `pair`, then those of x.mT."""

    pair: bool

    def allocate(self, x: Tensor) -> list[Tensor]:
        results = self._allocate(x, x.shape)
        return results + self._allocate(x, (*x.shape[:-2], x.shape[-1], x.shape[-2])) if self.pair else results

    def fits(self, x: Tensor) -> bool:
        return x.dim() >= 2

    def jobs(self, layouts: Sequence[Layout]) -> Iterator[Job]:
        parts = [Part(position, layout) for position, layout in enumerate(layouts)]
        # An empty x may have scales on one side only.
        turns = [turn for turn in (False, True)[: 1 + self.pair] if 0 not in layouts[2 + 2 * turn].shape]
        piece = [parts[0], *[part for turn in turns for part in parts[1 + 2 * turn : 3 + 2 * turn]]]
        return self._jobs([piece] if turns else [], turns, len(layouts))

    def lower(self, x: Tensor) -> list[Tensor]:
        return [*self._quantized(x), *(self._quantized(x.mT) if self.pair else ())]

    def fusion(self, *tensors: Tensor) -> Fusion:
        return self._fusion(tensors[0], True) if self.pair else super().fusion(*tensors)


def fp8_stack_quantize(
    x: Sequence[Tensor],
    block: Sequence[int],
    *,
    dtype: torch.dtype | None = None,
    power_of_two: bool = False,
    scale_layout: str = "row",
) -> tuple[Tensor, Tensor]:
    """`fp8_quantize(stack(x), ...)`, without making the stack.

    >>> experts = [torch.full((4, 8), 448.0), torch.full((4, 8), 896.0)]
    >>> q, scale = triton_ops.fp8_stack_quantize(experts, [-1, -1])
    >>> list(q.shape), scale.tolist()
    ([2, 4, 8], [[[1.0]], [[2.0]]])
    """
    return OPS.fp8_stack_quantize.default(x, block, dtype=dtype, power_of_two=power_of_two, scale_layout=scale_layout)


@composite(f"fp8_stack_quantize(Tensor[] x, {_OPTIONS}) -> (Tensor, Tensor)")
def fp8_stack_quantize_op(x: Sequence[Tensor], block: Sequence[int], **options: Any) -> Request:
    op = "fp8_stack_quantize"

    def check_piece(name: str, piece: Tensor) -> None:
        check_matrices(op, name, piece, WIDE_DTYPES)
        check_alike(op, name, piece, "x[0]", x[0])
        shape = list(x[0].shape)
        require_shape(op, piece, shape, lambda: f"{describe(name, piece)} must have the shape {shape}, that of x[0]")

    if not x:
        fail(op, "x must hold at least one tensor")
    check_list_length(op, "x", len(x))
    for position, piece in enumerate(x):
        check_piece(f"x[{position}]", piece)
    return StackQuantize(*_fields(op, block, **options)).on(*x, after=tuple)


@register(f"_stack_quantize(Tensor[] pieces, {_FIELDS}) -> Tensor[]")
@dataclass
class StackQuantize(Quantizer):
    def allocate(self, *pieces: Tensor) -> list[Tensor]:
        return self._allocate(pieces[0], (len(pieces), *pieces[0].shape))

    def fits(self, *pieces: Tensor) -> bool:
        return all(piece.shape == pieces[0].shape for piece in pieces)

    def jobs(self, layouts: Sequence[Layout]) -> Iterator[Job]:
        count = len(layouts) - 2
        tensors = [[Part(position, layout) for position, layout in enumerate(layouts[:count])]]
        for position in (count, count + 1):
            whole = layouts[position]
            one = whole._replace(shape=whole.shape[1:], strides=whole.strides[1:])
            tensors.append([Part(position, one, index * whole.strides[0]) for index in range(count)])
        return self._jobs(list(zip(*tensors, strict=True)), [False], len(layouts))

    def lower(self, *pieces: Tensor) -> list[Tensor]:
        return list(self._quantized(torch.stack(pieces)))

    def vmap(self, batch: int, *pieces: Tensor) -> list[Tensor]:
        return [result.transpose(0, 1) for result in self(*pieces)]


def fp8_split_quantize(
    x: Tensor,
    sections: Sequence[int],
    block: Sequence[int],
    *,
    dtype: torch.dtype | None = None,
    power_of_two: bool = False,
    scale_layout: str = "row",
) -> tuple[list[Tensor], list[Tensor]]:
    """The values, and the scales, of each piece of x along its last axis. No block may straddle two sections.

    >>> pieces, scales = triton_ops.fp8_split_quantize(torch.ones(4, 96), [32, 64], [1, 32])
    >>> [list(each.shape) for each in pieces + scales]
    [[4, 32], [4, 64], [4, 1], [4, 2]]
    """
    return OPS.fp8_split_quantize.default(
        x, sections, block, dtype=dtype, power_of_two=power_of_two, scale_layout=scale_layout
    )


@composite(f"fp8_split_quantize(Tensor x, SymInt[] sections, {_OPTIONS}) -> (Tensor[], Tensor[])")
def fp8_split_quantize_op(x: Tensor, sections: Sequence[int], block: Sequence[int], **options: Any) -> tuple[Any, Any]:
    op = "fp8_split_quantize"

    def must(condition: bool, rule: Callable[[], str]) -> None:
        require(op, condition, lambda: f"sections {list(sections)} must {rule()}")

    check_matrices(op, "x", x, WIDE_DTYPES)
    fields = _fields(op, block, **options)
    if not sections:
        fail(op, "sections must hold at least one length")
    check_list_length(op, "sections", len(sections))
    for length in sections:
        must(length >= 0, lambda: "not be negative")
        if block[1] > 1:
            must(length % block[1] == 0, lambda: f"be multiples of the block's {block[1]} columns")
    must(sum(sections) == x.shape[-1], lambda: f"add up to the last axis of {describe('x', x)}")
    results = SplitQuantize(*fields, sections)(x)
    return results[::2], results[1::2]


@register(f"_split_quantize(Tensor x, {_FIELDS}, SymInt[] sections) -> Tensor[]")
@dataclass
class SplitQuantize(Quantizer):
    """For each piece along the last axis, its q and then its scales."""

    sections: Sequence[int]

    def allocate(self, x: Tensor) -> list[Tensor]:
        return [result for length in self.sections for result in self._allocate(x, (*x.shape[:-1], length))]

    def fits(self, x: Tensor) -> bool:
        return sum(self.sections) == x.shape[-1]

    def jobs(self, layouts: Sequence[Layout]) -> Iterator[Job]:
        x, pieces = layouts[0], []
        for position, start in zip(range(1, len(layouts), 2), accumulate(self.sections, initial=0), strict=False):
            q, scale = layouts[position : position + 2]
            source = Part(0, Layout(q.shape, *x[1:]), start * x.strides[-1])
            pieces.append((source, Part(position, q), Part(position + 1, scale)))
        return self._jobs(pieces, [False], len(layouts))

    def lower(self, x: Tensor) -> list[Tensor]:
        return [result for piece in x.split(list(self.sections), -1) for result in self._quantized(piece)]
