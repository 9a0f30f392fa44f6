"""Integer arithmetic on shapes and strides. Nothing here knows PyTorch or Triton."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

VECTOR_BYTES = 16
SECTOR_BYTES = 32

# A program's masked lanes may index this far past the end of the work.
_INDEX_HEADROOM = 1 << 20


class Layout(NamedTuple):
    """All that a plan knows about a tensor. Strides count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    itemsize: int
    alignment: int  # of the first element, in bytes, at most VECTOR_BYTES


class Axis(NamedTuple):
    """Coordinate `i` lies at offset `(i + shift) % size * stride`."""

    size: int
    stride: int
    shift: int = 0


Track = tuple[Axis, ...]
"""One tensor's axes, outermost first."""


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def next_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()


def address_alignment(address: int) -> int:
    return (address & -address) if address % VECTOR_BYTES else VECTOR_BYTES


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(reversed(strides))


def make_track(shape: Sequence[int], strides: Sequence[int]) -> Track:
    return tuple(Axis(size, stride) for size, stride in zip(shape, strides, strict=True))


def _merge_pair(outer: Axis, inner: Axis) -> Axis | None:
    if outer.size == 1:
        return inner
    if inner.size == 1:
        return outer
    if inner.shift == 0 and outer.stride == inner.size * inner.stride:
        return Axis(outer.size * inner.size, inner.stride, outer.shift * inner.size)
    return None


def merge_axes(tracks: Sequence[Track]) -> list[Track]:
    """Fuse neighbouring axes wherever every track allows it. At least one axis remains."""
    merged = [[Axis(1, 0)] * len(tracks)]
    for axes in zip(*tracks, strict=True):
        fused = [axis for axis in map(_merge_pair, merged[-1], axes) if axis is not None]
        if len(fused) == len(axes):
            merged[-1] = fused
        else:
            merged.append(list(axes))
    return list(zip(*merged, strict=True))


def by_stride(track: Track) -> list[int]:
    """Positions of the axes that move through memory, fastest first."""
    moving = [position for position, axis in enumerate(track) if axis.size > 1 and axis.stride]
    return sorted(moving, key=lambda position: (abs(track[position].stride), -position))


def reach(track: Iterable[Axis]) -> int:
    """The largest distance between two elements."""
    return sum((axis.size - 1) * abs(axis.stride) for axis in track)


def index_bits(largest: int) -> int:
    """The width of a kernel's integers, given the largest offset or count that it handles."""
    return 32 if largest < (1 << 31) - _INDEX_HEADROOM else 64


def division_constants(divisor: int, bits: int) -> tuple[int, int]:
    """`(magic, shift)` such that `n // divisor == (umulhi(n, magic) + n) >> shift` for `n < 2**(bits - 1)`.

    The method is Granlund and Montgomery's. `magic` is the signed integer with the right bits.
    """
    shift = (divisor - 1).bit_length()
    magic = (((1 << shift) - divisor) << bits) // divisor + 1
    return (magic - (1 << bits) if magic >> (bits - 1) else magic), shift
