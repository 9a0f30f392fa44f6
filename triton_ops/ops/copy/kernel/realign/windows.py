"""Reading 1- and 2-byte words as aligned 32-bit registers, and rearranging the bytes of those.

A window is a few neighbouring registers. It reads around the words that it is after, but never outside the extent of
its tensor: a register that lies partly outside is put together from single words.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from triton_ops.tiling.arguments import Span
from triton_ops.tiling.kernel.pairs import COMPILED
from triton_ops.tiling.kernel.pointers import listed


class Readable(NamedTuple):
    """A tensor as registers. A word's *position* is its offset plus `lead`, and counts from register 0."""

    registers: Any  # points at the first that lies wholly within the extent
    count: Any  # of those that do
    lead: Any
    head: Any  # what the extent holds of register -1
    tail: Any  # and of register `count`


@triton.constexpr_function
def words_in(size: int, base: Any) -> int:
    """How many of the words that a pointer type points at fill `size` bytes."""
    return 8 * size // base.element_ty.primitive_bitwidth


@triton.jit
def misalignment(base: tl.tensor, BYTES: tl.constexpr) -> tl.tensor:
    """The words between the last multiple of BYTES and this address."""
    return (base.to(tl.int64).to(tl.int32) & (BYTES - 1)) // (4 // words_in(4, base.dtype))


@triton.jit
def as_registers(base: tl.tensor) -> tl.tensor:
    return base.to(tl.pointer_type(tl.uint32))


@triton.jit
def register_pointers(words: tl.tensor, VECTOR: tl.constexpr) -> tl.tensor:
    """One row of VECTOR registers for each pointer. The planner has proved that they are aligned to as much."""
    if VECTOR == 1:
        pointers = as_registers(listed(words))
    else:
        # Converted here, because a hint on a helper's result is lost.
        starts = tl.multiple_of(tl.reshape(words, (words.numel,)).to(tl.pointer_type(tl.uint32)), 4 * VECTOR)
        pointers = starts[:, None] + tl.arange(0, VECTOR)[None, :]
    return pointers


@triton.jit
def _partial_register(first: tl.tensor, count: tl.tensor, AT_END: tl.constexpr) -> tl.tensor:
    """Only the first `count` words of the register at this address, or the last."""
    WORDS: tl.constexpr = words_in(4, first.dtype)
    register = tl.full((), 0, tl.uint32)
    for taken in tl.static_range(WORDS - 1):
        word = tl.load(first + (WORDS - 1 - taken if AT_END else taken), taken < count, 0)
        unsigned = word.to(tl.uint8 if WORDS == 4 else tl.uint16).to(tl.uint32)
        register |= unsigned << ((WORDS - 1 - taken if AT_END else taken) * 32 // WORDS)
    return register


@triton.jit
def readable(base: tl.tensor, extent: Span, HEAD: tl.constexpr) -> Readable:
    """Without HEAD, the extent starts on a register."""
    WORDS: tl.constexpr = words_in(4, base.dtype)
    before = -(extent.first + misalignment(base, 4)) & (WORDS - 1) if HEAD else 0
    first = extent.first + before
    # An extent that ends before its first register holds no window, so nothing of it is read.
    length = tl.maximum(extent.end - first, 0)
    tail = _partial_register(base + (first + (length & -WORDS)), length & (WORDS - 1), False)
    head = _partial_register(base + first - WORDS, tl.where(length > 0, before, 0), True) if HEAD else tail
    return Readable(as_registers(base + first), length >> (WORDS // 2), -first, head, tail)


@triton.jit
def funnel(low: tl.tensor, high: tl.tensor, bits: tl.tensor) -> tl.tensor:
    """The register that starts `bits` into a pair, from 0 to 32."""
    return ((high.to(tl.uint64) << 32 | low.to(tl.uint64)) >> bits).to(tl.uint32)


@triton.jit
def place(source: Readable, offset: tl.tensor, WORDS: tl.constexpr) -> tl.tuple:
    """The register that holds the word at an offset, and how many bits into it that is."""
    position = offset + source.lead
    return position >> (WORDS // 2), ((position & (WORDS - 1)) * (32 // WORDS)).to(tl.uint32)


@triton.jit
def load_window(
    source: Readable,
    index: tl.tensor,
    bits: tl.tensor,
    mask: tl.tensor,
    COUNT: tl.constexpr,
    EARLY: tl.constexpr,
    LATE: tl.constexpr,
) -> tl.tuple:
    """COUNT registers from a `place` on, which takes one more load. Words outside the extent are anything.

    The first EARLY loads may start before the extent, and the last LATE ones may end after it. If one load may do
    either, the extent must be longer than the window.
    """
    # With the mask folded in, each load takes one comparison. LLVM would pack separate ones into a bit field.
    above, below = tl.where(mask, source.count - index, 0), tl.where(mask, index, -COUNT - 1)
    pointers = source.registers + index
    near_edge = tl.where(index < 0, source.head, source.tail)
    loaded = ()
    for ahead in tl.static_range(COUNT + 1):
        if ahead < EARLY and ahead > COUNT - LATE:
            register = tl.load(pointers + ahead, (index >= -ahead) & (above > ahead), near_edge)
        elif ahead < EARLY:
            register = tl.load(pointers + ahead, below >= -ahead, source.head)
        elif ahead > COUNT - LATE:
            register = tl.load(pointers + ahead, above > ahead, source.tail)
        else:
            register = tl.load(pointers + ahead, mask)
        loaded = loaded + (register,)
    shifted = ()
    for ahead in tl.static_range(COUNT):
        shifted = shifted + (funnel(loaded[ahead], loaded[ahead + 1], bits),)
    return shifted


@triton.jit
def permute_bytes(low: tl.tensor, high: tl.tensor, selector: tl.tensor, NATIVE: tl.constexpr) -> tl.tensor:
    """Each of the selector's four hexadecimal digits picks one of the pair's eight bytes."""
    if NATIVE and COMPILED:
        operands = [low, high, tl.zeros_like(low) + selector]
        picked = tl.inline_asm_elementwise("prmt.b32 $0, $1, $2, $3;", "=r,r,r,r", operands, tl.uint32, True, 1)
    else:
        picked = tl.zeros_like(low)
        for byte in tl.static_range(4):
            picked |= (funnel(low, high, (selector >> 4 * byte & 7) * 8) & 255) << 8 * byte
    return picked


@triton.jit
def transpose_registers(rows: tl.tuple, NATIVE: tl.constexpr) -> tl.tuple:
    """A square of words, 2 by 2 or 4 by 4, with a row in each register."""
    if len(rows) == 2:
        columns = permute_bytes(rows[0], rows[1], 0x5410, NATIVE), permute_bytes(rows[0], rows[1], 0x7632, NATIVE)
    else:
        lower = permute_bytes(rows[0], rows[1], 0x5140, NATIVE), permute_bytes(rows[2], rows[3], 0x5140, NATIVE)
        upper = permute_bytes(rows[0], rows[1], 0x7362, NATIVE), permute_bytes(rows[2], rows[3], 0x7362, NATIVE)
        columns = transpose_registers(lower, NATIVE) + transpose_registers(upper, NATIVE)
    return columns
