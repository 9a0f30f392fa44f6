"""Plans for a `strided_copy` whose source has margins. It writes its whole target once, in the target's order."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from triton_ops.ops.copy.arguments import Margin, Padded
from triton_ops.ops.copy.plan.boxes import WIDEST_WORD, conversion_between
from triton_ops.ops.copy.plan.folding import Fold
from triton_ops.tiling.arguments import INTEGER, NO_CONVERSION, Access, Const, Conversion, Piece, Walk, constant
from triton_ops.tiling.grids import (
    SINGLE,
    UNALIGNED_RUN_BYTES,
    Edge,
    Tile,
    coarse,
    cover,
    covering_block,
    grid_signature,
    is_general,
    size_class,
    tile_words,
)
from triton_ops.tiling.launch import SMALL_CALL_BYTES, Binary, Config, Hardware, Launch, Plan, Schedule, once_a_kind
from triton_ops.tiling.layout import (
    VECTOR_BYTES,
    Axis,
    Layout,
    by_stride,
    division_constants,
    index_bits,
    next_power_of_two,
)
from triton_ops.tiling.operands import Pattern, make_operand
from triton_ops.tiling.pieces import Sharing, packed_signature
from triton_ops.tiling.tracks import POINT, merged

# Each of a thread's loads has an offset and a mask of its own.
_MOST_LOADS = 16


class PaddedAxis(NamedTuple):
    """The source's `length` elements lie `step` apart in the target, from `before` on."""

    size: int
    target_stride: int
    stride: int
    before: int
    length: int
    step: int = 1

    @property
    def has_margin(self) -> bool:
        return self.before != 0 or self.length != self.size

    def scaled(self, more: int, fewer: int) -> "PaddedAxis":
        """A contiguous axis, in units of another size."""
        size, _, _, before, length, _ = self
        return PaddedAxis(size * more // fewer, 1, 1, before * more // fewer, length * more // fewer)


def _merged(axes: Sequence[PaddedAxis], keeps_order: bool) -> list[PaddedAxis]:
    """In the target's order. A margin takes in the axes inside it, if its mode `keeps_order` within them."""
    result: list[PaddedAxis] = []
    for axis in sorted(axes, key=lambda axis: -axis.target_stride):
        size, target_stride, stride, *_ = axis
        outer = result[-1] if result else None
        if outer and not axis.has_margin and (not outer.has_margin or (keeps_order and outer.step == 1)):
            if (outer.target_stride, outer.stride) == (size * target_stride, size * stride):
                result[-1] = PaddedAxis(
                    outer.size * size, target_stride, stride, outer.before * size, outer.length * size
                )
                continue
        if size > 1 or axis.has_margin:
            result.append(axis)
    return result


def _is_run(axis: PaddedAxis, keeps_order: bool) -> bool:
    return axis.stride == axis.target_stride == axis.step == 1 and (keeps_order or not axis.has_margin)


def _in_words(axes: list[PaddedAxis], keeps_order: bool, more: int, fewer: int) -> list[PaddedAxis]:
    *outer, run = axes if _is_run(axes[-1], keeps_order) else [*axes, PaddedAxis(1, 1, 1, 0, 1)]
    scaled = [
        axis._replace(target_stride=axis.target_stride * more // fewer, stride=axis.stride * more // fewer)
        for axis in outer
    ]
    return [*scaled, run.scaled(more, fewer)]


def _common_run(axes: Sequence[PaddedAxis], origin: int, keeps_order: bool) -> int:
    """How many neighbouring elements move together, wherever they are."""
    *outer, run = axes
    if not _is_run(run, keeps_order):
        return 1
    strides = [stride for axis in outer for stride in (axis.stride, axis.target_stride)]
    return math.gcd(origin, run.size, run.before, run.length, *strides)


class PadKind(NamedTuple):
    fold: Fold
    source: Pattern
    target: Pattern
    # For the slow and the fast edge, innermost first: None for an axis without a margin, else whether it has a step.
    margins: tuple[tuple[bool | None, ...], ...]
    mode: str
    fill_integers: int
    conversion: Conversion | None
    row_count: int  # coarse
    column_count: int
    index_bits: int
    small_call: bool

    @property
    def family(self) -> str:
        return "transpose" if self.fold is Fold.TRANSPOSE else "copy"

    @property
    def variant(self) -> str:
        widths = f"w{self.source.word_bytes}-l{self.source.vector}-s{self.target.vector}"
        return f"{self.mode}-{self.fold.value}-{widths}-e{size_class(min(self.row_count, self.column_count))}"


def _tile(kind: PadKind, words: int, general: bool) -> Tile:
    if kind.fold is Fold.FLAT:
        return Tile(SINGLE, Edge.of(words))
    square = next_power_of_two(math.isqrt(words))
    columns = square if kind.fold is Fold.TRANSPOSE else min(UNALIGNED_RUN_BYTES // kind.target.word_bytes, words)
    columns = max(columns, words // covering_block(kind.row_count, general))
    columns = min(columns, covering_block(kind.column_count, general))
    return Tile(Edge.of(words // columns), Edge.of(columns))


def _margin_signature(has_step: bool | None) -> Any:
    step = INTEGER if has_step else Const(0)
    return () if has_step is None else Margin(INTEGER, INTEGER, Const(has_step), step, step, step)


@once_a_kind
def _design(kind: PadKind, config: Config, hardware: Hardware) -> tuple[Binary, Tile, Access, Access]:
    source, target = kind.source, kind.target
    # Threads that store what they have loaded need no shared memory.
    vector = min(source.vector, target.vector)
    loads = _MOST_LOADS // (2 if kind.index_bits == 64 or sum(map(len, kind.margins)) > 4 else 1)
    words = tile_words(config, hardware, source.word_bytes, min(loads * vector, 4 * _MOST_LOADS))
    tile = _tile(kind, words, is_general(config, kind.small_call))
    widest = target.vector if kind.fold is Fold.TRANSPOSE else vector
    load = source.access(*tile, widest=vector)
    store = target.access(*tile, widest=widest)
    slow, fast = (tuple(map(_margin_signature, edge)) for edge in kind.margins)
    padded = Padded(source.walk(load), slow, fast, Const(kind.mode), (INTEGER,) * kind.fill_integers)
    piece = Piece(grid_signature(tile.rows), Walk(Const(0), (), (), ()), target.walk(store), Const(0))
    signature = (
        *(target.pointer(store), (source.pointer(load),), *packed_signature(piece, Sharing(1, ()))),
        *(Const(True), Const(False), constant(kind.conversion or NO_CONVERSION), padded),
    )
    blocks = (tile.rows.block, tile.columns.block)
    return Binary("strided_copy", config.num_warps, kind.index_bits, blocks, signature), tile, load, store


def _folded(axes: Sequence[PaddedAxis], word_bytes: int, run: int) -> tuple[Fold, list[PaddedAxis], list[PaddedAxis]]:
    """The fold, its rows and its columns."""
    *outer, inner = axes
    order = by_stride(tuple([Axis(axis.length, axis.stride) for axis in axes]))
    if order and order[0] < len(outer) and abs(inner.stride) > 1:
        outer.append(outer.pop(order[0]))
        return Fold.TRANSPOSE, outer, [inner]
    lanes = min(next_power_of_two(inner.size), UNALIGNED_RUN_BYTES // word_bytes)
    # Words that move singly cannot each afford to find their row.
    if outer and run * word_bytes < VECTOR_BYTES and inner.size >= 32 and 2 * (-inner.size % lanes) < inner.size:
        return Fold.ROWS, outer, [inner]
    return Fold.FLAT, [], list(axes)


class PaddedCopy(Plan):
    """Some axis must have a margin. `fill` holds one element's bytes, if the mode is constant."""

    kind: PadKind

    def __init__(self, x: Layout, out: Layout, origin: int, axes: Sequence[PaddedAxis], mode: str, fill: bytes) -> None:
        if 0 in x.shape:  # it has no address, and the output's stands in
            x = x._replace(alignment=out.alignment)
        keeps_order, conversion = mode in ("constant", "circular"), conversion_between(x, out)
        axes, element = _merged(axes, keeps_order), x.itemsize
        if conversion:
            word = conversion.source_bytes
        else:
            run_bytes = element * _common_run(axes, origin, keeps_order)
            word = math.gcd(WIDEST_WORD if element >= WIDEST_WORD else 4, run_bytes, x.alignment, out.alignment)
        if word != element:
            axes, origin = _in_words(axes, keeps_order, element, word), origin * element // word
        target_word = conversion.target_bytes if conversion else word
        fold, rows, columns = _folded(axes, word, _common_run(axes, origin, keeps_order))

        self.edges = (columns, rows) if fold is Fold.TRANSPOSE else (rows, columns)
        slow, fast = (tuple([Axis(axis.size, axis.stride) for axis in edge]) or POINT for edge in self.edges)
        source = make_operand(origin, slow, fast, word, x.alignment, fold is Fold.TRANSPOSE, True)
        fastest = self.edges[1][-1]
        is_run = _is_run(fastest._replace(target_stride=1), keeps_order)
        run_bytes = word * math.gcd(fastest.size, fastest.before, fastest.length) if is_run else word
        pattern = source.pattern._replace(run_alignment=math.gcd(source.pattern.run_alignment, run_bytes))
        self.source = source._replace(pattern=pattern)
        slow, fast = (merged([Axis(axis.size, axis.target_stride) for axis in edge]) for edge in (rows, columns))
        self.target = make_operand(0, slow, fast, target_word, out.alignment, False, True)

        fill *= max(word // element, 1)
        part = min(word, 4)
        self.fill = [int.from_bytes(fill[at : at + part], "little", signed=True) for at in range(0, len(fill), part)]
        self.row_count, self.column_count = (math.prod([axis.size for axis in edge]) for edge in (rows, columns))
        self.bytes_read = word * math.prod([min(axis.length, axis.size if axis.stride else 1) for axis in axes])
        self.bytes_written = target_word * self.row_count * self.column_count
        self.size_bytes = self.bytes_read + self.bytes_written
        margins = [[axis.step > 1 if axis.has_margin else None for axis in edge[::-1]] or [None] for edge in self.edges]
        self.kind = PadKind(
            fold,
            pattern,
            self.target.pattern,
            tuple(map(tuple, margins)),
            mode,
            len(self.fill),
            conversion,
            coarse(self.row_count),
            coarse(self.column_count),
            index_bits(max(source.largest_index, self.target.largest_index)),
            self.size_bytes < SMALL_CALL_BYTES,
        )

    def build(self, config: Config, hardware: Hardware) -> Schedule:
        binary, (rows, columns), load, store = _design(self.kind, config, hardware)
        bits = binary.index_bits
        programs, *grid = cover(self.row_count, rows.step, self.column_count, columns.step, bits)
        # The list's one entry starts at program 0.
        integers = [0, *grid, *self.target.integers(store, bits), *self.source.integers(load, bits)]
        for edge in self.edges:
            for axis in reversed(edge):
                if axis.has_margin:
                    integers += (axis.before, axis.length)
                    if axis.step > 1:
                        integers += (axis.step, *division_constants(axis.step, bits))
        positions = (1, 0 if self.bytes_read else 1)
        bulk = ((self.source, load), (self.target, store))
        launch = Launch(binary, programs, positions, (*integers, *self.fill), self.bytes_read, self.bytes_written, bulk)
        return Schedule((launch,))
