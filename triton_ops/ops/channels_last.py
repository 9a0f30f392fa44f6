"""Primitives write row-major results. To give a channels-last one, an op permutes, runs, and permutes back."""

from collections.abc import Sequence

from torch import Tensor

from triton_ops.shapes import is_dense_in, is_row_major


def memory_order(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def restore(permuted: Tensor) -> Tensor:
    return permuted.movedim(-1, 1)


def has_format(x: Tensor) -> bool:
    return is_dense_in(x.shape, x.stride(), memory_order(x.dim()))


def is_kept(inputs: Sequence[Tensor]) -> bool:
    """Inputs that are row-major as well, as with one channel, do not on their own ask for channels-last."""
    if inputs[0].dim() not in (4, 5) or all(is_row_major(x.shape, x.stride()) for x in inputs):
        return False
    return all(map(has_format, inputs))
