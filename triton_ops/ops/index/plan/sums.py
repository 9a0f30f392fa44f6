"""The plan of a sum by index or by segment.

Sorted positions are cut into chunks, and the runs that cross a chunk's ends are the terms of a further, much smaller
launch. The order of additions follows from the cuts alone. They depend on shapes and on the number of
multiprocessors, and never on a config, so tuning cannot change a bit.
"""

import math
import struct
from typing import NamedTuple

from triton_ops.ops.index.arguments import Chunks, Lookup, Numbers, Rows, Shape
from triton_ops.ops.index.plan.keys import flat, key_bytes, search
from triton_ops.ops.index.plan.launches import At, Traffic, depth_of, launch
from triton_ops.ops.index.plan.moves import MoveRows
from triton_ops.ops.index.plan.spaces import (
    Joint,
    as_numbers,
    axes_of,
    bits_for,
    dividers_of,
    in_memory_order,
    known,
    stride_of,
    strides_in,
    vectorised,
)
from triton_ops.tiling.arguments import Const, constant
from triton_ops.tiling.grids import size_class, thread_count
from triton_ops.tiling.launch import SMALL_CALL_BYTES, Binary, Config, Hardware, Launch, NamedKind, Plan, Schedule
from triton_ops.tiling.layout import VECTOR_BYTES, Layout, ceil_div, row_major_strides

# A multiprocessor holds this many threads of this many registers, and each thread loads up to eight vectors at once.
_RESIDENT_THREADS, _REGISTERS = 512, 128
_SHORTEST_CHUNK, _LONGEST_CHUNK, _CHUNK_UNIT = 32, 2048, 8
_LONGEST_ONLY_CHUNK = 64
# Below this, finding a row's offset costs about as much as writing the row twice.
_NARROWEST_SEARCHED_ROW = 128
# With this many rows for each position, writing the named ones twice adds little.
_SPARSE = 16
# A config is for the launch that adds the rows themselves, so that each candidate costs one binary.
_FILLING, _ADDING_PARTS = Config(8192, 4), Config(16384, 4)


class Placed(NamedTuple):
    """A tensor, and its position among the plan's."""

    layout: Layout
    position: int

    def as_numbers(self) -> "Placed":
        return Placed(as_numbers(self.layout), self.position)

    def at(self, vector: int = 1) -> At:
        return At(self.position, self.layout.itemsize, vector)


class _Terms(NamedTuple):
    """What one launch adds up."""

    values: Placed
    row_axes: list[Joint]
    columns: list[Joint]  # with the strides of the values, the result and the base
    keys: Placed
    sources: Placed | None = None
    weights: Placed | None = None
    checks: bool = False


def chunk_length(positions: int, row_bytes: int, multiprocessors: int) -> int:
    """Long enough that the chunks' lanes fill whole waves, and one if they can."""
    if positions <= _LONGEST_ONLY_CHUNK:
        return ceil_div(positions, _CHUNK_UNIT) * _CHUNK_UNIT
    chunks = max(multiprocessors * _RESIDENT_THREADS // ceil_div(row_bytes, VECTOR_BYTES), 1)
    chunks *= ceil_div(positions, chunks * _LONGEST_CHUNK)
    return max(ceil_div(positions, chunks * _CHUNK_UNIT) * _CHUNK_UNIT, _SHORTEST_CHUNK)


def _accumulator(layout: Layout) -> tuple[str, int]:
    itemsize = max(layout.itemsize, 4)
    return f"{'float' if 'float' in layout.dtype else 'int'}{8 * itemsize}", itemsize


def _halves(alpha: float, accumulator: str) -> tuple[int, ...]:
    """Alpha's words in the accumulator's type, as two 32-bit integers. It is an argument, since it often changes."""
    if accumulator.startswith("int"):
        return struct.unpack("<ii", struct.pack("<Q", int(alpha) % (1 << 64)))
    return struct.unpack("<ii", struct.pack("<d" if accumulator == "float64" else "<f4x", alpha))


class SumRuns(Plan):
    """Adds rows of `terms`, whose axes from `axis` stand for the result's one, to `base` or to zeros.

    It takes sorted `keys` with their order as `sources`, or else `offsets`. Scratch takes the positions from `scratch`.
    """

    def __init__(
        self,
        terms: Placed,
        result: Placed,
        axis: int,
        count: int,
        *,
        scratch: int,
        keys: Placed | None = None,
        offsets: Placed | None = None,
        sources: Placed | None = None,
        weights: Placed | None = None,
        base: Placed | None = None,
        alpha: float = 1,
    ) -> None:
        self.axis, self.count, self.scratch, self.alpha = axis, count, scratch, alpha
        self.keys, self.offsets, self.sources, self.weights = keys, offsets, sources, weights
        self.terms, self.result, self.base = terms.as_numbers(), result.as_numbers(), base and base.as_numbers()
        values, out = self.terms.layout, self.result.layout
        self.size, extra = out.shape[axis], len(values.shape) - len(out.shape)
        self.row_axes = axes_of(values, range(axis, axis + extra + 1))
        self.term_rows = math.prod(values.shape[axis : axis + extra + 1])
        olds = self.base.layout if self.base else out
        columns = [
            Joint(size, (values.strides[at + extra * (at > axis)], out.strides[at], olds.strides[at]))
            for at, size in enumerate(out.shape)
            if at != axis
        ]
        self.columns = in_memory_order(columns, 1)
        self.width = math.prod([each.size for each in columns])
        self.row_bytes = self.width * out.itemsize
        self.size_bytes = max(count, 1) * self.row_bytes
        roles = "".join(role for role, given in zip("bsw", (base, offsets, weights), strict=True) if given)
        self.kind = NamedKind("runs", f"{out.dtype}-{size_class(self.row_bytes)}-{roles or 'plain'}")

    def build(self, config: Config, hardware: Hardware) -> Schedule:
        launches: list[Launch] = []
        scratch: list[int] = []

        def allocate(layout: Layout) -> Placed:
            scratch.append(math.prod(layout.shape) * layout.itemsize)
            return Placed(layout, self.scratch + len(scratch) - 1)

        keys, offsets = self.keys, self.offsets
        if offsets:
            keys = allocate(flat(self.count, key_bytes(self.size)))
            launches.append(search(offsets.layout, keys.layout, (offsets.position, keys.position), True))
        if self.base != self.result:
            if keys and not offsets and self._searches_for_unnamed_rows():
                offsets = allocate(flat(self.size + 1, key_bytes(self.count + 1)))
                launches.append(search(keys.layout, offsets.layout, (keys.position, offsets.position), False))
            launches.append(self._filling(offsets, hardware))
        if not keys or not self.count:
            return Schedule(tuple(launches), tuple(scratch))

        checks = bool(self.offsets and self.sources)
        terms = _Terms(self.terms, self.row_axes, self.columns, keys, self.sources, self.weights, checks)
        length = chunk_length(self.count, self.row_bytes, hardware.multiprocessors)
        while (chunks := ceil_div(terms.keys.layout.shape[0], length)) > 1:
            shape, (dtype, itemsize) = (2 * chunks, self.width), _accumulator(self.terms.layout)
            parts = allocate(Layout(shape, (self.width, 1), dtype, itemsize, VECTOR_BYTES))
            strides = row_major_strides([each.size for each in self.columns])
            columns = [Joint(n, (own, *rest[1:])) for (n, rest), own in zip(self.columns, strides, strict=True)]
            following = _Terms(
                parts, axes_of(parts.layout, [0]), columns, allocate(flat(shape[0], keys.layout.itemsize))
            )
            launches.append(self._adding(terms, length, following, config, hardware))
            terms, config = following, _ADDING_PARTS
            length = min(chunk_length(shape[0], 1, hardware.multiprocessors), _LONGEST_ONLY_CHUNK)
        launches.append(self._adding(terms, length, None, config, hardware))
        return Schedule(tuple(launches), tuple(scratch))

    def _searches_for_unnamed_rows(self) -> bool:
        """Otherwise every row is filled first, and the named ones are written again."""
        is_large = self.size * self.row_bytes >= SMALL_CALL_BYTES
        return is_large and self.row_bytes >= _NARROWEST_SEARCHED_ROW and self.count * _SPARSE > self.size

    def _filling(self, offsets: Placed | None, hardware: Hardware) -> Launch:
        base, result = self.base, self.result
        positions = [each.position if each else 0 for each in (base, result, offsets)]
        mode, share = ("unnamed", max(1 - self.count / self.size, 0)) if offsets else ("all", 1)
        plan = MoveRows(
            mode, base and base.layout, result.layout, offsets and offsets.layout, self.axis, False, positions
        )
        return plan.launch(_FILLING, hardware, share)

    def _adding(
        self, terms: _Terms, length: int, following: _Terms | None, config: Config, hardware: Hardware
    ) -> Launch:
        values, result, base = terms.values, self.result, self.base
        data = [each.layout for each in (values, result, base or result)]
        steps = [*[stride_of(each, self.axis) for each in data[1:]], *[each.strides[0] for each in terms.row_axes]]
        space = vectorised(terms.columns, data, steps, adds=True)
        vector, (count,) = space.vector, terms.keys.layout.shape
        chunks, lanes, depth = ceil_div(count, length), thread_count(config, hardware), depth_of(config, hardware)
        others = [terms.keys, terms.sources, terms.weights, following and following.values]
        bits = bits_for(
            [*data, *[each and each.layout for each in others]], chunks * space.vectors, count + lanes * length
        )
        source_stride, weight_stride = (known(stride_of(each.layout, 0)) if each else None for each in others[1:3])
        accumulator, accumulator_bytes = _accumulator(data[0])
        arguments = (
            *(values.at(vector), terms.keys.at(), terms.sources and terms.sources.at()),
            *(terms.weights and terms.weights.at(), base and base.at(vector), result.at(vector)),
            following and following.values.at(min(vector, VECTOR_BYTES // accumulator_bytes)),
            following and following.keys.at(),
            Chunks(count, length, space.vectors),
            dividers_of(space.axes, bits),
            Lookup(
                *(source_stride, weight_stride, self.term_rows, dividers_of(terms.row_axes[1:], bits)),
                *(space.steps[:1:-1], strides_in(space.axes, 0)),
            ),
            Rows(space.steps[1], strides_in(space.axes, 2)) if base and base != result else None,
            Rows(space.steps[0], strides_in(space.axes, 1)),
            None if self.alpha == 1 else _halves(self.alpha, accumulator),
            Const(terms.checks),
            constant(Shape(lanes, vector, depth)),
            constant(numbers_of(data[0], terms.weights and terms.weights.layout, data[1], vector, hardware)),
        )
        draft = Binary(
            "sum_runs",
            config.num_warps,
            bits,
            (lanes * depth, vector),
            arguments,
            registers=_REGISTERS,
            asserts=terms.checks,
        )
        traffic = self._traffic(terms, chunks * bool(following), space.run * data[1].itemsize)
        return launch(draft, ceil_div(chunks * space.vectors, lanes), traffic, length // depth)

    def _traffic(self, terms: _Terms, chunks: int, run: int) -> Traffic:
        """The first launch is charged with every row of the result, and runs cross chunks only if some must repeat."""
        (count,), is_first = terms.keys.layout.shape, terms.values is self.terms
        crosses = self.count > self.size
        listed = count * sum(each.layout.itemsize for each in (terms.keys, terms.sources, terms.weights) if each)
        read = count * self.width * terms.values.layout.itemsize * (is_first or crosses)
        named = min(count, self.size) * self.row_bytes * is_first
        parts = 2 * chunks * (self.width * _accumulator(self.terms.layout)[1] * crosses + terms.keys.layout.itemsize)
        return Traffic(listed + read + named * bool(self.base), named + parts, run)


def numbers_of(terms: Layout, weights: Layout | None, result: Layout, vector: int, hardware: Hardware) -> Numbers:
    paired = vector > 1 and hardware.target.startswith("sm_")
    return Numbers(terms.dtype, weights.dtype if weights else "none", result.dtype, paired)
