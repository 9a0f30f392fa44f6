"""A tile's edges, the limits on its size, and the grid of programs that covers an index space with it."""

from typing import NamedTuple

from triton_ops.tiling.arguments import INTEGER, Const, Grid
from triton_ops.tiling.launch import Config, Hardware
from triton_ops.tiling.layout import SECTOR_BYTES, VECTOR_BYTES, division_constants, next_power_of_two

# A run that starts inside a sector wastes one more. At this length that is 6%.
UNALIGNED_RUN_BYTES = 16 * SECTOR_BYTES
# Beyond this many loads or stores per thread, their addresses and values spill.
MOST_ACCESSES = 32
# Of a copy's tile, in one thread's registers.
MOST_WORDS = 64


class Edge(NamedTuple):
    """A tile has `block` lanes along an edge, and `step` of them are in use."""

    block: int
    step: int

    @classmethod
    def of(cls, step: int) -> "Edge":
        return cls(next_power_of_two(step), step)


SINGLE = Edge.of(1)


class Tile(NamedTuple):
    rows: Edge
    columns: Edge


def coarse(size: int) -> int:
    """What a kind knows of a size: one of four values in each doubling, or below 16 the size itself.

    It compares with any power of two, and any three times one, as the size does.
    """
    dropped = size.bit_length() - 2
    if dropped < 3:
        return size
    kept = size >> dropped << dropped
    return kept if kept == size else kept + (1 << dropped - 1)


def grid_signature(rows: Edge) -> Grid:
    return Grid(INTEGER, Const(rows.step), INTEGER, INTEGER, INTEGER, INTEGER, INTEGER)


def cover(row_count: int, row_step: int, column_count: int, column_span: int, bits: int) -> tuple[int, ...]:
    """The number of programs, and then the integers of `grid_signature`."""
    splits = (column_count + column_span - 1) // column_span
    if row_count <= row_step:
        # Every quotient is 0. Saying so the same way for each piece of a list saves parameters.
        return splits, row_count, column_count, column_span, splits, 0, bits - 1
    programs = (row_count + row_step - 1) // row_step * splits
    return programs, row_count, column_count, column_span, splits, *division_constants(splits, bits)


def thread_count(config: Config, hardware: Hardware) -> int:
    return config.num_warps * hardware.warp_size


def tile_words(config: Config, hardware: Hardware, word_bytes: int, most_per_thread: int) -> int:
    """The words in one tile: what the config asks for, within what a thread's registers hold."""
    threads = thread_count(config, hardware)
    return min(max(config.block_bytes, threads * VECTOR_BYTES) // word_bytes, threads * most_per_thread)


def is_general(config: Config, small_call: bool) -> bool:
    """Whether to accept idle lanes for the sake of fewer binaries."""
    return small_call and not config.packed


def covering_block(length: int, general: bool) -> int:
    """A block that holds `length` lanes: a power of two or, if `general`, of eight."""
    return 8 ** max(size_class(length - 1), 1) if general else next_power_of_two(length)


def size_class(value: int) -> int:
    """Coarse enough that neighbouring sizes share a tuning result: one class per factor of 8."""
    return (value.bit_length() + 2) // 3
