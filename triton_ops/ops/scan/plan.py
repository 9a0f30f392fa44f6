"""Plans for `scan`: one launch if there are enough sequences to fill the GPU, and otherwise two, which read x twice."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from triton_ops.ops.scan.arguments import Summing, Trip
from triton_ops.tiling import model
from triton_ops.tiling.arguments import ABSENT, Access, constant
from triton_ops.tiling.grids import SINGLE, Edge, coarse, cover, grid_signature, is_general, size_class, thread_count
from triton_ops.tiling.launch import SMALL_CALL_BYTES, Binary, Config, Hardware, Launch, Plan, Schedule, once_a_kind
from triton_ops.tiling.layout import (
    SECTOR_BYTES,
    VECTOR_BYTES,
    Axis,
    Layout,
    by_stride,
    ceil_div,
    index_bits,
    make_track,
    next_power_of_two,
)
from triton_ops.tiling.operands import Operand, Pattern, make_operand
from triton_ops.tiling.tracks import count, distinct_count, merged

_TOTALS = {"float16": "float32", "bfloat16": "float32", "float32": "float32", "float64": "float64", "int64": "int64"}
# Of one thread: the registers that a trip's sums fill, and its loads in a trip and of the earlier totals.
_MOST_SUM_REGISTERS, _MOST_LOADS, _TOTALS_LOADS = 64, 32, 8
_MOST_WARPS = 16
# Rows that lie side by side for less than this are moved as a whole tile, so that a warp's accesses fill sectors.
_SHORTEST_PART_BYTES = SECTOR_BYTES
# A program reads the totals of all spans before its own. This keeps that within 3% of the call's bytes.
_SQUARED_SPLITS_PER_TOTAL = 0.18
# Rough readings of sm_90 code, for a thread. They only have to rank tiles.
_PROGRAM_INSTRUCTIONS, _ACCESS_INSTRUCTIONS, _SHUFFLE_INSTRUCTIONS, _WARP_INSTRUCTIONS = 70, 4, 7, 3
_PROGRAM_REGISTERS = 40
# Each tile is a binary, so one that is fitted to a shape must save this much over the general ones.
_FITTED_MICROSECONDS = 4.0
# Fewer trips are over before a second launch has started.
_FEWEST_SHARED_TRIPS = 8
# Of the general tiles: a thread's elements, and the short edge.
_GENERAL_ELEMENTS, _GENERAL_COLUMNS, _GENERAL_ROWS = 16, 64, (4, 64)


class ScanKind(NamedTuple):
    """Sizes are coarse."""

    source: Pattern
    result: Pattern
    op: Summing
    row_count: int
    length: int
    run: int  # the rows that lie side by side in the result, if any do
    small_call: bool
    family: str = "reduce"

    @property
    def variant(self) -> str:
        direction = "columns" if self.source.transposed else "rows"
        words = f"w{self.source.word_bytes}-{self.result.word_bytes}"
        name = "count" if self.is_exact else "scan"
        return f"{name}-{direction}-{words}-v{self.source.vector}-e{size_class(self.length)}"

    @property
    def is_exact(self) -> bool:
        return self.op.total.startswith("int")

    @property
    def total_bytes(self) -> int:
        return 8 if self.op.total.endswith("64") else 4

    @property
    def widest(self) -> int:
        """The words in an access. The narrower side takes narrower ones, so that a thread stores what it has loaded."""
        return VECTOR_BYTES // max(self.source.word_bytes, self.result.word_bytes)


class Tiling(NamedTuple):
    trip: Trip
    num_warps: int
    general: bool  # it serves any length, and takes single words where it cannot take whole vectors
    registers: int = 0  # the most for a thread
    slots: int = 0  # programs share sequences until they fill these. 0 if they do not share

    @property
    def columns(self) -> int:
        return self.trip.lanes * self.trip.held


def _access(kind: ScanKind, pattern: Pattern, rows: int, columns: int, general: bool) -> Access:
    widest = 1 if general and pattern.run_alignment < VECTOR_BYTES else kind.widest
    return pattern.access(Edge.of(rows), Edge.of(columns), widest=widest)._replace(row_per_warp=False)


def _tiling(kind: ScanKind, rows: int, each: int, num_warps: int, hardware: Hardware, general: bool) -> Tiling:
    """`each` is the elements of one thread."""
    columns = each * num_warps * hardware.warp_size // rows
    vectors = [_access(kind, pattern, rows, columns, general).vector for pattern in (kind.source, kind.result)]
    in_parts = [
        pattern.transposed and min(rows, kind.row_count) * pattern.word_bytes >= _SHORTEST_PART_BYTES
        for pattern in (kind.source, kind.result)
    ]
    if all(in_parts):
        held = each // max(vectors)
    else:
        # A lane is an access if that is long enough. Otherwise the compiler deals elements through shared memory.
        along = not kind.source.transposed and not kind.result.transposed
        held = min(vectors) if along and min(vectors) >= 4 else 8
    held = min(held, each, columns)
    loops, paired = general or kind.length > columns, hardware.has_pairs and min(vectors) > 1
    return Tiling(Trip(rows, columns // held, held, loops, paired, *in_parts), num_warps, general)


def _tilings(kind: ScanKind, config: Config, hardware: Hardware) -> Iterator[Tiling]:
    threads, word_bytes = thread_count(config, hardware), kind.source.word_bytes
    vector = min(kind.source.vector, kind.result.vector, kind.widest)
    most = min(_MOST_SUM_REGISTERS * 4 // max(kind.total_bytes, word_bytes), _MOST_LOADS * vector)
    most = min(max(config.block_bytes // threads // word_bytes, kind.widest), most)
    fewest = min(most, _GENERAL_ELEMENTS)
    for rows in _GENERAL_ROWS if kind.source.transposed else (1, threads * fewest // _GENERAL_COLUMNS):
        yield _tiling(kind, rows, fewest, config.num_warps, hardware, general=True)
    scaled = [config.num_warps * scale for scale in (1, 2, 4) if scale == 1 or config.num_warps * scale <= _MOST_WARPS]
    for num_warps in () if is_general(config, kind.small_call) else scaled:
        for each in dict.fromkeys((fewest, min(most, 32), most)):
            powers = (each * num_warps * hardware.warp_size).bit_length() - 1
            for power in range(min(powers, next_power_of_two(kind.row_count).bit_length())):
                yield _tiling(kind, 1 << power, each, num_warps, hardware, general=False)


def _splits(kind: ScanKind, row_tiles: int, trips: int, slots: int, length: int) -> int:
    affordable = math.isqrt(int(_SQUARED_SPLITS_PER_TOTAL * length * kind.source.word_bytes / kind.total_bytes))
    return max(min(slots // row_tiles, trips, affordable), 1)


def _run_bytes(kind: ScanKind, pattern: Pattern, tiling: Tiling) -> int:
    rows, columns = min(tiling.trip.rows, kind.row_count), min(tiling.columns, kind.length)
    if pattern.transposed:
        return (rows * columns if rows == kind.row_count == kind.run else min(rows, kind.run)) * pattern.word_bytes
    return (rows * columns if columns == kind.length else columns) * pattern.word_bytes


def _thread_cost(kind: ScanKind, tiling: Tiling, hardware: Hardware) -> tuple[int, int]:
    """A thread's instructions in one trip, and its registers."""
    trip, source, total_registers = tiling.trip, kind.source, kind.total_bytes // 4
    threads = tiling.num_warps * hardware.warp_size
    each = trip.rows * tiling.columns // threads
    load, store = (
        _access(kind, side, trip.rows, tiling.columns, tiling.general).vector for side in (source, kind.result)
    )
    accesses, lanes = each // load + each // store, each // trip.held
    # The threads that share a row, and the warps that they are in.
    beside = max(trip.rows // max(load, store), 1) if trip.loads_parts else 1
    in_warp = min(max(hardware.warp_size // beside, 1), trip.lanes)
    warps = min(trip.lanes // in_warp, tiling.num_warps)
    exchange = _SHUFFLE_INSTRUCTIONS * (in_warp.bit_length() - 1) + _WARP_INSTRUCTIONS * warps * (warps > 1)
    instructions = accesses * _ACCESS_INSTRUCTIONS + (4 * each + lanes * exchange) * total_registers
    loaded = each // load * max(load * source.word_bytes // 4, 1) * trip.loops
    kept = (each + lanes * (3 + trip.loops)) * total_registers
    return instructions, _PROGRAM_REGISTERS + loaded + kept + accesses


def _costed(kind: ScanKind, tiling: Tiling, hardware: Hardware, split: bool) -> tuple[float, Tiling]:
    """Its microseconds by the speed model, and the tiling with its registers and slots."""
    limits, multiprocessors = model.limits_of(hardware.target), hardware.multiprocessors
    instructions, registers = _thread_cost(kind, tiling, hardware)
    resident = max(model.resident_programs(limits, tiling.num_warps, registers), 1)
    row_tiles, trips = ceil_div(kind.row_count, tiling.trip.rows), ceil_div(kind.length, tiling.columns)
    splits = _splits(kind, row_tiles, trips, resident * multiprocessors * split, kind.length)
    programs, trips = row_tiles * splits, ceil_div(trips, splits)
    read, written = (kind.row_count * kind.length * pattern.word_bytes for pattern in (kind.source, kind.result))
    moved = read * (1 + split) + written

    # A program also takes time to start and to finish. Uncapped, so that a margin over the budget counts for a little.
    in_flight = model.bytes_in_flight(read / (programs * (trips + 0.25)), programs, resident, multiprocessors)
    share = 1 - (1 - model.CEILING) ** (in_flight * moved / (2 * read + read * split) / limits.bytes_in_flight)
    share *= model.share_by_run(min(_run_bytes(kind, pattern, tiling) for pattern in (kind.source, kind.result)))
    executed = programs * tiling.num_warps * hardware.warp_size * (_PROGRAM_INSTRUCTIONS + trips * instructions)
    busy = executed * VECTOR_BYTES / (read + written) * max(multiprocessors / programs, 1) / limits.instructions
    share /= (1 + busy**3) ** (1 / 3)
    if trips > 1 and programs > resident * multiprocessors:
        share *= model.slot_use(programs, resident, multiprocessors)
    microseconds = model.multiprocessor_microseconds(limits, moved, multiprocessors) / share
    most = model.most_registers(limits, tiling.num_warps, resident)
    if registers > most:
        return math.inf, tiling._replace(registers=most)
    launch = model.EXTRA_LAUNCH_MICROSECONDS * (1 + kind.small_call) * split
    return microseconds + launch, tiling._replace(registers=most, slots=resident * multiprocessors * split)


@once_a_kind
def _choose(kind: ScanKind, config: Config, hardware: Hardware) -> Tiling:
    """The loop makes any tiling right for any number of rows."""
    costs = []
    for tiling in _tilings(kind, config, hardware):
        for split in (False, True) if kind.length >= _FEWEST_SHARED_TRIPS * tiling.columns else (False,):
            microseconds, costed = _costed(kind, tiling, hardware, split)
            costs.append((microseconds + _FITTED_MICROSECONDS * (not tiling.general), costed))
    return min(costs, key=lambda cost: cost[0])[1]


@once_a_kind
def _code(
    kind: ScanKind, tiling: Tiling, totals: Pattern | None, writes: bool, bits: int, warp_size: int
) -> tuple[Binary, list[Access]]:
    """Also the access of each tensor that is present. Unless the launch `writes` the result, it writes the totals."""
    rows, columns = tiling.trip.rows, tiling.columns
    load, store = (_access(kind, side, rows, columns, tiling.general) for side in (kind.source, kind.result))
    sides: list[tuple[Pattern, Access] | None] = [(kind.source, load), None, (kind.result, store) if writes else None]
    if totals:
        earlier = Edge.of(max(tiling.num_warps * warp_size * _TOTALS_LOADS // rows, 1)) if writes else SINGLE
        sides[1] = totals, totals.access(Edge.of(rows), earlier, widest=1)._replace(row_per_warp=False)
    signature = (
        *[side[0].pointer(side[1]) if side else ABSENT for side in sides],
        grid_signature(Edge.of(rows)),
        *[side[0].walk(side[1]) if side else ABSENT for side in sides],
        constant(kind.op),
        constant(tiling.trip),
    )
    # Wide indices take more registers than were counted.
    binary = Binary(
        "scan", tiling.num_warps, bits, (rows, columns), signature, tiling.registers if bits == 32 else None
    )
    return binary, [side[1] for side in sides if side]


def _operand(layout: Layout, kept: Sequence[int], axes: Sequence[int], reverse: bool) -> Operand:
    track = make_track(layout.shape, layout.strides)
    rows, columns, origin = merged([track[axis] for axis in kept]), merged([track[axis] for axis in axes]), 0
    if reverse and count(columns) > 1:
        origin = sum((size - 1) * stride for size, stride, _ in columns)
        columns = tuple([Axis(size, -stride) for size, stride, _ in columns])
    order = by_stride(track)
    across = bool(order) and order[0] in kept
    slow, fast = (columns, rows) if across else (rows, columns)
    return make_operand(origin, slow, fast, layout.itemsize, layout.alignment, across)


class ScanPlan(Plan):
    """Takes the layouts of x and the result. A sequence runs through `axes` in row-major order."""

    kind: ScanKind

    def __init__(
        self, layouts: Sequence[Layout], axes: Sequence[int], exclusive: bool, reverse: bool, term: str
    ) -> None:
        x, out = layouts
        # Rows follow the result's memory if they run along it, and otherwise x's.
        leader = out if by_stride(make_track(out.shape, out.strides))[:1] != [*axes[-1:]] else x
        kept = sorted(set(range(len(x.shape))) - set(axes), key=lambda axis: (-leader.strides[axis], axis))
        self.source, self.result = source, result = [_operand(each, kept, axes, reverse) for each in layouts]
        self.row_count = row_count = math.prod([x.shape[axis] for axis in kept])
        self.length = length = math.prod([x.shape[axis] for axis in axes])
        self.read_bytes = distinct_count(source.slow + source.fast) * x.itemsize
        self.size_bytes = self.read_bytes + row_count * length * out.itemsize
        across = result if result.pattern.transposed else source
        self.kind = ScanKind(
            source.pattern,
            result.pattern,
            Summing(x.dtype, term, _TOTALS.get(term, "int32"), out.dtype, exclusive),
            coarse(row_count),
            coarse(length),
            coarse(across.fast[-1].size) if across.pattern.transposed else 1,
            self.size_bytes < SMALL_CALL_BYTES,
        )
        self.config_sets_bits = not self.kind.is_exact

    def _totals(self, splits: int) -> Operand:
        """A scratch buffer, in which a program's totals lie together if it has one row, and its rows if it has more."""
        rows, word_bytes = self.row_count, self.kind.total_bytes
        if self.source.pattern.transposed:
            return make_operand(0, (Axis(splits, rows),), (Axis(rows, 1),), word_bytes, word_bytes, True)
        return make_operand(0, (Axis(rows, splits),), (Axis(splits, 1),), word_bytes, word_bytes, False)

    def _launch(self, tiling: Tiling, trips: int, totals: Operand | None, writes: bool, hardware: Hardware) -> Launch:
        present = {0: self.source, 2: totals, 1: self.result if writes else None}
        operands = {position: operand for position, operand in present.items() if operand}
        bits = index_bits(max([operand.largest_index for operand in operands.values()]))
        binary, accesses = _code(self.kind, tiling, totals and totals.pattern, writes, bits, hardware.warp_size)
        programs, *integers = cover(self.row_count, tiling.trip.rows, self.length, trips * tiling.columns, bits)
        for operand, access in zip(operands.values(), accesses, strict=True):
            integers += operand.integers(access, bits)
        totals_bytes = count(totals.slow + totals.fast) * self.kind.total_bytes if totals else 0
        read, written = (totals_bytes, self.size_bytes - self.read_bytes) if writes else (0, totals_bytes)
        bulk = ((self.source, accesses[0]), (self.result, accesses[-1]))[: 1 + writes]
        return Launch(binary, programs, tuple(operands), tuple(integers), self.read_bytes + read, written, bulk, trips)

    def build(self, config: Config, hardware: Hardware) -> Schedule:
        tiling = _choose(self.kind, config, hardware)
        trips, row_tiles = ceil_div(self.length, tiling.columns), ceil_div(self.row_count, tiling.trip.rows)
        each = ceil_div(trips, _splits(self.kind, row_tiles, trips, tiling.slots, self.length))
        if each == trips:
            return Schedule((self._launch(tiling, trips, None, True, hardware),))
        splits = ceil_div(trips, each)
        launches = tuple(self._launch(tiling, each, self._totals(splits), writes, hardware) for writes in (False, True))
        return Schedule(launches, (self.row_count * splits * self.kind.total_bytes,))
