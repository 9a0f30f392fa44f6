"""Each primitive in plain PyTorch, for tensors that the kernels do not serve. Results are fresh and row-major."""

from collections.abc import Sequence

import torch
from torch import Tensor

from triton_ops.shapes import inverse_order

_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}
_HALF_TYPES = (torch.float16, torch.bfloat16)


def _words(x: Tensor) -> Tensor:
    """PyTorch's flip and roll lack some dtypes, and integers are sure to keep every bit."""
    return x.view(_WORDS[x.itemsize])


def _row_major(x: Tensor) -> Tensor:
    """For a fresh tensor. Unlike `contiguous` alone, this also resets the strides of axes of size 1."""
    return x.contiguous().view(-1).view(x.shape).detach()


def copy(x: Tensor, shape: Sequence[int]) -> Tensor:
    out = x.new_empty(shape)
    _words(out).view(x.shape).copy_(_words(x))
    return out


def expand(x: Tensor, shape: Sequence[int]) -> Tensor:
    out = x.new_empty(shape)
    _words(out).copy_(_words(x))
    return out


def ascending_slice(x: Tensor, starts: Sequence[int], steps: Sequence[int], lengths: Sequence[int]) -> Tensor:
    """A view of the elements that a slice takes, whichever way it takes them."""
    for axis, (start, step, length) in enumerate(zip(starts, steps, lengths, strict=True)):
        first = start if step > 0 else start + (length - 1) * step
        x = torch.ops.aten.slice(x, axis, first, first + length * abs(step), abs(step))
    return x


def _descending_axes(steps: Sequence[int]) -> list[int]:
    return [axis for axis, step in enumerate(steps) if step < 0]


def take_slice(x: Tensor, starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]) -> Tensor:
    return _row_major(ascending_slice(_words(x), starts, steps, shape).flip(_descending_axes(steps)).view(x.dtype))


def scatter_slice(x: Tensor, starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]) -> Tensor:
    out = x.new_empty(shape)
    ascending_slice(_words(out).zero_(), starts, steps, x.shape).copy_(_words(x).flip(_descending_axes(steps)))
    return out


def roll(x: Tensor, shifts: Sequence[int]) -> Tensor:
    axes = [axis for axis, shift in enumerate(shifts) if shift]
    if not axes:
        return copy(x, x.shape)
    return _row_major(_words(x).roll([shifts[axis] for axis in axes], axes).view(x.dtype))


def flat_roll(x: Tensor, shift: int, order: Sequence[int]) -> Tensor:
    rolled = _words(x).permute(list(order)).roll(shift).view(x.dtype)
    return _row_major(rolled.permute(inverse_order(order)))


def join(pieces: Sequence[Tensor | None], axis: int, lengths: Sequence[int] | None) -> Tensor:
    model = next(piece for piece in pieces if piece is not None)

    def zeros(position: int) -> Tensor:
        shape = list(model.shape)
        if lengths is not None:
            shape[axis] = lengths[position]
        return model.new_zeros(shape)

    filled = [zeros(position) if piece is None else piece for position, piece in enumerate(pieces)]
    # Autocast refuses a list of the other half type.
    with torch.autocast("cpu", enabled=False):
        return (torch.stack if lengths is None else torch.cat)(filled, axis)


def row_major_join(pieces: Sequence[Tensor | None], axis: int, lengths: Sequence[int] | None) -> Tensor:
    dtype = next(piece.dtype for piece in pieces if piece is not None)
    return _row_major(join([None if piece is None else _words(piece) for piece in pieces], axis, lengths).view(dtype))


def cut_views(x: Tensor, axis: int, lengths: Sequence[int] | None, wanted: Sequence[int] | None) -> list[Tensor]:
    views = x.unbind(axis) if lengths is None else x.split_with_sizes(lengths, axis)
    return list(views) if wanted is None else [views[position] for position in wanted]


def cut(x: Tensor, axis: int, lengths: Sequence[int] | None, wanted: Sequence[int] | None) -> list[Tensor]:
    return [copy(view, view.shape) for view in cut_views(x, axis, lengths, wanted)]


def reduce(x: Tensor, kind: str, axes: Sequence[int], keepdim: bool, dtype: torch.dtype) -> Tensor:
    if not axes:
        # To PyTorch, no axes means all of them.
        x, axes, keepdim = x.unsqueeze(0), [0], False
    if dtype == torch.complex32 or x.dtype == torch.complex32:
        return reduce(x.to(dtype).to(torch.complex64), kind, axes, keepdim, torch.complex64).to(dtype)
    if kind in ("sum", "mean"):
        # PyTorch's own half-precision sum rounds partial results when it runs on several threads.
        accumulator = torch.float32 if dtype in _HALF_TYPES else dtype
        terms = x.to(dtype) if dtype in _HALF_TYPES else x
        return _row_major(getattr(terms, kind)(axes, keepdim, dtype=accumulator).to(dtype))
    return _row_major(x.abs().amax(list(axes), keepdim) if kind == "absmax" else getattr(x, kind)(axes, keepdim))


def with_kept_axes(per_slice: Tensor, rank: int, axes: Sequence[int]) -> Tensor:
    """A reduction's result, or its gradient, as a view that broadcasts against the input."""
    if per_slice.dim() < rank:
        for axis in sorted(axes):
            per_slice = per_slice.unsqueeze(axis)
    return per_slice


def tie_mask(x: Tensor, out: Tensor, axes: Sequence[int], nan_equal: bool, absolute: bool) -> Tensor:
    out = with_kept_axes(out, x.dim(), axes)
    mask = (x.abs() if absolute else x) == out
    return mask | (x.isnan() & out.isnan()) if nan_equal else mask


def counted_extremum(x: Tensor, kind: str, axes: Sequence[int], keepdim: bool) -> tuple[Tensor, Tensor]:
    out = reduce(x, kind, axes, keepdim, x.dtype)
    return out, reduce(tie_mask(x, out, axes, False, kind == "absmax"), "sum", axes, keepdim, torch.int64)


def tie_gradient(
    x: Tensor,
    out: Tensor,
    out_grad: Tensor,
    counts: Tensor | None,
    axes: Sequence[int],
    nan_equal: bool,
    absolute: bool,
) -> Tensor:
    mask = tie_mask(x, out, axes, nan_equal, absolute)
    if counts is None:
        counts = reduce(mask, "sum", axes, True, torch.int64)
    counts, gradient = (with_kept_axes(tensor, x.dim(), axes) for tensor in (counts, out_grad))
    if x.is_floating_point():
        share = gradient.to(torch.promote_types(x.dtype, torch.float32)) / counts
    else:
        share = gradient.to(torch.int64).div(counts.clamp(min=1), rounding_mode="trunc")
    result = torch.where(mask, share.to(x.dtype), (share * 0).to(x.dtype))
    return _row_major(result * x.sign() if absolute else result)
