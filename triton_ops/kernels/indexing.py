"""From program ids to indices, and from indices to offsets, without a division instruction."""

import triton
import triton.language as tl


@triton.jit
def divide(index: tl.tensor, magic: tl.tensor, shift: tl.tensor) -> tl.tensor:
    """`index // divisor`, from `layout.division_constants(divisor)`."""
    UNSIGNED: tl.constexpr = tl.uint32 if magic.dtype == tl.int32 else tl.uint64
    value = index.to(UNSIGNED)
    return ((tl.umulhi(value, magic.to(UNSIGNED)) + value) >> shift.to(UNSIGNED)).to(magic.dtype)


@triton.jit
def locate(program: tl.tensor, grid: tl.tuple) -> tl.tuple:
    """The `(first, end)` rows and columns of a program, and which of its rows' programs it is."""
    row_count, row_step, column_count, column_span, splits, magic, shift = grid
    row_tile = divide(program, magic, shift)
    split = program - row_tile * splits
    row = row_tile * row_step
    column = split * column_span
    rows = (row, row + tl.minimum(row_step, row_count - row))
    columns = (column, column + tl.minimum(column_span, column_count - column))
    return rows, columns, split


@triton.jit
def offsets(index: tl.tensor, axes: tl.tuple, WRAP: tl.constexpr) -> tl.tensor:
    """Where a flat index over `axes` lies. Axes come innermost first, as (size, magic, shift, stride, wrap)."""
    offset = index * 0
    for position in tl.static_range(len(axes)):
        size, magic, shift, stride, wrap = axes[position]
        coordinate = index
        if position < len(axes) - 1:
            index = divide(index, magic, shift)
            coordinate -= index * size
        if WRAP:
            coordinate += tl.where(coordinate < size - wrap, wrap, wrap - size)
        offset += coordinate * stride
    return offset
