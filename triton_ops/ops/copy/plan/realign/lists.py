"""Plans for `regroup`: dense pieces whose short rows lie side by side in a dense whole."""

import math
from itertools import accumulate

from triton_ops.ops.copy.arguments import Columns, Realign
from triton_ops.ops.copy.plan.boxes import Transfer
from triton_ops.ops.copy.plan.realign import options
from triton_ops.ops.copy.plan.realign.options import REGISTER_BYTES, Design
from triton_ops.tiling.arguments import INTEGER, Const, Pointer, constant
from triton_ops.tiling.grids import SINGLE, cover, grid_signature, thread_count
from triton_ops.tiling.launch import Binary, Config, Hardware, Launch, once_a_kind
from triton_ops.tiling.layout import ceil_div, division_constants, index_bits, next_power_of_two
from triton_ops.tiling.varying import per_piece

_MOST_PIECES, _LONGEST_ROW_BYTES = 16, 1024
_REGISTER_INSTRUCTIONS, _PICK_INSTRUCTIONS, _PLACE_INSTRUCTIONS, _PIECE_INSTRUCTIONS = 10, 2, 8, 3
# Per 16 bytes. With more, a program for each piece is no worse.
_MOST_INSTRUCTIONS = 120


@once_a_kind
def _design(
    word_bytes: int, width: int, least: int, pieces: int, config: Config, hardware: Hardware
) -> tuple[Design, int] | None:
    """With the rows in a group, which are a multiple of `least`."""
    words, threads = REGISTER_BYTES // word_bytes, thread_count(config, hardware)
    registers, found = options.large_tile_bytes(config, hardware) // REGISTER_BYTES, {}
    for columns in (threads, 2 * threads, 4 * threads):
        if group := columns * words // width // least * least:
            rows = registers // columns
            instructions = threads * options.PROLOGUE_INSTRUCTIONS
            instructions += registers * (_REGISTER_INSTRUCTIONS + words * _PICK_INSTRUCTIONS)
            instructions += columns * (words + 2) * (_PLACE_INSTRUCTIONS + pieces * _PIECE_INSTRUCTIONS)
            how = Realign("lists", rows, columns, REGISTER_BYTES, REGISTER_BYTES)
            found[options.judged(how, hardware, instructions, 2 * rows * group * width * word_bytes)] = group
    best = max(found.items(), key=lambda item: item[0].merit, default=None)
    return best if best and best[0].instructions <= _MOST_INSTRUCTIONS else None


@once_a_kind
def _binary(how: Realign, word_bytes: int, pieces: int, gather: bool, num_warps: int) -> Binary:
    pointer, part = Pointer(word_bytes, REGISTER_BYTES), Columns(INTEGER, INTEGER, INTEGER, INTEGER)
    signature = (pointer, (pointer,) * pieces, grid_signature(SINGLE), (part,) * pieces, part, *[INTEGER] * 3)
    tile = 1, how.rows * how.columns * REGISTER_BYTES // word_bytes
    return Binary("regroup", num_warps, 32, tile, (*signature, Const(gather), constant(how)))


def _widths(transfer: Transfer) -> list[int] | None:
    """Of the pieces, if the transfer is of this kind."""
    source, target, (_, pieces, gather), word_bytes, conversion = transfer
    each, whole = (source, target) if gather else (target, source)
    if len(whole.track) != 2 or not 1 < len(pieces) <= _MOST_PIECES or None in pieces or conversion:
        return None
    (row_count, width, _), (sizes, step, _) = whole.track
    if type(row_count) is not int or type(width) is not int or not 0 < width * word_bytes <= _LONGEST_ROW_BYTES:
        return None
    widths = list(per_piece(sizes, len(pieces)))
    *firsts, end = accumulate(widths, initial=0)
    side_by_side = step == 1 and end == width and list(per_piece(whole.origin, len(pieces))) == firsts
    dense = each.origin == 0 and each.track == ((row_count, sizes, 0), (sizes, 1, 0))
    aligned = word_bytes <= REGISTER_BYTES <= min(each.alignment, whole.alignment)
    return widths if side_by_side and dense and aligned and index_bits(row_count * width) == 32 else None


def regrouping_launch(transfer: Transfer, config: Config, hardware: Hardware) -> Launch | None:
    widths = _widths(transfer)
    if not widths:
        return None
    (whole, pieces, gather), word_bytes, row_count = transfer.ends, transfer.word_bytes, transfer.target.track[0].size
    words, width, length = REGISTER_BYTES // word_bytes, sum(widths), next_power_of_two(len(pieces))
    least = words // math.gcd(words, *widths)
    found = _design(word_bytes, width, least, length, config, hardware)
    if not found:
        return None
    how, group = found[0].how._replace(native=options.has_byte_permutation(hardware)), found[1]
    grouped, span, padding = row_count // least * least, how.rows * group, length - len(pieces)
    programs, *integers = cover(1, 1, ceil_div(grouped, span) * span + (grouped < row_count), span, 32)
    # A padding piece starts past the last column, so none falls to it.
    for first, size in zip(accumulate(widths + [0] * padding, initial=0), widths + [1] * padding, strict=False):
        integers += (first, size, *division_constants(size, 32))
    integers += (0, width, *division_constants(width, 32), group, grouped, row_count)
    moved = row_count * width * word_bytes
    return Launch(
        _binary(how, word_bytes, length, gather, config.num_warps),
        programs,
        (whole, *pieces, *[pieces[-1]] * padding),  # type: ignore[arg-type]
        tuple(integers),
        moved,
        moved,
        ((options.Stretch(min(span, row_count) * width * word_bytes // len(pieces)), None),),
    )
