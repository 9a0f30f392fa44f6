"""The reduction kernel. A tile's rows are outputs, and its columns run along the reduced axes.

    source [rows, columns], any strides -> result, result_ties [rows, splits]
    result[r, s] = the sum, mean, extremum or logsumexp of source[r, c], over the columns c of split s
    result_ties[r, s] = how many of those equal the extremum, the place of the first, or the sum of exponentials

A *split* is the span of columns that one program takes. With several, another launch reduces them in turn.
"""

import triton
import triton.language as tl

from triton_ops.ops.reduce.arguments import Labelling, Loop, Operation
from triton_ops.ops.reduce.kernel.exponentials import exponential, finite, label_loss, rows_to_read
from triton_ops.ops.reduce.kernel.indices import after_trip, attains, earlier, nowhere, place_of
from triton_ops.ops.reduce.kernel.trips import (
    find_stragglers,
    first_columns,
    load_stragglers,
    load_trip,
    spread,
    straggler_columns,
    straggler_ties,
)
from triton_ops.tiling.arguments import Grid, Span, Walk
from triton_ops.tiling.kernel.indexing import locate
from triton_ops.tiling.kernel.numerics import count_true, decode, encode, quotient, row_maximum
from triton_ops.tiling.kernel.pairs import COMPILED, decode_pairs, encode_pairs, extremum_of_pairs
from triton_ops.tiling.kernel.shuffle import dealt
from triton_ops.tiling.kernel.tiles import store_tile


@triton.jit
def _oriented(value: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    """Map values so that every extremum is a maximum. Applied to that maximum, it gives the result."""
    if KIND == "absmax":
        value = tl.abs(value)
    elif KIND == "amin":
        value = value * -1.0 if value.dtype.is_floating() else ~value
    return value


@triton.jit
def _terms(words: tl.tensor, op: Operation, PAIRED: tl.constexpr) -> tl.tensor:
    value = decode_pairs(words, op.source, PAIRED)
    if op.term != op.source:
        value = decode(encode(value, op.term), op.term)
    if (op.kind == "sum" or op.kind == "mean") and value.dtype.is_int():
        value = value.to(tl.int64)
    return _oriented(value, op.kind)


@triton.jit
def _combined(one: tl.tensor, other: tl.tensor, ADDING: tl.constexpr) -> tl.tensor:
    return one + other if ADDING else tl.maximum(one, other, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _of_tiles(tiles: tl.tuple, op: Operation, ADDING: tl.constexpr, PAIRED: tl.constexpr) -> tl.tensor:
    """Tiles of words, combined lane by lane."""
    if PAIRED and COMPILED and not ADDING:
        value = _terms(extremum_of_pairs(tiles, op.kind, op.source), op, True)
    else:
        value = _terms(tiles[0], op, PAIRED)
        for part in tl.static_range(1, len(tiles)):
            value = _combined(value, _terms(tiles[part], op, PAIRED), ADDING)
    return value


@triton.jit
def _equal(tiles: tl.tuple, extremum: tl.tensor, op: Operation, PAIRED: tl.constexpr) -> tl.tuple:
    flags = ()
    for part in tl.static_range(len(tiles)):
        flags = flags + (_terms(tiles[part], op, PAIRED) == extremum,)
    return flags


@triton.jit
def _narrowed(tile: tl.tensor, FACTOR: tl.constexpr, ADDING: tl.constexpr) -> tl.tensor:
    """Combine each FACTOR neighbouring columns, at most 16. One thread holds them, and then needs one accumulator."""
    for level in tl.static_range(1, 5):
        if FACTOR >> level > 0:
            even, odd = tl.split(tl.reshape(tile, (tile.shape[0], tile.shape[1] // 2, 2)))
            tile = _combined(even, odd, ADDING)
    return tile


@triton.jit
def _of_rows(tile: tl.tensor, ADDING: tl.constexpr) -> tl.tensor:
    if tile.shape[1] > 1:
        tile = tl.sum(tile, 1, keep_dims=True) if ADDING else row_maximum(tile)
    return tile


@triton.jit
def _exponentials(
    tiles: tl.tuple, weights: tl.tuple, maximum: tl.tensor, op: Operation, PAIRED: tl.constexpr
) -> tl.tensor:
    """Their sum, lane by lane."""
    for part in tl.static_range(len(tiles)):
        term = exponential(_terms(tiles[part], op, PAIRED), maximum)
        if weights is not None:
            term *= decode(weights[part], op.term)
        if part == 0:
            total = term
        else:
            total += term
    return total


@triton.jit
def reduce(
    source: tl.tensor,
    source_ties: tl.tensor,
    result: tl.tensor,
    result_ties: tl.tensor,
    maxima: tl.tensor,
    labels: tl.tensor,
    logits: tl.tensor,
    grid: Grid,
    source_walk: Walk,
    result_walk: Walk,
    divisor: tl.tensor,
    padding: tl.tensor,
    place_axes: tl.tuple,
    labelling: Labelling,
    leftover: tl.tensor,
    op: Operation,
    loop: Loop,
    first_program: tl.tensor,
) -> None:
    """Reduce a span of columns into column `split` of `result`.

    With `result_ties`, also count the elements that equal the extremum. With `source_ties`, each element stands
    for that many: this is how a later launch combines the splits of the first. If `op` is indexed, those two hold
    places instead: see `kernel.indices`. For a logsumexp they hold sums of exponentials, and with `labels` the
    result is a loss: see `kernel.exponentials`.
    """
    rows, columns, split = locate(first_program + tl.program_id(0), grid)
    ADDING: tl.constexpr = op.kind == "sum" or op.kind == "mean"
    SOFT: tl.constexpr = op.kind == "logsumexp" or op.kind == "exponentials"
    identity = _terms(tl.full((1, 1), op.identity, source.dtype.element_ty), op, False)
    total = tl.broadcast_to(identity, (loop.rows, loop.columns // loop.held))
    ties = tl.full(total.shape, 0, tl.int32 if source_ties is None else tl.int64)
    if op.indexed:
        place = nowhere(tl.full(total.shape, 0, divisor.dtype))
    if SOFT:
        total, ties = finite(total), tl.zeros_like(total)
    reading, end = rows, columns.end
    if labels is not None and source_ties is None:
        reading = rows_to_read(labels, labelling, source_walk, rows, loop)
        end = tl.where(tl.max(reading.end, 0) > 0, end, 0)
    if loop.stragglers > 0:
        places, present = find_stragglers(source_walk, grid, reading, columns, leftover, loop)
        stragglers = load_stragglers(source, places, present, padding)
    padded = columns.first - columns.end
    first = columns.first
    while first < end:
        tiles = load_trip(source, source_walk, reading, Span(first, columns.end), padding, loop)
        updated = _combined(total, _narrowed(_of_tiles(tiles, op, ADDING, loop.paired), loop.held, ADDING), ADDING)
        if op.indexed:
            values, trip = (), Span(first, columns.end)
            for part in tl.static_range(loop.depth):
                values = values + dealt(_terms(tiles[part], op, loop.paired), loop.held)
            if source_ties is None:
                lanes = first_columns(source_walk, rows, trip, loop, loop.held)
                place = after_trip(place, total, updated, values, lanes, place_axes, loop.step, loop.held)
            else:
                given = load_trip(source_ties, source_walk, rows, trip, 0, loop)
                place = tl.where(attains(total, updated), place, nowhere(place))
                for part in tl.static_range(loop.depth):
                    place = earlier(place, values[part], given[part].to(place.dtype), updated)
        elif SOFT:
            updated = finite(updated)
            sums = None
            if source_ties is not None:
                sums = load_trip(source_ties, source_walk, rows, Span(first, columns.end), 0, loop)
            added = _exponentials(tiles, sums, spread(updated, loop), op, loop.paired)
            ties = ties * exponential(total, updated) + _narrowed(added, loop.held, True)
        elif result_ties is not None:
            tied = _equal(tiles, spread(updated, loop), op, loop.paired)
            ties = tl.where(updated > total, 0, ties)
            if source_ties is None:
                ties += _narrowed(count_true(tied), loop.held, True)
            else:
                weights = load_trip(source_ties, source_walk, rows, Span(first, columns.end), 0, loop)
                for part in tl.static_range(loop.depth):
                    ties += _narrowed(tl.where(tied[part], weights[part], 0), loop.held, True)
        total = updated
        first += loop.step * loop.depth
        padded += loop.columns * loop.depth

    # Peeled rows have a straggler for each vector, which joins it before threads exchange anything.
    reduced = total if loop.peeled else _of_rows(total, ADDING)
    if loop.stragglers > 0:
        reduced = _combined(reduced, _of_tiles(stragglers, op, ADDING, False), ADDING)
    reduced = _of_rows(reduced, ADDING)
    if op.indexed:
        place = tl.where(attains(total, reduced), place, nowhere(place))
        if loop.stragglers > 0:
            end_columns = straggler_columns(source_walk, rows, columns, places)
            for part in tl.static_range(loop.stragglers):
                value = _terms(stragglers[part], op, False)
                place = earlier(place, value, place_of(end_columns[part], place_axes), reduced)
        index = tl.min(place, 1, keep_dims=True)
        # Padding attains only the identity, and then so does the first element.
        index = tl.where(reduced == identity, 0, index)
        store_tile(result_ties, result_walk, rows, Span(split, split + 1), index.to(tl.int64))
    elif SOFT:
        reduced = finite(reduced)
        ties *= exponential(total, reduced)
        if not loop.peeled:
            ties = _of_rows(ties, True)
        if loop.stragglers > 0:
            ties += _exponentials(stragglers, None, reduced, op, False)
        count = _of_rows(ties, True)
        if op.kind == "logsumexp":
            if labels is None:
                top, reduced = reduced, reduced + tl.log(count)
            else:
                top, count, reduced = label_loss(labels, logits, labelling, rows, divisor, reduced, count)
            if maxima is not None:
                store_tile(maxima, result_walk, rows, Span(split, split + 1), encode(top, op.term))
        if result_ties is not None:
            store_tile(result_ties, result_walk, rows, Span(split, split + 1), encode(count, op.term))
    elif result_ties is not None:
        count = tl.sum(tl.where(total == reduced, ties, 0).to(divisor.dtype), 1, keep_dims=True)
        if source_ties is None:
            # Taking the padding out here spares the loop a mask.
            count -= tl.where(reduced == identity, padded, 0)
        if loop.stragglers > 0:
            added = straggler_ties(_equal(stragglers, reduced, op, False), present, reduced == identity, loop)
            count += tl.sum(added, 1, keep_dims=True)
        store_tile(result_ties, result_walk, rows, Span(split, split + 1), count.to(tl.int64))
    if op.kind == "mean":
        reduced = quotient(reduced, divisor)
    words = encode_pairs(_oriented(reduced, op.kind), op.result, loop.paired)
    store_tile(result, result_walk, rows, Span(split, split + 1), words)
