"""From a kernel's arguments, written out with their values, to a launch."""

from dataclasses import replace
from typing import Any, NamedTuple

from triton_ops.tiling.arguments import ABSENT, INTEGER, Const, Pointer
from triton_ops.tiling.launch import Binary, Config, Hardware, Launch
from triton_ops.tiling.layout import VECTOR_BYTES, Layout

_MOST_DEPTH = 8


class At(NamedTuple):
    """An argument that is the address of one of the plan's tensors."""

    position: int
    word_bytes: int
    vector: int = 1


class Traffic(NamedTuple):
    """As if no index repeated, and none were skipped: a plan cannot know."""

    read: int
    written: int
    run: int  # the neighbouring bytes of a row

    def run_bytes(self, _access: None) -> int:
        return self.run


def address(position: int, layout: Layout | None, vector: int = 1) -> At | None:
    return layout and At(position, layout.itemsize, vector)


def depth_of(config: Config, hardware: Hardware) -> int:
    """The vectors that a thread loads at once."""
    return min(max(config.block_bytes // (config.num_warps * hardware.warp_size * VECTOR_BYTES), 1), _MOST_DEPTH)


def launch(draft: Binary, programs: int, traffic: Traffic, trips: int = 1) -> Launch:
    """The draft's signature holds values: an `At`, a `Const`, None if absent, or an integer to pass at each launch."""
    positions, integers = [], []

    def signature(value: Any) -> Any:
        if type(value) is At:
            positions.append(value.position)
            return Pointer(value.word_bytes, value.word_bytes * value.vector)
        if isinstance(value, tuple):
            items = map(signature, value)
            return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
        if value is None or type(value) is Const:
            return value or ABSENT
        integers.append(value)
        return INTEGER

    binary = replace(draft, signature=signature(draft.signature)).interned
    bulk = ((traffic, None),)
    return Launch(binary, programs, tuple(positions), tuple(integers), traffic.read, traffic.written, bulk, trips)
