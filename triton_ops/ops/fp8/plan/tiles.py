"""The kinds of fp8 call, and the tile and accesses of each."""

from typing import NamedTuple

from triton_ops.ops.fp8.arguments import TOPS, WHOLE, Recipe
from triton_ops.ops.fp8.plan.matrices import Block
from triton_ops.tiling.arguments import Access
from triton_ops.tiling.grids import MOST_ACCESSES, MOST_WORDS, Edge, is_general, size_class, thread_count
from triton_ops.tiling.launch import Config, Hardware, capability, once_a_kind
from triton_ops.tiling.layout import VECTOR_BYTES, next_power_of_two
from triton_ops.tiling.operands import Pattern

# A block of more elements than this takes two passes.
MOST_HELD = 128 * 128
# Of an edge along which fp8 values are stored: a sector at least, and a cache line if there is room.
_SHORTEST_RUN, _LINE = 32, 128
# Of a whole axis, where the block or q runs across x's memory.
MOST_HELD_ACROSS = MOST_HELD // _SHORTEST_RUN
# Of a tile that transposes nothing. The short one is for rows that would leave too many lanes of the long one idle.
LONG_ROW, _SHORT_ROW = 512, 128
# The neighbouring bytes of a transposed store that one thread converts.
_GROUP = 8


class Format(NamedTuple):
    wide: str
    narrow: str
    power_of_two: bool
    scale: str
    mx: bool  # the scales are swizzled


class Fp8Kind(NamedTuple):
    """Rows and columns are the tile's: the source's memory runs along the columns."""

    source: Pattern
    values: tuple[Pattern, ...]  # for each side
    scales: tuple[Pattern, ...]
    blocks: tuple[Block, ...]
    format: Format
    rows: int  # the power of two that covers the largest piece
    columns: int
    ragged_rows: bool  # tiles of LONG_ROW would be over an eighth idle
    costly_indices: bool  # they have 64 bits
    small_call: bool

    @property
    def dequantizes(self) -> bool:
        return self.source.word_bytes == 1

    @property
    def transposes(self) -> bool:
        return any(pattern.transposed for pattern in self.values)

    @property
    def family(self) -> str:
        return "fp8_transpose" if self.transposes else "fp8"

    @property
    def variant(self) -> str:
        blocks = "+".join(f"{rows}x{columns}" for rows, columns in self.blocks).replace(str(WHOLE), "all")
        widths = f"w{self.source.word_bytes}to{self.values[0].word_bytes}-l{self.source.vector}"
        return f"{blocks}-{widths}-s{self.values[0].vector}-e{size_class(self.columns - 1)}"


class Design(NamedTuple):
    """What is compiled in. Each tuple has an access for each side."""

    recipe: Recipe
    num_warps: int
    source: Access
    values: tuple[Access, ...]
    scales: tuple[Access, ...]
    held: bool  # a tile holds whole blocks


def _converter(narrow: str, target: str) -> str:
    if narrow.endswith("fnuz"):
        return "amd" if target == "gfx942" else "integers"
    return "nvidia" if capability(target) >= 89 else "integers"


def _least_tile(kind: Fp8Kind, whole: Block) -> Block:
    """One that holds a block of each side, given what a whole axis counts as, and uses whole sectors."""
    rows, columns = (max(whole[axis] if b[axis] == WHOLE else b[axis] for b in kind.blocks) for axis in (0, 1))
    if kind.transposes:
        rows = max(rows, min(_SHORTEST_RUN, kind.rows))
    return rows, max(columns, min(_SHORTEST_RUN, kind.columns))


def _tile(kind: Fp8Kind, least: Block, elements: int) -> Block:
    """At least `elements`, in the shape that gives loads and stores the longest runs."""
    if kind.transposes:
        # fp8 values take half the bytes or less, so theirs is the longer edge.
        rows = max(_LINE, 1 << elements.bit_length() // 2) if not kind.dequantizes else _LINE // 2
        columns = max(elements // min(rows, kind.rows), _LINE if len(kind.values) > 1 else 1)
    else:
        columns = max(_SHORT_ROW if kind.ragged_rows else LONG_ROW, elements // kind.rows)
    columns = min(columns, kind.columns, max(elements // least[0], _LINE), elements)
    columns = max(min(columns, max(elements, MOST_HELD) // least[0]), least[1])
    return max(elements // columns, least[0]), columns


def _words_per_thread(kind: Fp8Kind, converter: str) -> int:
    narrowest = min(pattern.vector for pattern in (kind.source, *kind.values))
    costly = kind.costly_indices or converter == "integers"
    return min(MOST_WORDS // (2 if costly else 1), narrowest * MOST_ACCESSES // 2)


@once_a_kind
def design(kind: Fp8Kind, config: Config, hardware: Hardware) -> Design:
    least = _least_tile(kind, (1, 1) if kind.dequantizes else (kind.rows, kind.columns))
    held = least[0] * least[1] <= MOST_HELD
    if not held:
        # A tile stores a maximum for each block that it meets, which must be little beside what it reads.
        edge = 1 if kind.blocks[0] == (WHOLE, WHOLE) else _LINE
        least = _least_tile(kind, (min(edge, kind.rows), min(edge, kind.columns)))
    wide, narrow, power_of_two, scale, _ = kind.format
    converter = _converter(narrow, hardware.target)

    # A config counts the wide tensor's bytes. A tile that has to be larger than it asks for gets more warps.
    wide_bytes = max(kind.source.word_bytes, kind.values[0].word_bytes)
    threads, most = thread_count(config, hardware), _words_per_thread(kind, converter)
    per_thread = min(max(config.block_bytes // wide_bytes // threads, VECTOR_BYTES // kind.source.word_bytes), most)
    rows, columns = _tile(kind, least, next_power_of_two(per_thread * threads))
    threads = max(threads, min(rows * columns // most, 1024))

    vector = min(kind.source.vector, columns)
    in_thread = min(_GROUP, rows, rows * columns // (threads * vector))
    # A small call would lose more time compiling the groups than it could gain from them.
    group = max(in_thread, 1) if kind.transposes and vector > 1 and not is_general(config, kind.small_call) else 1
    tile, member = (Edge.of(rows), Edge.of(columns)), (Edge.of(rows // group), Edge.of(columns))
    blocks = tuple((rows if b[0] == WHOLE else b[0], columns if b[1] == WHOLE else b[1]) for b in kind.blocks)
    # Stores that take as many words as the loads did leave each word in its thread.
    widest = vector if vector * kind.source.word_bytes == VECTOR_BYTES else VECTOR_BYTES
    paired = converter == "nvidia" and kind.source.word_bytes == 2 and vector > 1
    return Design(
        Recipe(rows, columns, group, blocks, "own", wide, narrow, TOPS[narrow], power_of_two, scale, converter, paired),
        threads // hardware.warp_size,
        kind.source.access(*member),
        tuple(each.access(*tile) if each.transposed else each.access(*member, widest=widest) for each in kind.values),
        tuple(per_block(each, rows, columns, block) for each, block in zip(kind.scales, blocks, strict=True)),
        held,
    )


def per_block(pattern: Pattern, rows: int, columns: int, block: Block) -> Access:
    """For a tensor with a word for each block of the tile. They are too few to be worth a binary for vectors."""
    access = pattern.access(Edge.of(rows // block[0]), Edge.of(columns // block[1]), widest=1)
    return access._replace(row_per_warp=False)
