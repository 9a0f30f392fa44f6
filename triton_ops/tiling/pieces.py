"""How the integers of a list's pieces fit into a kernel's parameters.

Each piece has an entry: its first program, then the integers that differ between pieces. The rest are passed once.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, compress
from operator import mul, not_
from typing import Any, NamedTuple

from triton_ops.tiling.arguments import INTEGER, Const, Piece, Walk
from triton_ops.tiling.launch import once_a_kind
from triton_ops.tiling.varying import Integer, Varying, per_piece

# Lists are padded to one of these lengths, so that few binaries serve them all.
LIST_LENGTHS = (1, 2, 4, 16, 64)


class Sharing(NamedTuple):
    length: int  # of the padded list
    # For each of a piece's integers, its place in an entry, or 0 if it is shared. Empty if all are.
    places: tuple[int, ...]


_ALONE = Sharing(1, ())


@once_a_kind
def _sharing(types: tuple[type, ...], pieces: int) -> tuple[Sharing, list[bool], list[bool]]:
    """With which of the integers are a piece's own, and which are shared."""
    own = [kind is Varying for kind in types]
    places = tuple(map(mul, accumulate(own), own))
    return Sharing(next(n for n in LIST_LENGTHS if n >= pieces), places), own, list(map(not_, own))


def pack(
    programs: Integer, integers: list[Integer], pieces: int, compact: bool
) -> tuple[int, Sharing, tuple[int, ...]]:
    """The programs in all, and the values for `packed_signature`. If `compact`, equal integers share a place."""
    if pieces == 1:
        return programs, _ALONE, (0, *integers)
    sharing, is_own, is_shared = _sharing(tuple(map(type, integers)), pieces)
    own: Iterable[Varying] = compress(integers, is_own)
    # Only when it must, because a chance agreement would be another binary.
    if compact:
        places = {value: place for place, value in enumerate(dict.fromkeys(own), 1)}
        own, sharing = places, Sharing(sharing.length, tuple([places.get(value, 0) for value in integers]))
    *firsts, end = accumulate(per_piece(programs, pieces), initial=0)
    entries = list(zip(firsts, *own, strict=True))
    # A padding entry starts past the last program, so the search never ends on it.
    padding = (end, *entries[-1][1:]) * (sharing.length - pieces)
    return end, sharing, (*chain.from_iterable(entries), *padding, *compress(integers, is_shared))


class Slots:
    """Deals out the integers of a signature, in the order of `pack`: each becomes its index in `entry + shared`."""

    def __init__(self, sharing: Sharing) -> None:
        self._width, self._places = 1 + max(sharing.places, default=0), iter(sharing.places)
        self.entries = ((INTEGER,) * self._width,) * sharing.length
        self.shared: tuple[Any, ...] = ()

    def of(self, tree: Any) -> Any:
        """A walk keeps its access, which is compiled in."""
        if isinstance(tree, Walk):
            return Walk._make((*map(self.of, tree[:-1]), tree.access))
        if isinstance(tree, tuple):
            return getattr(tree, "_make", tuple)(map(self.of, tree))
        if tree is INTEGER and (place := next(self._places, 0)):
            return Const(place)
        self.shared += (tree,)
        return Const(self._width + len(self.shared) - 1)


def packed_signature(piece: Piece, sharing: Sharing) -> tuple[Sequence[Any], Sequence[Any], Piece]:
    """The entries, the shared integers, and the slots of `piece`."""
    slots = Slots(sharing)
    dealt = slots.of(piece)
    return slots.entries, slots.shared, dealt
