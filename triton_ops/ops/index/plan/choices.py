"""Plans between tokens and the experts' buffer, and of products of rows. Rows are axis 0 throughout."""

import math
from collections.abc import Sequence
from typing import Any

from triton_ops.ops.index.arguments import Buffered, Shape, Table
from triton_ops.ops.index.plan.launches import At, Traffic, address, depth_of, launch
from triton_ops.ops.index.plan.spaces import (
    Space,
    as_bytes,
    as_numbers,
    bits_for,
    columns_of,
    divider,
    dividers_of,
    known,
    stride_of,
    words_of,
)
from triton_ops.ops.index.plan.sums import numbers_of
from triton_ops.tiling.arguments import constant
from triton_ops.tiling.grids import size_class, thread_count
from triton_ops.tiling.launch import Binary, Config, Hardware, NamedKind, Plan, Schedule
from triton_ops.tiling.layout import Layout, ceil_div, next_power_of_two

# A program that writes zeros has this many lanes for each thread, as `_zero_unused_rows` says.
_ZEROING_LANES = 8
_WIDE_TEAM, _NARROW_TEAM = 32, 4


def _table(layout: Layout | None) -> Table | None:
    if layout is None:
        return None
    return Table(stride_of(layout, 0), known(stride_of(layout, 1)) if len(layout.shape) > 1 else 0)


def _bytes(*layouts: Layout | None) -> int:
    return sum(math.prod(each.shape) * each.itemsize for each in layouts if each)


class _ByChoice(Plan):
    """Each token has some choices, and each choice a row."""

    def _settle(self, name: str, data: Layout, space: Space, table: Sequence[int], rows: int) -> None:
        tokens, choices = table[0], math.prod(table[1:])
        self.space, self.sizes = space, Buffered(tokens, choices, rows, space.vectors)
        self.row_bytes, self.run_bytes = space.vectors * space.vector * data.itemsize, space.run * data.itemsize
        self.size_bytes = max(tokens * choices, 1) * self.row_bytes
        # It sets the order of a product's additions, so no config may change it.
        self.team = _WIDE_TEAM if space.vectors > 2 * _NARROW_TEAM else _NARROW_TEAM
        self.kind = NamedKind("choices", f"{name}-{data.dtype}-{size_class(choices)}-{size_class(self.row_bytes)}")

    def _depth(self, config: Config, hardware: Hardware) -> int:
        return min(depth_of(config, hardware), next_power_of_two(max(self.sizes.choices, 1)))

    def _zeroing_programs(self, lanes: int) -> int:
        return ceil_div(self.sizes.rows, lanes * _ZEROING_LANES // self.team)


class SpreadRows(_ByChoice):
    """Takes the layouts of x, rows, slots, weights and the buffer."""

    def __init__(self, layouts: Sequence[Any]) -> None:
        x, self.rows, self.slots, self.weights, buffer = layouts
        self.x, self.buffer = map(as_numbers if self.weights else as_bytes, (x, buffer))
        space = columns_of([self.x, self.buffer], adds=bool(self.weights))
        self._settle("spread", self.x, space, self.rows.shape, buffer.shape[0])

    def build(self, config: Config, hardware: Hardware) -> Schedule:
        x, buffer, space, sizes, weights = self.x, self.buffer, self.space, self.sizes, self.weights
        word, vector = (x.itemsize, space.vector) if weights else words_of(space.vector)
        lanes, depth = thread_count(config, hardware), self._depth(config, hardware)
        bits, zeroing = bits_for([x, self.rows, self.slots, weights, buffer]), self._zeroing_programs(lanes)
        arguments = (
            *(At(0, word, vector), address(1, self.rows), address(2, self.slots), address(3, weights)),
            *(At(4, word, vector), sizes, dividers_of(space.axes, bits), space.rows(0)),
            *(_table(self.rows), _table(weights), stride_of(self.slots, 0), zeroing),
            constant(Shape(lanes, vector, depth, self.team)),
            constant(numbers_of(x, weights, buffer, vector, hardware)),
        )
        draft = Binary("spread_rows", config.num_warps, bits, (lanes * depth, vector), arguments)
        traffic = Traffic(_bytes(x, self.rows, self.slots, weights), _bytes(buffer), self.run_bytes)
        return Schedule((launch(draft, zeroing + ceil_div(sizes.tokens * sizes.vectors, lanes), traffic),))


class CombineRows(_ByChoice):
    """Takes the layouts of the buffer, rows, slots, weights and the result."""

    def __init__(self, layouts: Sequence[Any]) -> None:
        buffer, self.rows, _slots, self.weights, result = layouts
        self.buffer, self.result = as_numbers(buffer), as_numbers(result)
        space = columns_of([self.buffer, self.result], adds=True)
        self._settle("combine", self.buffer, space, self.rows.shape, buffer.shape[0])

    def build(self, config: Config, hardware: Hardware) -> Schedule:
        buffer, result, space, sizes, weights = self.buffer, self.result, self.space, self.sizes, self.weights
        depth, vector = self._depth(config, hardware), space.vector
        # With few choices a thread takes several vectors, to keep as many bytes in flight.
        lanes = thread_count(config, hardware) * max(depth_of(config, hardware) // depth // 2, 1)
        bits = bits_for([buffer, self.rows, weights, result])
        arguments = (
            *(address(0, buffer, vector), address(1, self.rows), address(3, weights), address(4, result, vector)),
            *(sizes, dividers_of(space.axes, bits), space.rows(0), _table(self.rows), _table(weights)),
            constant(Shape(lanes, vector, depth)),
            constant(numbers_of(buffer, weights, result, vector, hardware)),
        )
        read = sizes.tokens * sizes.choices * self.row_bytes + _bytes(self.rows, weights)
        draft = Binary("combine_rows", config.num_warps, bits, (lanes * depth, vector), arguments)
        traffic = Traffic(read, _bytes(result), self.run_bytes)
        programs = ceil_div(sizes.tokens * sizes.vectors, lanes)
        return Schedule((launch(draft, programs, traffic, max(ceil_div(sizes.choices, depth), 1)),))


class DotRows(_ByChoice):
    """Takes the layouts of `dot_rows`'s tensors, any of which may be None where that allows, and their positions."""

    def __init__(self, layouts: Sequence[Any], positions: Sequence[int]) -> None:
        self.layouts, self.positions = layouts, positions
        x, _own, y, _rows, _slots, _weights, buffer, dots = layouts
        space = columns_of([x, y, *[buffer] * bool(buffer)], adds=True)
        self._settle("gradients" if buffer else "dots", x, space, dots.shape, y.shape[0])

    def build(self, config: Config, hardware: Hardware) -> Schedule:
        x, own, y, rows, slots, weights, buffer, dots = self.layouts
        space, sizes, vector = self.space, self.sizes, self.space.vector
        lanes, depth = thread_count(config, hardware), self._depth(config, hardware)
        groups, zeroing = max(ceil_div(sizes.choices, depth), 1), self._zeroing_programs(lanes) * bool(buffer)
        bits, widths = bits_for(self.layouts), (vector, 1, vector, 1, 1, 1, vector, 1)
        arguments = (
            *map(address, self.positions, self.layouts, widths),
            *(sizes, divider(groups, bits), dividers_of(space.axes[1:], bits), space.rows(0), space.rows(1)),
            *(own and stride_of(own, 0), x.shape[0], _table(rows), _table(weights), slots and stride_of(slots, 0)),
            zeroing,
            constant(Shape(lanes, vector, depth, self.team)),
            constant(numbers_of(x, dots, x, vector, hardware)),
        )
        read = sizes.tokens * (sizes.choices + groups) * self.row_bytes + _bytes(own, rows, slots, weights)
        draft = Binary(
            "dot_rows", config.num_warps, bits, (lanes * depth, vector), arguments, registers=128 if depth > 2 else None
        )
        traffic = Traffic(read, _bytes(buffer, dots), self.run_bytes)
        programs = zeroing + ceil_div(sizes.tokens * groups, lanes // self.team)
        return Schedule((launch(draft, programs, traffic, max(ceil_div(sizes.vectors, self.team), 1)),))
