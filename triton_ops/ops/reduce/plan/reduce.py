"""Plans for `reduce`: one launch, and more to combine the parts of split or widened segments."""

from collections.abc import Sequence
from typing import NamedTuple

from triton_ops.ops.reduce.arguments import Labelling, Operation
from triton_ops.ops.reduce.plan.cost import SegmentsKind, Tiling, Work
from triton_ops.ops.reduce.plan.segments import Segments, segment_strides, variant_of
from triton_ops.ops.reduce.plan.tiles import (
    GRID_SIGNATURE,
    Choice,
    bulk_access,
    choose,
    grid_integers,
    loop_binary,
    over_a_trip,
)
from triton_ops.tiling.arguments import ABSENT, INTEGER, Access, Const, Pointer
from triton_ops.tiling.grids import SINGLE, Edge, Tile
from triton_ops.tiling.launch import Binary, Config, Hardware, Launch, Plan, Schedule, once_a_kind
from triton_ops.tiling.layout import Layout, Track, ceil_div, index_bits, make_track
from triton_ops.tiling.operands import Operand, Pattern, axes_integers, axes_signature
from triton_ops.tiling.tracks import distinct_count, extent

COUNT_BYTES = 8
SOFT_KINDS = ("logsumexp", "exponentials")
# What the launches before the last compute, where that is not the call's own operation.
_UNFINISHED = {"mean": "sum", "logsumexp": "exponentials"}
HALF_DTYPES = ("float16", "bfloat16")
_INFINITY_BITS = {"float16": 0x7C00, "bfloat16": 0x7F80, "float32": 0x7F800000, "float64": 0x7FF0 << 48}
# The launch that combines splits, for few and for many.
_FEW_SPLITS = 128
_COMBINING_TILINGS = tuple(
    Tiling(Tile(Edge.of(rows), Edge.of(columns)), 1, 1, 4, registers=168) for rows, columns in ((32, 64), (2, 1024))
)
_COMBINING_CONFIG = Config(8192, 4, packed=False)
_UNLABELLED = (ABSENT, ABSENT, ABSENT)


class ReduceKind(NamedTuple):
    segments: SegmentsKind
    adds: bool
    counted: bool
    indexed: bool = False
    soft: str = ""  # logsumexp or loss, if it is one
    family: str = "reduce"

    @property
    def variant(self) -> str:
        name = "add" if self.adds else "indexed" if self.indexed else "counted" if self.counted else "max"
        return f"{self.soft or name}-{variant_of(self.segments)}"


class Side(NamedTuple):
    """A launch's input or output."""

    operand: Operand
    dtype: str
    # Among the call's tensors: of the values, of any counts of ties or sums of exponentials, and of any maxima.
    positions: tuple[int, ...]

    def element_bytes(self, count_bytes: int) -> int:
        return self.operand.pattern.word_bytes + count_bytes * (len(self.positions) - 1)


class Labels(NamedTuple):
    """Those of a loss, with their axes in the order of the segments."""

    position: int
    track: Track
    dtype: str
    word_bytes: int
    ignore_index: int
    logits: Side

    @property
    def largest_index(self) -> int:
        return max(extent(0, self.track).end, self.logits.operand.largest_index, abs(self.ignore_index))

    def signature(self, picks: bool) -> tuple[Pointer, Pointer | Const, Labelling]:
        """Of the labels, the logits if the launch `picks` one for each label, and the `Labelling`."""
        logits = self.logits.operand.pattern
        rank = (logits.fast_rank if logits.transposed else logits.slow_rank) * picks
        labelling = Labelling(
            *(axes_signature(len(self.track), 0, False), Const(self.dtype), INTEGER),
            *(Const(self.logits.dtype), axes_signature(rank, 0, False), INTEGER if picks else Const(0)),
        )
        logits_pointer = Pointer(logits.word_bytes, logits.word_bytes) if picks else ABSENT
        return Pointer(self.word_bytes, self.word_bytes), logits_pointer, labelling

    def integers(self, picks: bool, bits: int) -> list[int]:
        integers, x = [*axes_integers(self.track, False, False, bits), self.ignore_index], self.logits.operand
        if picks:
            rows, classes = (x.fast, x.slow) if x.pattern.transposed else (x.slow, x.fast)
            integers += [*axes_integers(rows, False, False, bits), classes[0].stride]
        return integers


class _Code(NamedTuple):
    binary: Binary
    load: Access
    store: Access
    padding: tuple[int, ...]  # its integer, if it is not compiled in
    trip: Access


def _identity_word(kind: str, dtype: str, word_bytes: int) -> int:
    sign_bit = 1 << (8 * word_bytes - 1)
    kind = "amax" if kind in SOFT_KINDS else kind
    if kind not in ("amax", "amin"):
        return 0
    if dtype in _INFINITY_BITS:
        return _INFINITY_BITS[dtype] - sign_bit * (kind == "amax")
    if dtype in ("uint8", "bool"):
        return 0 if kind == "amax" else -1
    return -sign_bit if kind == "amax" else sign_bit - 1


def _accumulator(dtype: str) -> tuple[str, int]:
    if dtype not in _INFINITY_BITS:
        return "int64", 8
    return ("float64", 8) if dtype == "float64" else ("float32", 4)


def _count_bytes(operation: str, term: str) -> int:
    return _accumulator(term)[1] if operation in SOFT_KINDS else COUNT_BYTES


def exponential_cost(term: str) -> tuple[int, int]:
    """The instructions of one, and the registers that it takes meanwhile. In float64 it is a polynomial."""
    return (40, 40) if term == "float64" else (3, 8)


@once_a_kind
def _chosen(
    kind: SegmentsKind, names: tuple[str, str, str], counted: bool, indexed: bool, config: Config, hardware: Hardware
) -> tuple[Work, Choice]:
    """`names` start an `Operation`."""
    (operation, dtype, term), word_bytes = names, kind.x.word_bytes
    adds, partial_bytes = operation in ("sum", "mean"), _accumulator(term)[1]
    registers = max(partial_bytes if adds else word_bytes, 4) // 4
    pairs = dtype in HALF_DTYPES
    if operation in SOFT_KINDS:
        (each, temporaries), registers = exponential_cost(term), partial_bytes // 4
        work = Work(each + 2 + pairs / 2, 40 + 2 * each, 3 * registers, 2, 2 * partial_bytes, pairs, narrows=True)
        work = work._replace(lane_instructions=each + 5, registers=temporaries)
        return work, choose(kind, work, config, hardware)
    word = 1 if pairs and not (adds or counted) else registers + (word_bytes < 4) + 3 * counted - indexed
    word += 4 * (dtype != term and term not in ("int64", "float32"))
    row = (6 if adds else 14) + 10 * counted
    partial_bytes += COUNT_BYTES * counted
    work = Work(word, row, registers + counted, 1, partial_bytes, pairs, narrows=True, lane_instructions=12 * indexed)
    return work, choose(kind, work, config, hardware)


@once_a_kind
def _code(
    names: tuple[str, str, str, str],
    source: Pattern,
    result: Pattern,
    tensors: tuple[int, int],
    tiling: Tiling,
    bits: int,
    has_leftover: bool,
    place_rank: int | None,
    labelled: tuple[object, object, object],
) -> _Code:
    """`names` start an `Operation`. `tensors` counts the source's, and the result's. `labelled` is from `Labels`."""
    op = Operation(*names, _identity_word(*names[:2], source.word_bytes), place_rank is not None)
    load = bulk_access(source, tiling)
    # Counts share the values' walk, and need not share their alignment.
    store = result.access(tiling.tile.rows, SINGLE, widest=1 if tensors[1] > 1 else load.vector)
    count_bytes = _count_bytes(op.kind, op.term)
    source_ties, result_ties, maxima = (
        Pointer(count_bytes, count_bytes) if present else ABSENT
        for present in (tensors[0] > 1, tensors[1] > 1, tensors[1] > 2)
    )
    labels, logits, labelling = labelled
    # See `load_tile`.
    padding = (op.identity,) if op.identity and source.word_bytes < 4 else ()
    signature = (
        *(source.pointer(load), source_ties, result.pointer(store), result_ties, maxima, labels, logits),
        *(GRID_SIGNATURE, source.walk(load), result.walk(store)),
        *(INTEGER, INTEGER if padding else Const(op.identity), axes_signature(place_rank or 0, 0, False) or ABSENT),
        labelling,
    )
    binary = loop_binary("reduce", source, tiling, bits, has_leftover, signature, op, asserts=logits != ABSENT)
    return _Code(binary, load, store, padding, over_a_trip(load, tiling))


class Pass(NamedTuple):
    """What is to be reduced, and where to."""

    operation: str
    term: str
    source: Side
    result: Side
    length: int  # of the call's segments
    scratch: int  # the first position among the call's tensors that is free
    # If indices are kept in place of counts: the row-major place of each column, or () if they are in that order.
    places: Track | None = None
    labels: Labels | None = None

    def launch(self, tiling: Tiling, trips: int, rows: int, columns: int, run: int, leftover: int | None) -> Launch:
        operation, term, source, result, length, _, places, labels = self
        x, out, span = source.operand, result.operand, trips * tiling.trip_columns
        extra, positions = () if leftover is None else (leftover,), source.positions + result.positions
        largest = max(x.largest_index + (leftover or 0), out.largest_index, length)
        bits, picks = index_bits(max(largest, labels.largest_index) if labels else largest), operation == "logsumexp"
        binary, load, store, padding, trip = _code(
            *((operation, source.dtype, term, result.dtype), x.pattern, out.pattern),
            *((len(source.positions), len(result.positions)), tiling, bits, bool(extra)),
            None if places is None else len(places),
            labels.signature(picks) if labels else _UNLABELLED,
        )
        if places:
            padding += tuple(axes_integers(places, False, False, bits))
        count_bytes = _count_bytes(operation, term)
        read = (distinct_count(x.slow + x.fast) + (leftover or 0)) * source.element_bytes(count_bytes)
        if labels:
            padding += tuple(labels.integers(picks, bits))
            positions += (labels.position, *labels.logits.positions * picks)
            read += rows * labels.word_bytes
        programs, *grid = grid_integers(rows, tiling.row_step(run), columns, span, bits)
        integers = (*grid, *x.integers(load, bits), *out.integers(store, bits), length, *padding, *extra)
        written = rows * ceil_div(columns, span) * result.element_bytes(count_bytes)
        return Launch(binary, programs, positions, integers, read, written, ((x, trip),), trips)

    def schedule(self, segments: Segments, config: Config, hardware: Hardware, may_widen: bool = True) -> Schedule:
        operation, term, source, result, _, scratch, places, labels = self
        counted = len(result.positions) > 1 or operation in SOFT_KINDS
        names = (operation, source.dtype, term)
        work, choice = _chosen(segments.kind, names, counted, places is not None, config, hardware)
        if choice.is_poor and may_widen and places is None and labels is None:
            segments, choice = segments.widened_if_quicker(choice, work, config, hardware)
            source = source._replace(operand=segments.x)
        splits, trips = segments.shared_out(choice, work.partial_bytes or 0)
        sizes = (segments.row_count, segments.length, segments.run, segments.leftover)
        if splits == 1 and not segments.deferred:
            return Schedule((self.launch(choice.tiling, trips, *sizes),))

        dtype, word_bytes = _accumulator(term)
        partials = Side(segments.per_split(splits, word_bytes), dtype, (scratch, scratch + 1)[: 1 + counted])
        first = self._replace(operation=_UNFINISHED.get(operation, operation), source=source, result=partials)
        later = self._replace(term=dtype, source=partials, scratch=scratch + 1 + counted, places=places and ())
        rest = later.combining(segments, splits, hardware)
        values = segments.row_count * splits
        scratch_bytes = (values * word_bytes, values * _count_bytes(operation, term))[: 1 + counted]
        return Schedule(
            (first.launch(choice.tiling, trips, *sizes), *rest.launches), scratch_bytes + rest.scratch_bytes
        )

    def combining(self, segments: Segments, splits: int, hardware: Hardware) -> Schedule:
        """For a source that holds the partial results of `segments`."""
        if segments.deferred:
            remaining = segments.of_partials(splits, self.source.operand.pattern.word_bytes)
            later = self._replace(source=self.source._replace(operand=remaining.x))
            return later.schedule(remaining, _COMBINING_CONFIG, hardware, may_widen=False)
        tiling = _COMBINING_TILINGS[splits > _FEW_SPLITS]
        trips = ceil_div(splits, tiling.trip_columns)
        return Schedule((self.launch(tiling, trips, segments.row_count, splits, 1, None),))


class Reduction(Plan):
    """Takes the layouts of x, the result and, if ties are to be counted, the counts, which are laid out like it."""

    kind: ReduceKind

    def __init__(self, layouts: Sequence[Layout], operation: str, axes: Sequence[int]) -> None:
        x, out, *counts = layouts
        self.segments = segments = Segments(make_track(x.shape, x.strides), axes, x.itemsize, x.alignment)
        operand = segments.per_segment(segment_strides(len(x.shape), axes, out), out.itemsize, out.alignment)
        source, result = Side(segments.x, x.dtype, (0,)), Side(operand, out.dtype, (1, 2) if counts else (1,))
        self.whole = Pass(operation, out.dtype, source, result, segments.length, len(layouts))
        self.size_bytes = segments.size_bytes
        self.kind = ReduceKind(segments.kind, operation in ("sum", "mean"), bool(counts))
        self.config_sets_bits = self.kind.adds  # sums of integers too, which share the buckets of floats

    def build(self, config: Config, hardware: Hardware) -> Schedule:
        return self.whole.schedule(self.segments, config, hardware)
