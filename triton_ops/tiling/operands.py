"""A tensor seen through a tile, and the widest accesses that its strides then allow."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from triton_ops.tiling.arguments import INTEGER, Access, Const, Pointer, Walk, WalkAxis, constant
from triton_ops.tiling.grids import Edge
from triton_ops.tiling.layout import SECTOR_BYTES, VECTOR_BYTES, Track, division_constants
from triton_ops.tiling.tracks import POINT
from triton_ops.tiling.varying import Integer, Varying, largest, piecewise

LONGEST_RECORD = 7

_UNUSED = Const(0)


class Packing(NamedTuple):
    """The innermost axis is a short record, and whole vectors can span its repeats."""

    record: int  # words
    group: int  # the records that one thread moves: a vector of them if they need no reordering
    descending: bool  # records follow each other downwards
    lead: int  # how far a group's first word lies above its lowest address


class Pattern(NamedTuple):
    """All that the choice of a tile and of its accesses may know about an operand. It holds no size."""

    word_bytes: int
    transposed: bool  # memory runs along the tile's rows
    slow_rank: int
    fast_rank: int
    direction: int  # 1 or -1 if the fast edge moves word by word, else 0
    run_alignment: int  # the bytes, up to a sector, that divide the address and the length of every contiguous run
    wrap: bool  # some axis is rolled
    packing: Packing | None

    @property
    def vector(self) -> int:
        """Words per access. Only 16 and 4 bytes are used: each further width is another binary to compile."""
        width = VECTOR_BYTES if self.run_alignment >= VECTOR_BYTES else 4 if self.run_alignment >= 4 else 1
        return max(width // self.word_bytes, 1)

    @property
    def record(self) -> int:
        return self.packing.record if self.packing else 0

    def access(self, rows: Edge, columns: Edge, packed: bool = False, widest: int = VECTOR_BYTES) -> Access:
        """`widest` bounds the words per access."""
        slow, fast = (columns, rows) if self.transposed else (rows, columns)
        shape, packing, reverse = (self.transposed, slow.block, fast.block), self.packing, self.direction < 0
        if packed and packing and packing.record == fast.step and slow.step % packing.group == 0:
            vector = VECTOR_BYTES // self.word_bytes
            return Access(*shape, vector, packing.record, reverse, packing.descending, self.wrap)
        vector = math.gcd(self.vector, fast.step, widest)
        row_per_warp = vector == 1 and slow.block > 1 and self.fast_rank == 1
        return Access(*shape, vector, 0, vector > 1 and reverse, False, self.wrap, row_per_warp)

    def pointer(self, access: Access) -> Pointer:
        return Pointer(self.word_bytes, access.vector * self.word_bytes)

    def walk(self, access: Access) -> Walk:
        """The signature that `Operand.integers` fills."""
        record_stride = -access.packed if access.descending else access.packed
        slow = axes_signature(self.slow_rank, record_stride, access.wrap)
        return Walk(INTEGER, slow, axes_signature(self.fast_rank, self.direction, access.wrap), constant(access))


def axes_signature(rank: int, known_stride: int, wrap: bool) -> tuple[WalkAxis, ...]:
    """With the innermost stride compiled in, neighbouring accesses share one address register."""
    axes = []
    for position in range(rank):
        divider: Any = INTEGER if position < rank - 1 else _UNUSED
        stride = Const(known_stride) if known_stride and position == 0 else INTEGER
        axes.append(WalkAxis(INTEGER if wrap else divider, divider, divider, stride, INTEGER if wrap else _UNUSED))
    return tuple(axes)


def axes_integers(track: Track, stride_is_known: int, wrap: bool, bits: int) -> list[Integer]:
    """The values for `axes_signature`."""
    integers: list[Integer] = []
    inner_axes = len(track) - 1
    for size, stride, shift in reversed(track):
        if inner_axes:
            integers.append(size)
            integers += (
                piecewise(division_constants, size, bits) if type(size) is Varying else division_constants(size, bits)
            )
            inner_axes -= 1
        elif wrap:
            integers.append(size)
        if not stride_is_known:
            # Idle lanes must keep the alignment that was claimed without this axis.
            integers.append(stride if size != 1 else 0)
        if wrap:
            integers.append(shift)
        stride_is_known = False
    return integers


class Operand(NamedTuple):
    """One tensor, or the pieces of a list, with its axes dealt out to a tile's two edges. Offsets count words."""

    pattern: Pattern
    origin: Integer
    slow: Track
    fast: Track
    largest_index: int  # of any offset or count

    def first_address(self, access: Access) -> Integer:
        """A vector that is read backwards starts below its first word."""
        if access.packed:
            return self.origin - self.pattern.packing.lead  # type: ignore[union-attr]
        return self.origin - (access.vector - 1) if access.reverse else self.origin

    def integers(self, access: Access, bits: int) -> list[Integer]:
        return [
            self.first_address(access),
            *axes_integers(self.slow, access.packed, access.wrap, bits),
            *axes_integers(self.fast, self.pattern.direction, access.wrap, bits),
        ]

    def run_bytes(self, access: Access) -> int:
        """How many neighbouring bytes one tile covers."""
        if access.gathered:  # the tile's other rows take the words in between
            return min(largest(self.fast[-1].size), access.fast) * abs(self.fast[-1].stride) * self.pattern.word_bytes
        return run_words(((self.fast, access.fast), (self.slow, access.slow))) * self.pattern.word_bytes


def run_words(edges: Iterable[tuple[Track, int]]) -> int:
    """The neighbouring words that so many lanes along each edge cover, in whatever order they visit them."""
    covered: Integer = 1
    for track, lanes in edges:
        for size, stride, _ in reversed(track):
            if size == 1:
                continue
            if abs(stride) != covered:
                break
            if largest(size) > lanes:
                return largest(covered) * lanes
            covered, lanes = covered * size, lanes // largest(size)
    return largest(covered)


def _packing(origin: int, slow: Track, fast: Track, vector: int) -> Packing | None:
    repeats, inner = slow[-1], fast[-1]
    if inner.size % vector == 0 or inner.shift or repeats.shift:
        return None
    in_order = vector % inner.size == 0 and min(inner.stride, repeats.stride) > 0
    group = vector // inner.size if in_order else vector
    lead = (inner.size - 1) * (inner.stride < 0) + (group - 1) * inner.size * (repeats.stride < 0)
    aligned = math.gcd(origin - lead, *[axis.stride for axis in slow[:-1] + fast[:-1]]) % vector == 0
    return Packing(inner.size, group, repeats.stride < 0, lead) if aligned and repeats.size % group == 0 else None


def make_operand(
    origin: Integer, slow: Track, fast: Track, word_bytes: int, alignment: int, transposed: bool, is_list: bool = False
) -> Operand:
    """`alignment` is that of the address that offsets count from. One compiled access must suit all of a list."""
    run, step, run_shift = fast[-1]
    direction = step if step == 1 or step == -1 else 0
    # One pass finds what divides every stride but the innermost, how far the axes reach, and whether any is rolled.
    spacing = next_spacing = rolled = 0
    reach, elements = max(origin) if type(origin) is Varying else origin, 1
    for edge in (fast,) if slow is POINT else (slow, fast):
        lanes = 1
        for size, stride, shift in edge:
            spacing, next_spacing = math.gcd(spacing, next_spacing), size != 1 and stride
            if type(size) is Varying:
                size = max(size)
            if type(stride) is Varying:
                next_spacing, stride = math.gcd(*stride), max(map(abs, stride))
            reach += (size - 1) * abs(stride)
            lanes *= size
            rolled |= shift
        if lanes > elements:
            elements = lanes

    run_alignment, packing = word_bytes, None
    if direction:
        start = origin + 1 if direction < 0 else origin
        starts, runs = start if type(start) is Varying else (start,), run if type(run) is Varying else (run,)
        run_alignment *= math.gcd(SECTOR_BYTES // word_bytes, spacing, run_shift, *starts, *runs)
        if alignment < VECTOR_BYTES:
            run_alignment = min(run_alignment, alignment)
        elif not is_list and 1 < run <= LONGEST_RECORD and abs(slow[-1].stride) == run:
            packing = _packing(origin, slow, fast, VECTOR_BYTES // word_bytes)
    pattern = Pattern(word_bytes, transposed, len(slow), len(fast), direction, run_alignment, rolled != 0, packing)
    return Operand(pattern, origin, slow, fast, reach if reach > elements else elements)
