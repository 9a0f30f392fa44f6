"""The plan of a routing: count each block of choices, scan the counts, and place the choices."""

import math
from collections.abc import Sequence
from typing import Any

from triton_ops.ops.index.arguments import Routed
from triton_ops.ops.index.plan.keys import Untuned
from triton_ops.ops.index.plan.launches import At, Traffic, launch
from triton_ops.ops.index.plan.spaces import axes_of, bits_for, dividers_of, strides_in
from triton_ops.tiling.arguments import Const
from triton_ops.tiling.launch import Binary, Launch, Plan
from triton_ops.tiling.layout import Layout, ceil_div

_BLOCK, _GROUP, _WARPS = 128, 128, 4
_SCANNED_BLOCKS, _SCANNED_EXPERTS = 256, 8
# Each program can count every id itself, in about the time of two launches, up to this many blocks times groups.
_MOST_RECOUNTED = 4
_COUNT_BYTES = 4


def plan_routing(layouts: Sequence[Layout], num_experts: int, alignment: int) -> Plan:
    """Takes the layouts of the ids, and of rows, slots, experts and offsets."""
    ids, (length,) = layouts[0], layouts[2].shape
    choices = math.prod(ids.shape)
    blocks = ceil_div(choices, _BLOCK)
    table = (blocks + 1) * num_experts
    bits, axes = bits_for([ids], length + alignment, table), axes_of(ids, range(len(ids.shape))) if choices else []
    sizes = Routed(choices, num_experts, alignment, length, dividers_of(axes[1:], bits), strides_in(axes, 0))
    given, counts, earlier = At(0, ids.itemsize), At(5, _COUNT_BYTES), At(6, _COUNT_BYTES)
    id_bytes, table_bytes = choices * ids.itemsize, table * _COUNT_BYTES

    def step(kernel: str, programs: int, *arguments: Any, tile: tuple[int, int], read: int, written: int) -> Launch:
        traffic = Traffic(read, written, tile[1] * _COUNT_BYTES)
        draft = Binary(kernel, _WARPS, bits, tile, (*arguments, *map(Const, tile)))
        return launch(draft, programs, traffic)

    recounts = blocks <= 2 or blocks * ceil_div(num_experts, _GROUP) <= _MOST_RECOUNTED
    place = step(
        "place_choices",
        max(ceil_div(length, _BLOCK), blocks, 1),
        *(given, None if recounts else earlier, *[At(position, _COUNT_BYTES) for position in (1, 2, 3, 4)], sizes),
        tile=(_BLOCK, _GROUP),
        read=id_bytes + table_bytes * (not recounts),
        written=(choices + 2 * length + num_experts + 1) * _COUNT_BYTES,
    )
    if recounts:
        return Untuned("route-few", place)
    count_bytes = blocks * num_experts * _COUNT_BYTES
    count = step(
        "count_choices", blocks, given, counts, sizes, tile=(_BLOCK, _GROUP), read=id_bytes, written=count_bytes
    )
    scan = step(
        "scan_counts",
        ceil_div(num_experts, _SCANNED_EXPERTS),
        *(counts, earlier, blocks, num_experts),
        tile=(_SCANNED_BLOCKS, _SCANNED_EXPERTS),
        read=count_bytes,
        written=table_bytes,
    )
    return Untuned("route", count, scan, place, scratch_bytes=(count_bytes, table_bytes))
