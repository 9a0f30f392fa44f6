"""The kinds of copy, and the tile and accesses of each."""

import math
from collections.abc import Callable
from typing import NamedTuple

from triton_ops.ops.copy.plan.folding import GATHERED_WORDS, Fold
from triton_ops.tiling.arguments import Access, Conversion
from triton_ops.tiling.grids import (
    MOST_ACCESSES,
    MOST_WORDS,
    SINGLE,
    UNALIGNED_RUN_BYTES,
    Edge,
    Tile,
    covering_block,
    is_general,
    size_class,
    thread_count,
    tile_words,
)
from triton_ops.tiling.launch import Config, Hardware, once_a_kind
from triton_ops.tiling.layout import SECTOR_BYTES, VECTOR_BYTES, next_power_of_two
from triton_ops.tiling.operands import LONGEST_RECORD, Pattern


class CopyKind(NamedTuple):
    fold: Fold
    source: Pattern
    target: Pattern
    row_count: int  # coarse, and of the largest piece
    column_count: int
    index_bits: int
    many_axes: bool  # more than four
    is_list: bool
    many_pieces: bool  # more than four
    small_call: bool
    ragged_rows: bool  # blocks of UNALIGNED_RUN_BYTES would leave many more lanes idle than blocks of half that
    conversion: Conversion | None = None

    @property
    def family(self) -> str:
        if self.fold in (Fold.TRANSPOSE, Fold.PATCH, Fold.RECORDS):
            narrow = min(self.row_count, self.column_count) <= LONGEST_RECORD
            return "records" if narrow and not self.small_call else "transpose"
        return "list" if self.many_pieces else "copy"

    @property
    def variant(self) -> str:
        widths = f"w{self.source.word_bytes}-l{self.source.vector}-s{self.target.vector}"
        if self.conversion:
            widths += f"-to{self.target.word_bytes}"
        return f"{self.fold.value}-{widths}-e{size_class(min(self.row_count, self.column_count))}"


class CopyDesign(NamedTuple):
    """What is compiled in, apart from the length of the list."""

    tile: Tile
    load: Access
    store: Access
    num_warps: int
    regroups: bool  # `regroup` should be offered the call first
    realigns: bool  # `realigned_copy` should be offered the call next


class _Room(NamedTuple):
    """What a tile may take."""

    words: int
    threads: int
    general: bool


def _vector(kind: CopyKind, pattern: Pattern) -> int:
    # The narrower side takes narrower accesses, so that a thread stores what it has loaded.
    if kind.conversion and kind.fold not in (Fold.TRANSPOSE, Fold.SPREAD):
        return min(kind.source.vector, kind.target.vector)
    # Gathering single bytes into vectors, through shared memory, costs more than the vectors save.
    if kind.fold is Fold.ROWS and pattern.word_bytes == 1:
        return 1
    # A transpose moves each word through shared memory on its own, so pairs would save too little.
    return 1 if kind.fold is Fold.TRANSPOSE and pattern.vector == 2 == pattern.word_bytes else pattern.vector


def _room(kind: CopyKind, config: Config, hardware: Hardware) -> _Room:
    word_bytes = kind.source.word_bytes
    loaded = VECTOR_BYTES // word_bytes if kind.fold is Fold.SPREAD else _vector(kind, kind.source)
    # The compiler works out all of a thread's addresses at once, and each axis and index bit takes registers.
    costly = kind.index_bits == 64 or kind.many_axes
    accesses = MOST_ACCESSES // (2 if kind.fold is Fold.ROWS else 4) if costly else MOST_ACCESSES
    per_thread = min(accesses * min(loaded, _vector(kind, kind.target)), MOST_WORDS)
    words = tile_words(config, hardware, word_bytes, per_thread)
    return _Room(words, thread_count(config, hardware), is_general(config, kind.small_call))


def _with_columns(kind: CopyKind, room: _Room, columns: int) -> Tile:
    """About that many, but no edge is much longer than the copy's."""
    columns = max(columns, room.words // covering_block(kind.row_count, room.general))
    columns = min(columns, covering_block(kind.column_count, room.general))
    return Tile(Edge.of(room.words // columns), Edge.of(columns))


def _flat(kind: CopyKind, room: _Room) -> Tile:
    # Each piece takes a program, so a long list of tiny ones is mostly idle lanes.
    tiny = kind.many_pieces and kind.column_count <= room.threads
    return Tile(SINGLE, Edge.of(room.threads if tiny else room.words))


def _rows(kind: CopyKind, room: _Room) -> Tile:
    """Long enough to waste few sectors. For bytes that is many lanes, so half will do if fewer are then idle."""
    block = UNALIGNED_RUN_BYTES // kind.source.word_bytes // (2 if kind.ragged_rows else 1)
    columns = min(block, room.words, covering_block(kind.column_count, room.general))
    return Tile(Edge.of(room.words // columns), Edge.of(columns))


def _gather(kind: CopyKind, room: _Room) -> Tile:
    rows = Edge.of(kind.row_count)
    return Tile(rows, Edge.of(max(room.words // rows.block, room.threads * GATHERED_WORDS)))


def _repeat(kind: CopyKind, room: _Room) -> Tile:
    # Only stores grow with the repeats, and they hold no registers.
    repeats = 4 if kind.row_count <= 4 else MOST_ACCESSES
    columns = max(room.words // repeats, room.threads * kind.target.vector)
    if kind.column_count * 4 <= columns:
        columns = min(columns, covering_block(kind.column_count, room.general))
    return Tile(Edge.of(max(repeats, room.words // columns)), Edge.of(columns))


def _spread(kind: CopyKind, room: _Room) -> Tile:
    run = UNALIGNED_RUN_BYTES // kind.source.word_bytes
    return _with_columns(kind, room, room.words if kind.row_count < 4 else min(run, room.words))


def _square(kind: CopyKind, room: _Room) -> Tile:
    return _with_columns(kind, room, next_power_of_two(math.isqrt(room.words)))


def _transpose(kind: CopyKind, room: _Room) -> Tile:
    """A side whose runs start inside a sector gets the long edge, so that programs share few sectors."""
    source_aligned, target_aligned = (side.run_alignment == SECTOR_BYTES for side in (kind.source, kind.target))
    if source_aligned == target_aligned:
        return _square(kind, room)
    word_bytes = kind.source.word_bytes
    long_edge = min(UNALIGNED_RUN_BYTES // word_bytes, room.words * word_bytes // SECTOR_BYTES)
    return _with_columns(kind, room, long_edge if source_aligned else room.words // long_edge)


_TILES: dict[Fold, Callable[[CopyKind, _Room], Tile]] = {
    Fold.FLAT: _flat,
    Fold.ROWS: _rows,
    Fold.GATHER: _gather,
    Fold.REPEAT: _repeat,
    Fold.SPREAD: _spread,
    Fold.TRANSPOSE: _transpose,
    Fold.PATCH: _square,
    Fold.RECORDS: _square,
}


def _packed_tile(kind: CopyKind, config: Config, hardware: Hardware) -> Tile | None:
    """For a side whose fast edge is one record. Each thread regroups whole vectors of them."""
    for pattern, length, transposed in ((kind.target, kind.column_count, False), (kind.source, kind.row_count, True)):
        if pattern.record == length and pattern.transposed == transposed:
            record, words = Edge.of(length), tile_words(config, hardware, pattern.word_bytes, MOST_WORDS)
            one_vector_each = thread_count(config, hardware) * VECTOR_BYTES // pattern.word_bytes
            other = Edge.of(max(words // record.block, one_vector_each))
            return Tile(record, other) if transposed else Tile(other, record)
    return None


def _moves_singly(kind: CopyKind, load: Access, store: Access) -> bool:
    """Whether narrow words would each take an instruction of their own where that is costly."""
    if kind.source.word_bytes >= 4 or kind.index_bits > 32:
        return False
    if kind.fold is Fold.ROWS and kind.is_list and kind.source.word_bytes == 2:
        # They keep the memory busy as they are, and a list that grows has no binary to spare.
        return False
    if kind.fold is not Fold.TRANSPOSE or load.packed or store.packed:
        return min(load.vector if kind.fold is not Fold.SPREAD else store.vector, store.vector) == 1
    # Shared memory transposes 2-byte words in one instruction, but not bytes.
    both_unaligned = store.vector == 1 and kind.source.run_alignment < SECTOR_BYTES
    return kind.source.word_bytes == 1 or load.vector == 1 or both_unaligned


@once_a_kind
def design_copy(kind: CopyKind, config: Config, hardware: Hardware) -> CopyDesign:
    packed = _packed_tile(kind, config, hardware) if config.packed else None
    tile = packed or _TILES[kind.fold](kind, _room(kind, config, hardware))
    loaded_rows = SINGLE if kind.fold is Fold.REPEAT else tile.rows
    loaded_columns = SINGLE if kind.fold is Fold.SPREAD else tile.columns
    load = kind.source.access(loaded_rows, loaded_columns, config.packed, _vector(kind, kind.source))
    store = kind.target.access(*tile, config.packed, _vector(kind, kind.target))
    # A program for each piece would share its sectors with programs that run much later.
    shares_sectors = kind.is_list and min(kind.source.run_alignment, kind.target.run_alignment) < SECTOR_BYTES
    offers = config.packed and shares_sectors, config.packed and _moves_singly(kind, load, store)
    if kind.fold is Fold.GATHER and not kind.source.direction:
        store = kind.target.access(*tile, widest=GATHERED_WORDS)._replace(row_per_warp=False)
        load = load._replace(row_per_warp=False, gathered=store.vector)
    return CopyDesign(tile, load, store, config.num_warps, *offers)
