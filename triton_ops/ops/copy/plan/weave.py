"""Plans for `weave`: lists whose pieces are narrow and lie side by side, as in a last-axis stack.

The pieces are cut into planes, each one word wide, that fill neighbouring columns of the whole.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from triton_ops.ops.copy.plan.boxes import Box, Transfer
from triton_ops.ops.copy.plan.realign.lists import regrouping_launch
from triton_ops.ops.copy.plan.strided import StridedCopy
from triton_ops.tiling.arguments import INTEGER, NO_CONVERSION, Access, Const, Conversion, constant
from triton_ops.tiling.grids import (
    MOST_ACCESSES,
    MOST_WORDS,
    SINGLE,
    Edge,
    Tile,
    cover,
    grid_signature,
    is_general,
    thread_count,
    tile_words,
)
from triton_ops.tiling.launch import (
    PARAMETER_LIMIT_BYTES,
    SMALL_CALL_BYTES,
    Binary,
    Config,
    Hardware,
    Launch,
    Plan,
    Schedule,
    once_a_kind,
)
from triton_ops.tiling.layout import SECTOR_BYTES, VECTOR_BYTES, Axis, index_bits, next_power_of_two
from triton_ops.tiling.operands import LONGEST_RECORD, Pattern, axes_integers, make_operand, run_words
from triton_ops.tiling.tracks import POINT, count, distinct_count, merged, track_of_piece
from triton_ops.tiling.varying import Varying, per_piece, varying

MOST_PLANES = 64


class WeaveKind(NamedTuple):
    planes: Pattern
    whole: Pattern
    plane_count: int
    alike: bool  # all planes have the same strides
    gather: bool
    index_bits: int
    conversion: Conversion | None
    family: str = "records"

    @property
    def variant(self) -> str:
        name = "weave" if self.gather else "unweave"
        return f"{name}-w{self.planes.word_bytes}-v{self.planes.vector}-n{self.plane_count}"


class _Design(NamedTuple):
    binary: Binary
    tile: Tile
    plane_access: Access
    whole_access: Access


@once_a_kind
def _design(kind: WeaveKind, config: Config, hardware: Hardware) -> _Design:
    planes, whole, word_bytes = kind.planes, kind.whole, kind.whole.word_bytes
    # Long lists are padded, so that few binaries serve them all.
    columns = Edge.of(kind.plane_count if kind.plane_count <= LONGEST_RECORD else next_power_of_two(kind.plane_count))
    packs = config.packed and whole.record == columns.step
    most = MOST_WORDS if packs else min(MOST_ACCESSES * min(whole.vector, planes.vector), MOST_WORDS)
    # A thread holds a vector of every plane, so vectors narrow as planes multiply.
    widest = VECTOR_BYTES // word_bytes if packs else min(max(most // columns.block, 1), planes.vector)
    words = tile_words(config, hardware, word_bytes, most)
    rows = Edge.of(max(words // columns.block, thread_count(config, hardware) * widest))
    plane_access, whole_access = planes.access(rows, SINGLE, widest=widest), whole.access(rows, columns, config.packed)
    signature = (
        whole.pointer(whole_access),
        (planes.pointer(plane_access),) * columns.step,
        grid_signature(rows),
        whole.walk(whole_access),
        (INTEGER,) * columns.step,
        (INTEGER,) * columns.step,
        (planes.walk(plane_access).fast,) * (1 if kind.alike else columns.step),
        constant(plane_access),
        Const(kind.gather),
        constant(kind.conversion or NO_CONVERSION),
    )
    binary = Binary("weave", config.num_warps, kind.index_bits, (rows.block, columns.block), signature)
    return _Design(binary, Tile(rows, columns), plane_access, whole_access)


class _Pieces(NamedTuple):
    """Stands for the planes in a launch's bulk. One program has all of a piece's, so its runs span them."""

    transfer: Transfer

    def run_bytes(self, access: Access) -> int:
        source, target, (_, pieces, gather), word_bytes, _ = self.transfer
        track, words = (source if gather else target).track, []
        for piece, position in enumerate(pieces):
            if position is not None:
                own = track_of_piece(track, piece)
                words.append(run_words(((own, access.fast * own[-1].size),)))
        return min(words) * word_bytes


class Weave(Plan):
    kind: WeaveKind

    def __init__(self, transfer: Transfer, planes: Box, whole: Box, positions: Sequence[int | None]) -> None:
        """`positions` says which of the call's tensors each plane is in."""
        self.transfer, self.positions, word_bytes = transfer, positions, transfer.word_bytes
        self.length = count(whole.track)
        self.size_bytes = (word_bytes + transfer.target_bytes) * self.length * len(positions)
        track, lanes = merged(planes.track), (Axis(len(positions), 1),)
        self.planes = make_operand(planes.origin, POINT, track, word_bytes, planes.alignment, True, True)
        self.whole = make_operand(
            whole.origin, merged(whole.track), lanes, transfer.target_bytes, whole.alignment, False
        )
        alike = Varying not in [type(axis.stride) for axis in track]
        bits = index_bits(max(self.planes.largest_index, self.whole.largest_index))
        patterns = self.planes.pattern, self.whole.pattern
        self.kind = WeaveKind(*patterns, len(positions), alike, transfer.ends.gather, bits, transfer.conversion)

    def _launch(self, config: Config, hardware: Hardware) -> Launch:
        binary, (rows, columns), plane_access, whole_access = _design(self.kind, config, hardware)
        planes, positions, bits, width = self.planes, self.positions, self.kind.index_bits, self.kind.plane_count
        padding = columns.step - width
        programs, *integers = cover(self.length, rows.step, width, columns.step, bits)
        origins = per_piece(planes.first_address(plane_access), width)
        integers += self.whole.integers(whole_access, bits)
        integers += (*origins, *[origins[0]] * padding)
        integers += [0 if position is None else self.length for position in positions] + [0] * padding
        axes = axes_integers(planes.fast, planes.pattern.direction, False, bits)
        if self.kind.alike:
            integers += axes
        else:
            each = list(zip(*[per_piece(value, width) for value in axes], strict=True))
            integers += [value for plane in each + each[:1] * padding for value in plane]

        real = next(position for position in positions if position is not None)
        pointers = [real if position is None else position for position in positions]
        words = zip(per_piece(distinct_count(planes.fast), width), positions, strict=True)
        plane_bytes = self.transfer.word_bytes * sum([size for size, position in words if position is not None])
        whole_bytes = self.transfer.target_bytes * self.length * width
        read, written = (plane_bytes, whole_bytes) if self.kind.gather else (whole_bytes, plane_bytes)
        addresses = (self.transfer.ends.whole, *pointers, *pointers[:1] * padding)
        pieces = planes if width == len(self.transfer.ends.pieces) else _Pieces(self.transfer)
        bulk = (pieces, plane_access), (self.whole, whole_access)
        return Launch(binary, programs, addresses, tuple(integers), read, written, bulk)

    def build(self, config: Config, hardware: Hardware) -> Schedule:
        # A plane of a wider piece is read or written a word at a time.
        word_by_word = config.packed and self.kind.planes.word_bytes < 4 and not self.kind.planes.direction
        if word_by_word and (regrouping := regrouping_launch(self.transfer, config, hardware)):
            return Schedule((regrouping,))
        # Where pieces are several planes wide, each total width is a binary.
        few_widths = self.kind.plane_count <= max(len(self.transfer.ends.pieces), 3)
        if few_widths or not is_general(config, self.size_bytes < SMALL_CALL_BYTES):
            launch = self._launch(config, hardware)
            if launch.parameter_bytes <= PARAMETER_LIMIT_BYTES:
                return Schedule((launch,))
        return StridedCopy(self.transfer).build(config, hardware)


def weave_if_narrow(transfer: Transfer) -> Weave | None:
    source, target, (_, pieces, gather), word_bytes, _ = transfer
    each, whole = (source, target) if gather else (target, source)
    wide = whole.track[-1].stride == 1 or whole.track[-1].size == 1
    lanes = each.track[-1] if wide else POINT[0]
    widths = per_piece(lanes.size, len(pieces))
    if min(widths) * word_bytes >= SECTOR_BYTES or sum(widths) > MOST_PLANES or pieces.count(None) == len(pieces):
        return None
    if wide:
        each, whole = (Box(origin, track[:-1], alignment) for origin, track, alignment in (each, whole))
    origins = per_piece(whole.origin, len(pieces))
    side_by_side = tuple(origins) == tuple(accumulate(widths[:-1], initial=origins[0]))
    if not side_by_side or Varying in [type(axis.size) for axis in whole.track] or count(whole.track) == 1:
        return None
    if lanes.size != 1:
        owners = [piece for piece, width in enumerate(widths) for _ in range(width)]
        strides = per_piece(lanes.stride, len(pieces))
        within = [lane * stride for width, stride in zip(widths, strides, strict=True) for lane in range(width)]
        each, pieces = each.of_pieces(owners), [pieces[owner] for owner in owners]
        each = each._replace(origin=each.origin + varying(within))
    return Weave(transfer, each, Box(origins[0], whole.track, whole.alignment), pieces)
