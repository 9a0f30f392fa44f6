"""The kinds of argument that a kernel has, and the named tuples of them that planners and kernels share.

A planner fills those with `INTEGER` and `Const`, to say what a binary takes. In a kernel they hold the values.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Const:
    """An argument that is compiled into the kernel."""

    value: int | str | None


@dataclass(frozen=True)
class Pointer:
    """An argument that is the address of integer words."""

    word_bytes: int
    alignment: int  # what the compiler may assume, in bytes


INTEGER = "integer"
"""An argument that is passed at each launch. The compiler knows nothing about its value."""
ABSENT = Const(None)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` throughout nested tuples, keeping named tuples named."""
    if not isinstance(tree, tuple):
        return function(tree)
    items = [map_leaves(function, item) for item in tree]
    return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)


def leaves(tree: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    if isinstance(tree, tuple):
        for position, item in enumerate(tree):
            yield from leaves(item, (*path, position))
    else:
        yield path, tree


def constant(tree: Any) -> Any:
    return map_leaves(Const, tree)


class Span(NamedTuple):
    """A range of indices along one edge of a tile."""

    first: Any
    end: Any


class Grid(NamedTuple):
    """Programs over a [row_count, column_count] index space: each takes `row_step` by `column_span` of it."""

    row_count: Any
    row_step: Any
    column_count: Any
    column_span: Any
    splits: Any  # programs that share the same rows
    magic: Any  # with `exponent`, divides by `splits`
    exponent: Any


class WalkAxis(NamedTuple):
    """A `layout.Axis`, with the constants that divide by its size."""

    size: Any
    magic: Any
    exponent: Any
    stride: Any
    shift: Any


class Access(NamedTuple):
    """The compile-time half of how `tiling.kernel.tiles` reads or writes one tensor."""

    transposed: bool  # memory runs along the tile's rows, not its columns
    slow: int  # lanes across memory
    fast: int  # lanes along memory
    vector: int  # words in one instruction
    packed: int  # if not 0, the fast edge is a record of this many words, and a vector spans records
    reverse: bool  # the fast edge descends through memory
    descending: bool  # packed records follow each other downwards
    wrap: bool  # some axis is rolled
    row_per_warp: bool = False  # for single words in several rows that each lie along one axis
    gathered: int = 0  # if not 0, a thread loads this many neighbouring lanes word by word, to store them as a vector


class Walk(NamedTuple):
    """Where the indices along a tile's edges lie in one tensor. Each edge lists its `WalkAxis`es innermost first."""

    origin: Any
    slow: Any
    fast: Any
    access: Any


class Piece(NamedTuple):
    """What `strided_copy` knows about one piece of a list."""

    grid: Any
    source: Any
    target: Any
    readable_rows: Any  # 0 for a piece that stands for zeros
    extent: Any = ()  # of a realigned copy: the `Span` of offsets that its source is known to own
    sizes: Any = ()  # of a realigned copy: its method's `Runs` or `Periods`


class Conversion(NamedTuple):
    """What a copy does between load and store. Dtypes go by their PyTorch names, and complex ones by their parts'."""

    source: str
    target: str
    source_bytes: int
    target_bytes: int
    source_is_float8: bool
    target_is_float8: bool
    target_is_integer: bool


# Triton 3.6 cannot compare a tuple that holds a string with None, so these stand for what is absent.
NO_CONVERSION = Conversion("none", "none", 0, 0, False, False, False)
