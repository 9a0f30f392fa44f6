"""What `reduce` needs to say where an extremum first lies. A *place* counts a segment's elements in row-major order.

    source [rows, columns], any strides -> result, indices [rows]
    indices[r] = the least place(c) among the c where source[r, c] is NaN or equals result[r]

Columns follow memory, so `place(c)` is c only where the reduced axes lie in row-major order.
"""

import triton
import triton.language as tl

from triton_ops.tiling.kernel.indexing import offsets


@triton.jit
def nowhere(place: tl.tensor) -> tl.tensor:
    """Later than any place."""
    return tl.full(place.shape, (1 << (place.dtype.primitive_bitwidth - 1)) - 1, place.dtype)


@triton.jit
def attains(value: tl.tensor, maximum: tl.tensor) -> tl.tensor:
    """`maximum` is that of `value` and others, so it is NaN if `value` is."""
    return (value == maximum) | (value != value)


@triton.jit
def _just_below(maximum: tl.tensor) -> tl.tensor:
    """A float attains the maximum unless it is at most this. That takes one comparison where `attains` takes two."""
    BITS: tl.constexpr = maximum.dtype.primitive_bitwidth
    bits = maximum.to(tl.int32 if BITS == 32 else tl.int64, bitcast=True)
    below = tl.where(maximum > 0, bits - 1, (bits | -(1 << (BITS - 1))) + 1).to(maximum.dtype, bitcast=True)
    return tl.where(maximum != maximum, float("inf"), below)


@triton.jit
def place_of(column: tl.tensor, place_axes: tl.tuple) -> tl.tensor:
    """There are `place_axes` only if columns do not come in row-major order."""
    return column if place_axes is None else offsets(column, place_axes, False)


@triton.jit
def earlier(place: tl.tensor, value: tl.tensor, its_place: tl.tensor, maximum: tl.tensor) -> tl.tensor:
    return tl.where(attains(value, maximum), tl.minimum(place, its_place), place)


@triton.jit
def after_trip(
    place: tl.tensor,
    before: tl.tensor,
    after: tl.tensor,
    values: tl.tuple,
    columns: tl.tensor,
    place_axes: tl.tuple,
    STEP: tl.constexpr,
    HELD: tl.constexpr,
) -> tl.tensor:
    """Each lane's place, once a trip has raised its maximum from `before` to `after`.

    `values` are the trip's tiles, each `dealt`, and `columns` are those of the first.
    """
    DEPTH: tl.constexpr = len(values) // HELD
    if place_axes is None:
        bound = _just_below(after) if after.dtype.is_floating() else after
        # From the last value back, each costs a choice between constants.
        ahead = tl.full(after.shape, (DEPTH - 1) * STEP + HELD - 1, tl.int32)
        for part in tl.static_range(DEPTH - 1, -1, -1):
            for lane in tl.static_range(HELD - 1, -1, -1):
                value = values[part * HELD + lane]
                ahead = tl.where(
                    value <= bound if after.dtype.is_floating() else value < bound, ahead, part * STEP + lane
                )
        place = tl.where(attains(before, after), place, columns + ahead)
    else:
        place = tl.where(attains(before, after), place, nowhere(place))
        for part in tl.static_range(DEPTH):
            for lane in tl.static_range(HELD):
                its_place = place_of(columns + (part * STEP + lane), place_axes)
                place = earlier(place, values[part * HELD + lane], its_place, after)
    return place
