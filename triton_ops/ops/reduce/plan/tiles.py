"""The tile of a kernel that loops along segments: the cheapest of a few shapes, chosen once for a kind of layout."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from triton_ops.ops.reduce.arguments import Loop
from triton_ops.ops.reduce.plan.cost import (
    Costing,
    SegmentsKind,
    Tiling,
    Work,
    bounds,
    ceiling_microseconds,
    launch_microseconds,
)
from triton_ops.tiling.arguments import ABSENT, INTEGER, Access, Grid, constant
from triton_ops.tiling.grids import Edge, Tile, is_general, thread_count
from triton_ops.tiling.launch import Binary, Config, Hardware, once_a_kind
from triton_ops.tiling.layout import VECTOR_BYTES, ceil_div, division_constants
from triton_ops.tiling.operands import Pattern

GRID_SIGNATURE = Grid(*[INTEGER] * len(Grid._fields))
# A coarse size is at most a power of two or three times one, so one of these covers it in a single trip.
_DEPTHS = (16, 12, 8, 6, 4, 3, 2, 1)
# Of one thread: the registers that a trip's loads fill, its lanes of a tile, and its loads of one.
_MOST_LOADED_REGISTERS, _MOST_LANES, _MOST_TILE_LOADS = 64, 32, 16
_MOST_LOADS = 32
_MOST_REGISTERS = 128
# Each shape is a binary, so it must save this much over the general ones, and this much if it is not a usual one.
_USUAL_MICROSECONDS, _UNUSUAL_MICROSECONDS = 0.6, 1.6
_USUAL_FAST_THREADS = (8, 32)
# Below this ceiling, no unusual shape is even looked at.
_BRIEF_MICROSECONDS = 9.0
# Rows that are shorter than this are not worth peeling.
_FEWEST_PEELED_VECTORS = 4
# Taking the inner axes for kept ones could beat a plan that is this much slower than the ceiling.
_POOR = 1.15


class Choice(NamedTuple):
    tiling: Tiling
    slots: int  # programs share segments until they fill these. 0 if they do not share
    microseconds: float
    words: int  # that the time is for
    is_poor: bool


def _tile(x: Pattern, fast: int, slow: int) -> Tile:
    return Tile(Edge.of(fast), Edge.of(slow)) if x.transposed else Tile(Edge.of(slow), Edge.of(fast))


def _loaded_registers(config: Config, threads: int) -> int:
    return min(max(config.block_bytes // threads, VECTOR_BYTES) // 4, _MOST_LOADED_REGISTERS)


def _most_loads(vector_bytes: int, config: Config, threads: int) -> int:
    return min(_loaded_registers(config, threads) // max(vector_bytes // 4, 1), _MOST_LOADS)


def _general_tilings(x: Pattern, config: Config, threads: int) -> Iterator[Tiling]:
    """A narrow and a wide one, which between them serve every small call."""
    vector = x.vector if x.vector * x.word_bytes == VECTOR_BYTES else 1
    loads = min(_most_loads(vector * x.word_bytes, config, threads), _MOST_LANES // vector, _MOST_TILE_LOADS)
    loads = min(loads, _MOST_TILE_LOADS * 4 // x.word_bytes)
    for accesses in (4, 32) if x.transposed else (16, threads * loads // 2):
        yield Tiling(_tile(x, accesses * vector, threads * loads // accesses), 1, vector, config.num_warps)


def _depths(most: int, length: int, columns: int) -> list[int]:
    """The two deepest that are allowed and of use."""
    needed = ceil_div(bounds(length)[1], columns)
    most = min(most, min([depth for depth in _DEPTHS if depth >= needed], default=most))
    return [depth for depth in _DEPTHS if depth <= most][:2]


def _record_tilings(kind: SegmentsKind, config: Config, threads: int) -> Iterator[Tiling]:
    x, record = kind.x, Edge.of(kind.x.record)
    vector, most = VECTOR_BYTES // x.word_bytes, _most_loads(VECTOR_BYTES, config, threads)
    # The fewest records that fill a thread's vectors.
    group = vector // record.step if vector % record.step == 0 else vector
    for repeats in (1, 2, 4, 8):
        loads, tile = repeats * group * record.step // vector, _tile(x, record.step, threads * group * repeats)
        if (repeats == 1 or loads <= most) and repeats * group * record.block <= 2 * _MOST_LANES:
            for depth in _depths(max(most // loads, 1), kind.length, tile.columns.step):
                yield Tiling(tile, depth, record.block, config.num_warps, packed=True)


def _vectors(kind: SegmentsKind, work: Work) -> Iterator[tuple[int, bool]]:
    """The words in an access, the widest first, and whether rows must be peeled for it."""
    x, whole = kind.x, VECTOR_BYTES // kind.x.word_bytes
    in_rows = not x.transposed and x.fast_rank == 1 and x.direction == 1
    if x.vector < whole and in_rows and kind.aligned and not work.unlike and kind.run >= _FEWEST_PEELED_VECTORS * whole:
        yield whole, True
    yield x.vector, False


def _usual_tilings(kind: SegmentsKind, work: Work, config: Config, threads: int) -> Iterator[Tiling]:
    """One load a tile, and as many tiles as the config allows."""
    vector, peeled = next(_vectors(kind, work))
    most = _most_loads(vector * kind.x.word_bytes, config, threads)
    for accesses in () if work.crossed else _USUAL_FAST_THREADS:
        tile = _tile(kind.x, accesses * vector, threads // accesses)
        yield Tiling(tile, min(most, _DEPTHS[0]), vector, config.num_warps, peeled=peeled)
    if work.most_tiles and kind.x.transposed and not work.crossed:
        # The most that a program can remember of long columns.
        narrow = next(_general_tilings(kind.x, config, threads))
        yield narrow._replace(depth=max(most * threads * vector // math.prod(edge.block for edge in narrow.tile), 1))


def _fitted_tilings(kind: SegmentsKind, work: Work, config: Config, threads: int) -> Iterator[Tiling]:
    x = kind.x
    fast_words = bounds(kind.row_count if x.transposed else kind.length)[1]
    for vector, peeled in _vectors(kind, work):
        most = _most_loads(vector * x.word_bytes, config, threads)
        for loads in (1, 2, 4, 8, 16):
            if loads > 1 and (loads > most or loads * vector > _MOST_LANES):
                break
            # Peeled rows have a straggler for each of a tile's vectors, so they take few loads only side by side.
            for power in range(peeled, (threads * loads).bit_length()):
                tile = _tile(x, vector << power, threads * loads >> power)
                for depth in _depths(1 if work.crossed else most // loads, kind.length, tile.columns.step):
                    yield Tiling(tile, depth, vector, config.num_warps, peeled=peeled)
                if vector << power >= fast_words:
                    break


def _candidates(kind: SegmentsKind, work: Work, config: Config, threads: int, brief: bool) -> dict[Tiling, float]:
    """Each with the microseconds that it must save."""
    surcharges = dict.fromkeys(_general_tilings(kind.x, config, threads), 0.0)
    if not is_general(config, kind.small_call):
        if config.packed and kind.x.record:
            surcharges.update(dict.fromkeys(_record_tilings(kind, config, threads), 0.0))
        for tiling in _usual_tilings(kind, work, config, threads):
            surcharges.setdefault(tiling, _USUAL_MICROSECONDS)
        for tiling in () if brief else _fitted_tilings(kind, work, config, threads):
            surcharges.setdefault(tiling, _UNUSUAL_MICROSECONDS)
    return surcharges


@once_a_kind
def choose(kind: SegmentsKind, work: Work, config: Config, hardware: Hardware) -> Choice:
    """The loop makes any tiling right for any size. If none is within `work.most_tiles`, the time is infinite."""
    x, threads = kind.x, thread_count(config, hardware)
    ceiling = ceiling_microseconds(kind.row_count * kind.length * x.word_bytes * (1 + work.writes), hardware)
    # Another layout's vectors need not end where x's runs do.
    whole_runs = x.transposed and x.fast_rank > 1 and not work.unlike
    best: tuple[float, Costing, bool] | None = None
    for tiling, surcharge in _candidates(kind, work, config, threads, ceiling < _BRIEF_MICROSECONDS).items():
        if work.most_tiles and ceil_div(bounds(kind.length)[1], tiling.trip_columns) * tiling.depth > work.most_tiles:
            surcharge = math.inf
        if best and ceiling + surcharge >= best[0]:
            continue
        costing = Costing(kind, work, tiling._replace(whole_runs=whole_runs), hardware)
        if surcharge and best and costing.registers > _MOST_REGISTERS:
            continue
        can_split = work.partial_bytes is not None and 2 * kind.row_count <= costing.slots * tiling.tile.rows.step
        for split in (False, True) if can_split else (False,):
            launch = launch_microseconds(kind) if split and work.partial_bytes else 0.0
            microseconds = costing.microseconds(split) + surcharge + launch
            if best is None or microseconds < best[0]:
                best = microseconds, costing, split
    assert best is not None
    microseconds, costing, split = best
    tiling = costing.tiling._replace(paired=work.pairs and costing.vector > 1 and hardware.has_pairs)
    is_poor = microseconds > _POOR * ceiling + launch_microseconds(kind) and not is_general(config, kind.small_call)
    return Choice(tiling, costing.slots * split, microseconds, kind.row_count * kind.length, is_poor)


def bulk_access(pattern: Pattern, tiling: Tiling) -> Access:
    """In the order that the tiling was costed for: threads take a tile's accesses in turn."""
    access = pattern.access(*tiling.tile, tiling.packed, tiling.held)._replace(row_per_warp=False)
    return access._replace(vector=tiling.held) if tiling.peeled else access


def over_a_trip(access: Access, tiling: Tiling) -> Access:
    """As if a trip's tiles were one."""
    if access.transposed:
        return access._replace(slow=access.slow * tiling.depth)
    return access._replace(fast=access.fast * tiling.depth)


def grid_integers(row_count: int, row_step: int, length: int, span: int, bits: int) -> tuple[int, ...]:
    """The number of programs, and then the integers of `GRID_SIGNATURE`."""
    splits = (length + span - 1) // span
    programs = (row_count + row_step - 1) // row_step * splits
    return programs, row_count, row_step, length, span, splits, *division_constants(splits, bits)


def loop_binary(
    kernel: str,
    x: Pattern,
    tiling: Tiling,
    bits: int,
    has_leftover: bool,
    signature: tuple[object, ...],
    rule: object,
    asserts: bool = False,
) -> Binary:
    """`signature` is that of the arguments before `leftover`, and `rule` is the constant after it."""
    rows, columns = tiling.tile
    held, stragglers = 1 if x.transposed else tiling.held, 1 if has_leftover else tiling.peeled_tiles
    loop = Loop(rows.block, columns.block, columns.step, tiling.depth, held, tiling.peeled, stragglers, tiling.paired)
    signature += (INTEGER if has_leftover else ABSENT, constant(rule), constant(loop))
    # Wide indices take more registers than were counted.
    registers = tiling.registers if bits == 32 else None
    tile = (rows.block, columns.block * tiling.depth)
    return Binary(kernel, tiling.num_warps, bits, tile, signature, registers, asserts)
