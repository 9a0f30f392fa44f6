"""Plans for `strided_copy`."""

from collections.abc import Sequence

from triton_ops.ops.copy.arguments import NOT_PADDED
from triton_ops.ops.copy.plan.boxes import Transfer
from triton_ops.ops.copy.plan.folding import Fold, choose_folding, fold_flat
from triton_ops.ops.copy.plan.realign import realigned_launch
from triton_ops.ops.copy.plan.realign.lists import regrouping_launch
from triton_ops.ops.copy.plan.tiles import CopyDesign, CopyKind, design_copy
from triton_ops.tiling.arguments import INTEGER, NO_CONVERSION, Const, Conversion, Piece, constant
from triton_ops.tiling.grids import UNALIGNED_RUN_BYTES, coarse, cover, grid_signature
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
from triton_ops.tiling.layout import index_bits
from triton_ops.tiling.operands import Pattern
from triton_ops.tiling.pieces import LIST_LENGTHS, Sharing, pack, packed_signature
from triton_ops.tiling.tracks import count, distinct_count
from triton_ops.tiling.varying import largest, per_piece, piecewise, total, varying

# A source that is this many times smaller than its broadcast is no part of the bulk.
_BULK_RATIO = 32


@once_a_kind
def _binary(
    design: CopyDesign,
    source: Pattern,
    target: Pattern,
    bits: int,
    sharing: Sharing,
    gather: bool,
    zeros: bool,
    conversion: Conversion | None,
) -> Binary:
    (rows, columns), load, store, num_warps, *_ = design
    piece = Piece(grid_signature(rows), source.walk(load), target.walk(store), INTEGER if zeros else Const(0))
    pointers = source.pointer(load), target.pointer(store)
    each, whole = pointers if gather else pointers[::-1]
    signature = (whole, (each,) * sharing.length, *packed_signature(piece, sharing), Const(gather), Const(zeros))
    options = constant((conversion or NO_CONVERSION, NOT_PADDED))
    return Binary("strided_copy", num_warps, bits, (rows.block, columns.block), (*signature, *options))


def _has_ragged_rows(lengths: Sequence[int]) -> bool:
    idle = sum([-length % UNALIGNED_RUN_BYTES - -length % (UNALIGNED_RUN_BYTES // 2) for length in lengths])
    return 8 * idle > sum(lengths)


class StridedCopy(Plan):
    """A `compact` copy saves parameters: both sides keep the same axes, and integers that agree are passed once."""

    kind: CopyKind

    def __init__(self, transfer: Transfer, compact: bool = False) -> None:
        self.transfer, self.compact = transfer, compact
        pieces, track, word_bytes = len(transfer.ends.pieces), transfer.target.track, transfer.word_bytes
        self.words = total(count(track), pieces)
        self.size_bytes = (word_bytes + transfer.target_bytes) * self.words
        small_call = self.size_bytes < SMALL_CALL_BYTES
        # Flat takes the fewest parameters, and a small call gains more from one launch than from a better walk.
        fold, source, target = (fold_flat if compact and small_call else choose_folding)(transfer, compact)
        self.source, self.target = source, target
        self.row_count, self.column_count = count(target.slow), count(target.fast)
        self.kind = CopyKind(
            fold,
            source.pattern,
            target.pattern,
            coarse(largest(self.row_count)),
            coarse(largest(self.column_count)),
            index_bits(max(source.largest_index, target.largest_index)),
            len(track) > 4,
            pieces > 1,
            pieces > 4,
            small_call,
            word_bytes == 1 and fold is Fold.ROWS and _has_ragged_rows(per_piece(self.column_count, 1)),
            transfer.conversion,
        )

    def _launch(self, config: Config, hardware: Hardware) -> Launch:
        source, target, bits = self.source, self.target, self.kind.index_bits
        whole, pieces, gather = self.transfer.ends
        (rows, columns), load, store, _, regroups, realigns = design = design_copy(self.kind, config, hardware)
        if regroups and (regrouping := regrouping_launch(self.transfer, config, hardware)):
            return regrouping
        if realigns and not self.compact and (realigned := realigned_launch(self.transfer, config, hardware)):
            return realigned
        programs, *integers = piecewise(cover, self.row_count, rows.step, self.column_count, columns.step, bits)
        integers += source.integers(load, bits)
        integers += target.integers(store, bits)
        words_read, zeros = distinct_count(self.transfer.source.track), None in pieces
        if zeros:
            is_read = varying([int(piece is not None) for piece in pieces])
            integers.append(self.row_count * is_read)
            words_read *= is_read
            # Nothing is read through their pointers, which need only be aligned.
            stand_in = next((piece for piece in pieces if piece is not None), whole)
            pieces = [stand_in if piece is None else piece for piece in pieces]
        programs, sharing, packed = pack(programs, integers, len(pieces), self.compact)
        read = self.transfer.word_bytes * total(words_read, len(pieces))
        written = self.words * self.transfer.target_bytes
        return Launch(
            _binary(design, source.pattern, target.pattern, bits, sharing, gather, zeros, self.transfer.conversion),
            programs,
            (whole, *pieces, *[pieces[-1]] * (sharing.length - len(pieces))),  # type: ignore[arg-type]
            packed,
            read,
            written,
            ((source, load), (target, store)) if _BULK_RATIO * read > written else ((target, store),),
        )

    def build(self, config: Config, hardware: Hardware) -> Schedule:
        pieces, most = range(len(self.transfer.ends.pieces)), LIST_LENGTHS[-1]
        if len(pieces) <= most:
            for compact in (False, True):
                launch = (StridedCopy(self.transfer, compact) if compact else self)._launch(config, hardware)
                if len(pieces) == 1 or launch.parameter_bytes <= PARAMETER_LIMIT_BYTES:
                    return Schedule((launch,))
            most = max(length for length in LIST_LENGTHS if length < len(pieces))
        batches = (StridedCopy(self.transfer.of_pieces(pieces[first : first + most])) for first in pieces[::most])
        return Schedule(tuple(launch for batch in batches for launch in batch.build(config, hardware).launches))
