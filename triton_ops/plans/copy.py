"""Plans for `kernels.copy.strided_copy`: which axes form a tile's edges, and how long those are."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from triton_ops.layout import SECTOR_BYTES, VECTOR_BYTES, by_stride, index_bits, next_power_of_two
from triton_ops.plans.moves import Box, Move, Transfer
from triton_ops.plans.records import (
    PARAMETER_LIMIT_BYTES,
    SMALL_CALL_BYTES,
    Config,
    Const,
    Hardware,
    Launch,
    Plan,
    Schedule,
    constant,
    flatten,
    map_leaves,
)
from triton_ops.plans.tiling import (
    LONGEST_RECORD,
    MOST_ACCESSES,
    MOST_WORDS,
    SINGLE,
    UNALIGNED_RUN_BYTES,
    Edge,
    Grid,
    Operand,
    count,
    covering_block,
    distinct_count,
    is_general,
    size_class,
    thread_count,
    tile_words,
)

# Lists are padded to one of these lengths, so that few binaries serve them all.
LIST_LENGTHS = (1, 2, 4, 16, 64)

_GOOD_RUN_BYTES = 256
# "rows" pads each row to about this many lanes, and pays if this share of them is in use.
_ROW_LANES, _LEAST_BUSY_SHARE = 256, 3 / 8


class Folding(NamedTuple):
    """The positions of the axes along each edge, outermost first.

    The kinds: "flat" is one run of vectors; "rows" spares long unaligned rows an index computation per word;
    "repeat" and "spread" load one row or one column and store it many times; "transpose" reads along the rows;
    "patch" covers two axes because the run that both sides share is shorter than a sector; "records" reorders
    short records, such as pixels, or their words.
    """

    kind: str
    rows: Sequence[int]
    columns: Sequence[int]


class Slots(NamedTuple):
    """A piece's integers, or where the kernel finds them."""

    grid: Any
    source: Any
    target: Any
    readable: Any


def _two_sided(kind: str, move: Move, word_bytes: int, row: int, columns: list[int]) -> Folding:
    """Lengthen each edge along its own side's memory, then give the remaining axes to a long one."""
    track = move.source.track
    rows = [row]
    following = ((columns, range(len(track) - 1, -1, -1)), (rows, by_stride(track)))
    shared = columns[-1:] if kind == "patch" else []
    for edge, order in following:
        for position in order:
            if position in edge or position in shared:
                continue
            if position in rows + columns or count([track[p] for p in edge]) * word_bytes >= _GOOD_RUN_BYTES:
                break
            edge.insert(0, position)
    row_count, column_count = (count([track[position] for position in edge]) for edge in (rows, columns))
    short_rows = row_count < column_count and row_count * word_bytes < UNALIGNED_RUN_BYTES
    (columns if short_rows else rows)[:0] = [
        position for position in range(len(track)) if position not in rows + columns
    ]
    return Folding(kind, rows, columns)


def _choose_folding(transfer: Transfer) -> Folding:
    sources = [move.source for move in transfer.moves if move.source.operand is not None]
    lead = max(transfer.moves, key=lambda move: (move.source.operand is not None, move.source.size))
    track = lead.source.track
    *outer, inner = range(len(track))
    repeated = [
        position
        for position in range(len(track))
        if track[position].size > 1 and all(box.track[position].stride == 0 for box in sources)
    ]
    if inner in repeated:
        return Folding("spread", outer, [inner])
    order = by_stride(track)
    run_bytes = track[inner].size * transfer.word_bytes
    if order and order[0] != inner and run_bytes > transfer.word_bytes:
        return _two_sided("transpose", lead, transfer.word_bytes, order[0], [inner])
    if run_bytes < SECTOR_BYTES and len(order) > 1 and inner - 1 in order and order[1] < inner - 1:
        return _two_sided("patch", lead, transfer.word_bytes, order[1], [inner - 1, inner])
    if repeated and run_bytes >= SECTOR_BYTES:
        return Folding("repeat", repeated, [position for position in range(len(track)) if position not in repeated])
    by_rows = Folding("rows", outer, [inner])
    sides = zip(zip(*transfer.moves, strict=True), (transfer.source_alignment, transfer.target_alignment), strict=True)
    operands = (_operand(boxes, by_rows, transfer.word_bytes, alignment, False) for boxes, alignment in sides)
    lengths = [move.target.track[inner].size for move in transfer.moves]
    long_rows = sum(lengths) >= _LEAST_BUSY_SHARE * sum(length + -length % _ROW_LANES for length in lengths)
    if outer and long_rows and (transfer.word_bytes < 4 or track[inner].shift):
        if any(operand.vector == 1 for operand in operands):
            return by_rows
    elif run_bytes < SECTOR_BYTES and all(operand.record for operand in operands):
        return by_rows._replace(kind="records")
    return Folding("flat", [], [*outer, inner])


def _operand(
    boxes: Sequence[Box], folding: Folding, word_bytes: int, alignment: int, transposed: bool, merge: bool = True
) -> Operand:
    rows, columns = ([tuple(box.track[p] for p in edge) for box in boxes] for edge in (folding.rows, folding.columns))
    return Operand.fold(rows, columns, word_bytes, alignment, transposed, [box.origin for box in boxes], merge)


class _Copy:
    """A `compact` copy saves parameters: both sides keep the same axes, and integers that agree are passed once."""

    def __init__(self, transfer: Transfer, compact: bool = False) -> None:
        self.transfer, self.compact = transfer, compact
        self.size_bytes = 2 * transfer.word_bytes * sum(move.target.size for move in transfer.moves)
        # Flat takes the fewest parameters, and a small call gains more from one launch than from a better walk.
        flat = Folding("flat", [], range(len(transfer.moves[0].source.track)))
        self.folding = folding = flat if compact and self.size_bytes < SMALL_CALL_BYTES else _choose_folding(transfer)
        sources, targets = zip(*transfer.moves, strict=True)
        # Zeros are never read, so they borrow a real piece's strides and leave its vectors alone.
        real = next((box for box in sources if box.operand is not None), targets[0])
        sources = tuple(real if box.operand is None else box for box in sources)
        along_rows = folding.kind in ("transpose", "spread")
        self.sources = sources
        self.source = _operand(
            sources, folding, transfer.word_bytes, transfer.source_alignment, along_rows, not compact
        )
        self.target = _operand(targets, folding, transfer.word_bytes, transfer.target_alignment, False, not compact)
        self.extents = [(count(walk.slow), count(walk.fast)) for walk in self.target.walks]
        self.row_count, self.column_count = (max(extent) for extent in zip(*self.extents, strict=True))
        self.bits = index_bits(max(self.source.largest_index, self.target.largest_index))

    def _row_block(self) -> int:
        """Long enough to waste few sectors. For bytes that is many lanes, so half will do if fewer are then idle."""
        block = UNALIGNED_RUN_BYTES // self.transfer.word_bytes
        idle = sum(-columns % block - -columns % (block // 2) for _, columns in self.extents)
        wasteful = 8 * idle > sum(columns for _, columns in self.extents)
        return block // 2 if wasteful and self.transfer.word_bytes == 1 else block

    def _vector(self, operand: Operand) -> int:
        # Gathering single bytes into vectors, through shared memory, costs more than the vectors save.
        if self.folding.kind == "rows" and operand.word_bytes == 1:
            return 1
        # A transpose moves each word through shared memory on its own, so pairs would save too little.
        return 1 if self.folding.kind == "transpose" and operand.vector == 2 == operand.word_bytes else operand.vector

    def _edges(self, config: Config, hardware: Hardware) -> tuple[Edge, Edge]:
        word_bytes, kind = self.transfer.word_bytes, self.folding.kind
        full = VECTOR_BYTES // word_bytes
        for operand, length in ((self.target, self.column_count), (self.source, self.row_count)):
            if config.packed and operand.record == length and operand.transposed == (operand is self.source):
                record = Edge.of(length)
                words = tile_words(config, hardware, word_bytes, MOST_WORDS)
                # Each thread regroups whole vectors of records.
                other = Edge.of(max(words // record.block, thread_count(config, hardware) * full))
                return (record, other) if operand.transposed else (other, record)

        narrowest = min(self._vector(self.target), full if kind == "spread" else self._vector(self.source))
        threads, general = thread_count(config, hardware), is_general(config, self.size_bytes)
        # The compiler works out all of a thread's addresses at once, and each axis and index bit takes registers.
        costly = self.bits == 64 or len(self.transfer.moves[0].source.track) > 4
        accesses = MOST_ACCESSES // (2 if kind == "rows" else 4) if costly else MOST_ACCESSES
        words = tile_words(config, hardware, word_bytes, min(accesses * narrowest, MOST_WORDS))
        if kind == "flat":
            # Each piece takes a program, so a long list of tiny ones is mostly idle lanes.
            tiny = len(self.extents) > 4 and self.column_count <= threads
            return SINGLE, Edge.of(threads if tiny else words)
        if kind == "repeat":
            # Only stores grow with the repeats, and they hold no registers.
            repeats = 4 if self.row_count <= 4 else MOST_ACCESSES
            columns = max(words // repeats, threads * self.target.vector)
            if self.column_count * 4 <= columns:
                columns = min(columns, covering_block(self.column_count, general))
            return Edge.of(max(repeats, words // columns)), Edge.of(columns)

        unaligned = min(UNALIGNED_RUN_BYTES // word_bytes, words * word_bytes // SECTOR_BYTES)
        columns = next_power_of_two(math.isqrt(words))
        source_aligned, target_aligned = (side.run_alignment == SECTOR_BYTES for side in (self.source, self.target))
        if kind == "rows":
            columns = min(self._row_block(), words)
        elif kind == "spread":
            columns = words if self.row_count < 4 else min(UNALIGNED_RUN_BYTES // word_bytes, words)
        elif kind == "transpose" and source_aligned != target_aligned:
            columns = unaligned if source_aligned else words // unaligned
        if kind != "rows":
            columns = max(columns, words // covering_block(self.row_count, general))
        columns = min(columns, covering_block(self.column_count, general))
        return Edge.of(words // columns), Edge.of(columns)

    def launch(self, config: Config, hardware: Hardware) -> Launch:
        moves, gather, word_bytes = self.transfer.moves, self.transfer.gather, self.transfer.word_bytes
        rows, columns = self._edges(config, hardware)
        load = self.source.access(
            SINGLE if self.folding.kind == "repeat" else rows,
            SINGLE if self.folding.kind == "spread" else columns,
            config.packed,
            self._vector(self.source),
        )
        store = self.target.access(rows, columns, config.packed, self._vector(self.target))
        grids = [Grid(row_count, rows.step, column_count, columns.step) for row_count, column_count in self.extents]
        first_programs = list(accumulate((grid.programs for grid in grids), initial=0))
        zeros = any(move.source.operand is None for move in moves)
        readable = [grid.row_count * (move.source.operand is not None) for grid, move in zip(grids, moves, strict=True)]
        records, shared, slots = _share_fields(
            self.compact,
            first_programs,
            list(
                map(
                    Slots,
                    (grid.arguments(self.bits) for grid in grids),
                    self.source.arguments(load, self.bits),
                    self.target.arguments(store, self.bits),
                    readable if zeros else [Const(0)] * len(moves),
                )
            ),
        )
        sources = [self.source.pointer(box.operand or 0, load) for box in self.sources]
        targets = [self.target.pointer(move.target.operand or 0, store) for move in moves]
        pieces, whole = (sources, targets[0]) if gather else (targets, sources[0])
        return Launch(
            "strided_copy",
            first_programs[-1],
            config.num_warps,
            self.bits,
            (whole, (*pieces, *[pieces[-1]] * (len(records) - len(pieces)))),
            (records, shared, constant(slots), constant(load), constant(store), Const(gather), Const(zeros)),
            (rows.block, columns.block),
            word_bytes * sum(distinct_count(move.source.track) for move in moves if move.source.operand is not None),
            word_bytes * sum(move.target.size for move in moves),
        )


def _share_fields(
    compact: bool, first_programs: list[int], pieces: list[Slots]
) -> tuple[tuple[Any, ...], tuple[Any, ...], Slots]:
    """Split the pieces' integers into per-piece records and one shared tuple, and say where each went."""
    fields = list(zip(*(flatten(piece) for piece in pieces), strict=True))
    own = [position for position, field in enumerate(fields) if len(set(field)) > 1]
    common = [position for position, field in enumerate(fields) if len(set(field)) == 1]
    # Only when it must, because a chance agreement would be another binary.
    twin = {position: fields.index(fields[position]) if compact else position for position in own}
    own = [position for position in own if twin[position] == position]
    slot_of = {position: slot for slot, position in enumerate(own + common, start=1)}
    slots = iter(slot_of[twin.get(position, position)] for position in range(len(fields)))
    length = next(length for length in LIST_LENGTHS if length >= len(pieces))
    # A padding record starts past the last program, so the search never ends on it.
    records = tuple(
        (first_programs[min(piece, len(pieces))], *(fields[position][min(piece, len(pieces) - 1)] for position in own))
        for piece in range(length)
    )
    return records, tuple(fields[position][0] for position in common), map_leaves(lambda _: next(slots), pieces[0])


def _schedule(copy: _Copy, config: Config, hardware: Hardware) -> Schedule:
    moves, most = copy.transfer.moves, LIST_LENGTHS[-1]
    if len(moves) <= most:
        for compact in (False, True):
            launch = (_Copy(copy.transfer, compact) if compact else copy).launch(config, hardware)
            if len(moves) == 1 or launch.parameter_bytes <= PARAMETER_LIMIT_BYTES:
                return Schedule((launch,))
        most = max(length for length in LIST_LENGTHS if length < len(moves))
    batches = (_Copy(copy.transfer._replace(moves=moves[at : at + most])) for at in range(0, len(moves), most))
    return Schedule(tuple(launch for batch in batches for launch in _schedule(batch, config, hardware).launches))


def plan_strided_copy(transfer: Transfer) -> Plan:
    copy = _Copy(transfer)
    kind, word_bytes = copy.folding.kind, transfer.word_bytes
    if kind in ("transpose", "patch", "records"):
        narrow = min(copy.row_count, copy.column_count) <= LONGEST_RECORD
        family = "records" if narrow and copy.size_bytes >= SMALL_CALL_BYTES else "transpose"
    else:
        family = "list" if len(transfer.moves) > 4 else "copy"
    widths = f"w{word_bytes}-l{copy.source.vector}-s{copy.target.vector}"
    shape = size_class(min(copy.row_count, copy.column_count))
    return Plan(family, f"{kind}-{widths}-e{shape}", copy.size_bytes, partial(_schedule, copy))
