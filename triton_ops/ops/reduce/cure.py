"""ATen's extrema with our gradient, which has the strides, and saves the tensors, that PyTorch's has and saves.

Inductor's backward pass looks for a half-type extremum among differently rounded values, and may divide by no ties.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from triton_ops._compat.autograd import GradientModes, autograd_function, strided
from triton_ops._compat.checkpoints import has_saved_tensor_hooks
from triton_ops._compat.tensors import untracked
from triton_ops.dtypes import FLOAT_DTYPES
from triton_ops.ops.aten import Cure, accepted, need, need_tensor
from triton_ops.ops.copy.conversion import Cast
from triton_ops.ops.reduce.axes import reduced_axes, with_kept_axes
from triton_ops.ops.reduce.plan.ties import LONGEST_UNCOUNTED_SEGMENT
from triton_ops.ops.reduce.reductions import CountedExtremum, Reduce
from triton_ops.ops.reduce.ties import TieGradient
from triton_ops.ops.torch_layouts import from_order, in_order, tie_gradient_order
from triton_ops.registration import keep
from triton_ops.shapes import is_certain

aten = torch.ops.aten


class Extremum(NamedTuple):
    kind: str  # amax or amin
    axes: Sequence[int]
    keepdim: bool
    nan_equal: bool = False  # NaNs share the gradient, as in `max()` and the norms

    def of(self, x: Tensor) -> Tensor:
        return _apply(self, GradientModes.current(), x)

    def gradient(self, axes: Sequence[int]) -> TieGradient:
        return TieGradient(sorted(axes), self.nan_equal, absolute=False)


def forward(ctx: Any, extremum: Extremum, modes: GradientModes, x: Tensor) -> Tensor:
    kind, axes, keepdim, nan_equal = extremum
    length = math.prod([x.shape[axis] for axis in axes])
    # A checkpoint's rerun may be PyTorch's, which saves no counts.
    uncounted = nan_equal or has_saved_tensor_hooks() or is_certain(length <= LONGEST_UNCOUNTED_SEGMENT)
    with modes.below_autograd(), untracked():
        results = [Reduce(kind, axes, keepdim, x.dtype)(x)] if uncounted else CountedExtremum(kind, axes, keepdim)(x)
    ctx.options = tuple(extremum)
    ctx.set_materialize_grads(False)
    keep(ctx, x, *results)
    return results[0]


def backward(ctx: Any, gradient: Tensor | None) -> tuple[None, None, Tensor | None]:
    if gradient is None:
        return None, None, None
    extremum, (x, out, *counts) = Extremum(*ctx.options), ctx.saved_tensors
    out, gradient, *counts = (
        with_kept_axes(each, x.dim(), extremum.axes) for each in (out.detach(), strided(gradient), *counts)
    )
    order = tie_gradient_order(x, out, gradient)
    tensors = [in_order(each, order) for each in (x.detach(), out, gradient, *counts)]
    primitive = extremum.gradient([order.index(axis) for axis in extremum.axes])
    return None, None, from_order(primitive(*tensors, *([] if counts else [None])), order)


def jvp(ctx: Any, _extremum: None, _modes: None, tangent: Tensor) -> Tensor:
    extremum, (x, out, *counts) = Extremum(*ctx.options), ctx.saved_tensors
    return extremum.gradient(extremum.axes).transposed(tangent, x, out, counts[0] if counts else None, extremum.keepdim)


_apply = autograd_function("PhiTritonExtremum", forward, backward, jvp)


def axes_of(x: Tensor, dim: Any, dtypes: Collection[torch.dtype]) -> list[int]:
    need_tensor(x, dtypes)
    return accepted(reduced_axes, "", x, [dim] if isinstance(dim, int) else dim, dtypes)


def _extremum(kind: str, x: Tensor, dim: Any = None, keepdim: bool = False, nan_equal: bool = False) -> Tensor:
    return Extremum(kind, axes_of(x, dim, FLOAT_DTYPES), keepdim, nan_equal).of(x)


def _aminmax(x: Tensor, *, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, ...]:
    return tuple(_extremum(kind, x, dim, keepdim) for kind in ("amin", "amax"))


def _norm(x: Tensor, order: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    need(type(order) is float and math.isinf(order))
    need_tensor(x, FLOAT_DTYPES)
    x = x if dtype is None else x.to(dtype)
    return _extremum("amax" if order > 0 else "amin", x.abs(), dim, keepdim, nan_equal=True)


def _distance(x: Tensor, y: Tensor, order: Any = 2) -> Tensor:
    need(type(order) is float and math.isinf(order))
    return _norm(x - y, order)


def _on_stored(theirs: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    """PyTorch's kernel, whose gradient looks for the result among the inputs. Both passes then read the same ones."""
    stored = [Cast(x.dtype)(x) if isinstance(x, Tensor) and x.is_floating_point() else x for x in arguments]
    return theirs(*stored, **named)


def _scatter(theirs: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    need(arguments[4] in ("amax", "amin"))
    return _on_stored(theirs, *arguments, **named)


_NAMES = ("amax", "amin", "max", "min")


def _instead(function: Callable[..., Any], *first: Any, **options: Any) -> Cure:
    def call(theirs: Any, *arguments: Any, **named: Any) -> Any:
        return function(*first, *arguments, **options, **named)

    # Ours would reduce across ranks at once, where PyTorch leaves that pending.
    return Cure(_NAMES, call, sharded=_on_stored)


_NORMS = (aten.norm.Scalar, aten.norm.ScalarOpt_dim, aten.norm.ScalarOpt_dtype, aten.norm.ScalarOpt_dim_dtype)
CURES = {
    aten.amax.default: _instead(_extremum, "amax"),
    aten.amin.default: _instead(_extremum, "amin"),
    aten.max.default: _instead(_extremum, "amax", nan_equal=True),
    aten.min.default: _instead(_extremum, "amin", nan_equal=True),
    aten.aminmax.default: _instead(_aminmax),
    aten.dist.default: _instead(_distance),
    **dict.fromkeys((aten.linalg_vector_norm.default, *_NORMS), _instead(_norm)),
    **dict.fromkeys((aten.median.default, aten.nanmedian.default), Cure(_NAMES, _on_stored)),
    **dict.fromkeys((aten.scatter_reduce.two, aten.index_reduce.default), Cure(_NAMES, _scatter)),
}
