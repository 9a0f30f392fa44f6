"""What a loop along segments would cost with a given tile, before anything is compiled.

The counts of instructions and registers are rough readings of sm_90 code. They only have to rank tiles.
"""

from typing import NamedTuple

from triton_ops.tiling import model
from triton_ops.tiling.grids import Tile
from triton_ops.tiling.launch import Hardware, capability
from triton_ops.tiling.layout import SECTOR_BYTES, VECTOR_BYTES, ceil_div
from triton_ops.tiling.operands import Pattern

_LINE_BYTES = 128
# The cache lines that a multiprocessor can look up while the memory moves 16 bytes for it: one a clock.
_LINES_BUDGET = 1.2
_PROGRAM_INSTRUCTIONS, _TRIP_INSTRUCTIONS, _DIVIDE_INSTRUCTIONS, _EXCHANGE_INSTRUCTIONS = 50, 8, 7, 12
_PEEL_INSTRUCTIONS, _STRAGGLER_INSTRUCTIONS = 12, 11
_PROGRAM_REGISTERS, _FEWEST_REGISTERS = 24, 64
# The same kernel takes up to this many more from sm_100 on.
_BLACKWELL_REGISTERS = 12
# Partial results are written and read again: a split this many times their size keeps that within 5%.
_SPLIT_TO_PARTIAL_RATIO = 44
# The launch that reads them is too small to run at full speed.
_PARTIAL_WEIGHT = 5


class SegmentsKind(NamedTuple):
    """Sizes are coarse."""

    x: Pattern
    row_count: int
    length: int
    run: int  # the size of x's innermost axis
    dense: bool  # one such run follows another in memory
    aligned: bool  # x starts on a vector
    small_call: bool


class Work(NamedTuple):
    """What a kernel does with its tiles."""

    word_instructions: float  # for each element
    row_instructions: int  # for each of a thread's segments
    lane_registers: int  # kept from trip to trip, for each lane of the tile
    row_registers: int
    partial_bytes: int | None  # that a program writes for a segment which it shares. None if it cannot share
    pairs: bool = False  # its words are half-precision floats
    combines: bool = True  # lanes are reduced to one value for each segment
    narrows: bool = False  # a thread's neighbouring columns share their registers
    writes: bool = False  # as much as it reads
    unlike: bool = False  # to another layout
    crossed: bool = False  # which runs in another direction
    most_tiles: int | None = None  # along a segment
    lane_instructions: int = 0  # in each trip, for each lane that is kept
    registers: int = 0  # that its arithmetic takes, whatever the tile


class Tiling(NamedTuple):
    """The compile-time shape of a loop."""

    tile: Tile
    depth: int  # tiles in a trip
    held: int  # neighbouring words of the fast edge in one thread
    num_warps: int
    packed: bool = False
    peeled: bool = False  # the loop takes only the whole vectors of rows that are not aligned
    whole_runs: bool = False  # the rows span several runs, and a program stops at the end of one, to fill its sectors
    paired: bool = False
    registers: int = 0  # the most for a thread

    @property
    def peeled_tiles(self) -> int:
        """Of single words, a lane for each vector, that hold both ends of a row."""
        return ceil_div(2 * (self.held - 1) * self.held, self.tile.columns.block) if self.peeled else 0

    @property
    def trip_columns(self) -> int:
        return self.tile.columns.step * self.depth

    def row_step(self, run: int) -> int:
        step = self.tile.rows.step
        return step // run * run if self.whole_runs and run < step else step


def bounds(size: int) -> tuple[int, int]:
    """The least and the most that a coarse size stands for."""
    quarter = 1 << max(size.bit_length() - 3, 0)
    return (size - quarter + 1, size + quarter) if size >= 16 and size & quarter else (size, size)


def split_count(row_tiles: int, trips: int, slots: int, segment_bytes: int, partial_bytes: int) -> int:
    """Among how many programs to share each segment, so that they make one wave of `slots` at most."""
    affordable = segment_bytes // (_SPLIT_TO_PARTIAL_RATIO * partial_bytes) if partial_bytes else trips
    return max(min(slots // row_tiles, trips, affordable), 1)


def ceiling_microseconds(moved_bytes: float, hardware: Hardware) -> float:
    return model.multiprocessor_microseconds(model.limits_of(hardware.target), moved_bytes, hardware.multiprocessors)


def launch_microseconds(kind: SegmentsKind) -> float:
    """Of one more launch. A small call waits for the host, where that and its scratch buffer take longer."""
    return model.EXTRA_LAUNCH_MICROSECONDS * (2 if kind.small_call else 1)


class Costing:
    """One tiling, applied to one kind of layout."""

    def __init__(self, kind: SegmentsKind, work: Work, tiling: Tiling, hardware: Hardware) -> None:
        self.kind, self.work, self.hardware, self.limits = kind, work, hardware, model.limits_of(hardware.target)
        x, (rows, columns), warp = kind.x, tiling.tile, hardware.warp_size
        self.threads = threads = tiling.num_warps * warp
        self.fast, self.slow = (rows, columns) if x.transposed else (columns, rows)
        self.vector = VECTOR_BYTES // x.word_bytes if tiling.packed else tiling.held
        self.fast_threads = min(self.fast.block // tiling.held, threads)
        # The rest are of one thread.
        self.lanes = rows.block * columns.block // threads
        self.loads = rows.step * columns.step // (threads * self.vector)
        self.rows = rows.block // (self.fast_threads if x.transposed else threads // self.fast_threads)
        self.accumulators = self.lanes // (tiling.held if work.narrows and not x.transposed else 1)

        loaded = self.loads * (tiling.depth * max(self.vector * x.word_bytes // 4, 1) + 2 * tiling.peeled_tiles)
        kept = self.accumulators * work.lane_registers + self.rows * work.row_registers
        addresses = 2 * self.loads * (1 + work.writes)
        if x.transposed and work.writes and not work.combines:
            # Tiles that are a stride apart each have an address of their own, from the load until the store.
            addresses += 2 * tiling.depth
        self.registers = _PROGRAM_REGISTERS + work.registers + loaded + kept + addresses
        if capability(hardware.target) >= 100:
            self.registers += _BLACKWELL_REGISTERS
        resident = model.resident_programs(self.limits, tiling.num_warps, max(self.registers, _FEWEST_REGISTERS))
        self.resident = max(resident, 1)
        self.tiling = tiling._replace(registers=model.most_registers(self.limits, tiling.num_warps, self.resident))
        self.slots = self.resident * hardware.multiprocessors

    def _instructions(self, trips: float) -> float:
        """Of one thread."""
        x, work, warp = self.kind.x, self.work, self.hardware.warp_size
        row_rank, column_rank = (x.fast_rank, x.slow_rank) if x.transposed else (x.slow_rank, x.fast_rank)
        access = (3 + 2 * x.transposed) * (1 + work.writes) + self.vector * x.word_bytes / 4
        tile = self.loads * access + self.lanes * work.word_instructions + (column_rank - 1) * _DIVIDE_INSTRUCTIONS
        row = work.row_instructions
        if work.combines:
            sharing = self.threads // self.fast_threads if x.transposed else self.fast_threads
            in_warp = max(warp // self.fast_threads, 1) if x.transposed else min(sharing, warp)
            row += 2 * (in_warp.bit_length() - 1) + _EXCHANGE_INSTRUCTIONS * (sharing > in_warp)
        if self.tiling.peeled:
            row += _PEEL_INSTRUCTIONS + self.tiling.peeled_tiles * _STRAGGLER_INSTRUCTIONS * (1 + work.writes)
            tile += self.loads * _DIVIDE_INSTRUCTIONS / self.tiling.depth
        once = self.rows * row + 2 * self.accumulators + self.loads * row_rank * _DIVIDE_INSTRUCTIONS
        return (
            _PROGRAM_INSTRUCTIONS
            + once
            + trips * (_TRIP_INSTRUCTIONS + self.accumulators * work.lane_instructions + self.tiling.depth * tile)
        )

    def _lines(self) -> float:
        """The cache lines that a warp's loads touch, per 16 bytes."""
        kind, x, warp = self.kind, self.kind.x, self.hardware.warp_size
        along = min(self.fast_threads, warp)
        piece = min(along * self.tiling.held, kind.run) * x.word_bytes
        pieces = warp // along * max(min(along * self.tiling.held, self.fast.step) / kind.run, 1)
        straddle = 1 - x.run_alignment / SECTOR_BYTES
        lines = pieces * (ceil_div(piece, _LINE_BYTES) + straddle * min(piece / _LINE_BYTES, 1))
        if kind.dense and (x.slow_rank if x.transposed else x.fast_rank) + x.fast_rank == 2:
            lines = min(lines, pieces * kind.run * x.word_bytes / _LINE_BYTES + 1)
        return lines * VECTOR_BYTES / (pieces * piece) if not self.tiling.packed else _LINES_BUDGET / 2

    def _share_by_runs(self) -> float:
        kind, x, depth = self.kind, self.kind.x, self.tiling.depth
        fast, slow = (
            (self.fast.step, self.slow.step * depth) if x.transposed else (self.fast.step * depth, self.slow.step)
        )
        words = min(fast, kind.run)
        if fast >= bounds(kind.run)[1] and kind.dense:
            words *= min(slow, kind.length if x.transposed else kind.row_count)
        # Without neighbours, a longer stretch of the edge still has the better chance to fill its sectors.
        run = words * x.word_bytes if x.direction else ceil_div(fast * x.word_bytes, VECTOR_BYTES)
        share = model.share_by_run(run)
        if x.transposed or words >= kind.run:
            share *= run / (run + SECTOR_BYTES - x.run_alignment)
        return share * model.share_by_run(self.slow.step * x.word_bytes) if self.work.crossed else share

    def _slot_use(self, row_step: int) -> float:
        """At worst, over the sizes of the kind, and with as few registers as the compiler may get by with."""
        least, most = (ceil_div(count, row_step) for count in bounds(self.kind.row_count))
        if most <= self.slots:
            return 1.0
        resident = model.resident_programs(self.limits, self.tiling.num_warps, self.registers - _PROGRAM_REGISTERS // 2)
        waves = max(model.waves(least, max(resident, self.resident), self.hardware.multiprocessors), 1)
        return waves / (waves + 1)

    def microseconds(self, split: bool) -> float:
        """With `split`, programs share segments to fill one wave. The launch that combines them is not counted."""
        kind, work, x, tiling = self.kind, self.work, self.kind.x, self.tiling
        row_step = tiling.row_step(kind.run)
        row_tiles, trips = ceil_div(kind.row_count, row_step), ceil_div(kind.length, tiling.trip_columns)
        partial_bytes, size_bytes = work.partial_bytes or 0, kind.row_count * kind.length * x.word_bytes
        splits = split_count(row_tiles, trips, self.slots * split, kind.length * x.word_bytes, partial_bytes)
        trips = ceil_div(trips, splits)
        programs = row_tiles * splits
        moved = size_bytes * (1 + work.writes) + _PARTIAL_WEIGHT * kind.row_count * splits * partial_bytes * split

        # A program also takes time to start and to finish, with nothing in flight.
        trip_bytes = size_bytes / (programs * (trips + 0.5))
        in_flight = model.bytes_in_flight(trip_bytes, programs, self.resident, self.hardware.multiprocessors)
        # Uncapped, so that a margin over the budget counts for a little.
        share = 1 - (1 - model.CEILING) ** (in_flight / self.limits.bytes_in_flight)
        instructions = programs * self.threads * self._instructions(trips) * VECTOR_BYTES / moved
        # Each of the two slows the loop a little well before it is the limit.
        busy = instructions / min(self.limits.instructions, model.H200.instructions), self._lines() / _LINES_BUDGET
        share *= self._share_by_runs() / (1 + busy[0] ** 3 + busy[1] ** 3) ** (1 / 3)
        if splits == 1 and bounds(kind.length)[1] > tiling.trip_columns:
            share *= self._slot_use(row_step)
        return ceiling_microseconds(moved, self.hardware) / share
