"""Lays out the arguments that all the fp8 kernels take."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from triton_ops.ops.fp8.arguments import Matrix, Recipe, Work
from triton_ops.ops.fp8.plan.matrices import Matrices
from triton_ops.tiling.arguments import ABSENT, INTEGER, Access, Const, Pointer, WalkAxis, constant
from triton_ops.tiling.grids import Edge, grid_signature
from triton_ops.tiling.launch import Binary, Launch, once_a_kind
from triton_ops.tiling.layout import ceil_div, division_constants, index_bits
from triton_ops.tiling.operands import Operand, Pattern, axes_integers
from triton_ops.tiling.pieces import Sharing, Slots, pack
from triton_ops.tiling.tracks import count
from triton_ops.tiling.varying import Integer, Varying, largest, per_piece, piecewise, total


class Use(NamedTuple):
    """A tensor as one launch reaches it."""

    matrices: Matrices
    operand: Operand
    access: Access


class _Shape(NamedTuple):
    """What a binary knows of a `Use`."""

    pattern: Pattern
    access: Access
    batch_rank: int
    own: bool  # each piece has its own pointer


def _batch_signature(rank: int) -> tuple[WalkAxis, ...]:
    unused = Const(0)
    inner = WalkAxis(INTEGER, INTEGER, INTEGER, INTEGER, unused)
    return (*[inner] * (rank - 1), WalkAxis(unused, unused, unused, INTEGER, unused))


@once_a_kind
def _binary(
    kernel: str, recipe: Recipe, num_warps: int, bits: int, roles: tuple[tuple[_Shape, ...], ...], sharing: Sharing
) -> Binary:
    """`roles` are the source, targets, scales and maxima of `Work`."""
    slots, own_count = Slots(sharing), sum(shape.own for shape in chain(*roles))
    own: list[Pointer] = []
    common: list[Pointer] = []

    def matrix(shape: _Shape) -> Matrix:
        pointer = Const(len(own) if shape.own else own_count + len(common))
        (own if shape.own else common).append(shape.pattern.pointer(shape.access))
        return Matrix(pointer, *slots.of((_batch_signature(shape.batch_rank), shape.pattern.walk(shape.access))))

    grid, programs = slots.of((grid_signature(Edge.of(recipe.rows)), (INTEGER,) * 3))
    (source,), values, scales, maxima = (tuple(map(matrix, shapes)) for shapes in roles)
    counts = slots.of(((INTEGER, INTEGER),) * len(scales)) if kernel == "quantize" else ()
    work = Work(grid, programs, source, *[each or ABSENT for each in (values, scales, maxima, counts)])
    signature = ((tuple(own),) * sharing.length, tuple(common), slots.entries, slots.shared, work, constant(recipe))
    return Binary(kernel, num_warps, bits, (recipe.rows, recipe.columns), signature)


class Pass(NamedTuple):
    """One launch, over the tiles of `source`."""

    kernel: str
    recipe: Recipe
    num_warps: int
    pieces: int
    extents: Sequence[Integer]  # the rows and columns to cover, which may be more than the source's
    source: Use
    values: Sequence[Use] = ()
    scales: Sequence[Use] = ()
    maxima: Sequence[Use] = ()
    scale_counts: Sequence[Integer] = ()
    least_bits: int = 32

    def launch(self, bytes_read: Integer, bytes_written: Integer, compact: bool, trips: int = 1) -> Launch:
        """A program covers `trips` tiles along the columns. `compact` is as for `pack`."""
        kernel, recipe, num_warps, pieces, extents, source, values, scales, maxima, scale_counts, least_bits = self
        roles, span = ((source,), values, scales, maxima), recipe.columns * trips
        uses, matrices = list(chain(*roles)), count(source.matrices.batch)
        splits = ceil_div(extents[1], span)
        programs = ceil_div(extents[0], recipe.rows) * splits
        reach = max([use.operand.largest_index + use.matrices.batch_reach for use in uses])
        bits = max(index_bits(max(reach, total(programs * matrices, pieces), largest(extents[1]) + span)), least_bits)

        integers = [*source.matrices.sizes, span, splits, *piecewise(division_constants, splits, bits)]
        # With one matrix every quotient is 0. Saying so the same way for each piece saves parameters.
        integers += (0, 0, bits - 1) if matrices == 1 else (programs, *piecewise(division_constants, programs, bits))
        for use in uses:
            integers += axes_integers(use.matrices.batch, False, False, bits)
            integers += use.operand.integers(use.access, bits)
        all_programs, sharing, packed = pack(programs * matrices, [*integers, *scale_counts], pieces, compact)

        # A kernel takes at least one pointer of each sort.
        listed = [use for use in uses if type(use.matrices.position) is Varying] or [source]
        own_ids = set(map(id, listed))
        rows = list(zip(*[per_piece(use.matrices.position, pieces) for use in listed], strict=True))
        positions = (
            *chain(*rows, *[rows[-1]] * (sharing.length - pieces)),
            *[use.matrices.position for use in uses if id(use) not in own_ids],
        )
        shapes = tuple(
            tuple(
                [_Shape(use.operand.pattern, use.access, len(use.matrices.batch), id(use) in own_ids) for use in role]
            )
            for role in roles
        )
        return Launch(
            _binary(kernel, recipe, num_warps, bits, shapes, sharing),
            all_programs,
            positions,
            packed,
            total(bytes_read, pieces),
            total(bytes_written, pieces),
            tuple([(use.operand, use.access) for use in (source, *values)]),
            trips,
        )
