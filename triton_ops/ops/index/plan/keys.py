"""Plans that work on an index alone. They are small beside the rows that it names, so no config changes them."""

import math

from triton_ops.ops.index.plan.launches import At, Traffic, launch
from triton_ops.ops.index.plan.spaces import axes_of, bits_for, dividers_of, stride_of, strides_in
from triton_ops.tiling.arguments import Const
from triton_ops.tiling.launch import Binary, Config, Delegated, Hardware, Launch, NamedKind, Plan, Schedule
from triton_ops.tiling.layout import VECTOR_BYTES, Layout, ceil_div

_LANES, _WARPS = 512, 4
# Up to this many keys, PyTorch sorts within one program.
_SORTED_IN_ONE_PROGRAM = 4096
_ORDER_BYTES = 8


def flat(length: int, itemsize: int) -> Layout:
    """Of a buffer of integers."""
    return Layout((length,), (1,), f"int{8 * itemsize}", itemsize, VECTOR_BYTES)


def key_bytes(size: int) -> int:
    """Of a key that names one of this many rows."""
    return 4 if size <= 1 << 31 else 8


def sort_cost(keys: Layout) -> Delegated:
    """A radix sort numbers the keys, counts their digits, and then moves keys and numbers once for each byte."""
    (count,), passes = keys.shape, keys.itemsize
    pairs = count * (keys.itemsize + _ORDER_BYTES)
    if count <= _SORTED_IN_ONE_PROGRAM:
        return Delegated("sort", 3, pairs + count * keys.itemsize, 2 * pairs)
    return Delegated("sort", 3 + passes, passes * pairs + count * keys.itemsize, passes * pairs + count * _ORDER_BYTES)


class Untuned(Plan):
    """Launches that are the same under every config."""

    def __init__(self, variant: str, *launches: Launch, scratch_bytes: tuple[int, ...] = ()) -> None:
        self.kind, self.size_bytes, self.built = NamedKind("keys", variant), 1, Schedule(launches, scratch_bytes)

    def build(self, config: Config, hardware: Hardware) -> Schedule:
        return self.built


def plan_keys(index: Layout, keys: Layout, size: int, skip_negative: bool) -> Plan:
    count, bits = math.prod(index.shape), bits_for([index], size)
    axes = axes_of(index, range(len(index.shape)))
    arguments = (
        *(At(0, index.itemsize), At(1, keys.itemsize)),
        *(count, dividers_of(axes[1:], bits), strides_in(axes, 0), size, Const(skip_negative), Const(_LANES)),
    )
    traffic = Traffic(count * index.itemsize, count * keys.itemsize, _LANES * keys.itemsize)
    draft = Binary("index_keys", _WARPS, bits, (_LANES, 1), arguments, asserts=True)
    return Untuned("narrow", launch(draft, ceil_div(count, _LANES), traffic))


def search(ascending: Layout, found: Layout, positions: tuple[int, int], of_offsets: bool) -> Launch:
    """From sorted keys to the offsets of their runs, or from offsets to each position's key."""
    (length,), (count,) = ascending.shape, found.shape
    arguments = (
        *(At(positions[0], ascending.itemsize), At(positions[1], found.itemsize)),
        *(count, length, stride_of(ascending, 0), 1 << length.bit_length() >> 1, Const(of_offsets), Const(_LANES)),
    )
    draft = Binary("search_sorted", _WARPS, bits_for([ascending, found]), (_LANES, 1), arguments, asserts=of_offsets)
    traffic = Traffic(length * ascending.itemsize, count * found.itemsize, _LANES * found.itemsize)
    return launch(draft, ceil_div(max(count, length * of_offsets), _LANES), traffic)
