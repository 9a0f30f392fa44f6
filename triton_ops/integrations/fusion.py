"""`fuse_copies`: let Inductor see through the primitives that only move data."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from triton_ops import reference
from triton_ops.compile_cache import key_compile_cache
from triton_ops.ops.reductions import ORDERED_DTYPES
from triton_ops.primitives.copies import Copy, FlatRoll, Roll, ScatterSlice, TakeSlice
from triton_ops.primitives.lists import Cut, Join
from triton_ops.primitives.reductions import Expand
from triton_ops.registration import NAMESPACE, Primitive
from triton_ops.shapes import inverse_order, is_certain, is_known

_KEY = "fuse_copies"


def _fresh(x: Tensor) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format)


def _reversed(x: Tensor, steps: Sequence[int]) -> Tensor:
    return x.flip([axis for axis, step in enumerate(steps) if is_known(step < 0)])


def _take_slice(x: Tensor, starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]) -> Tensor:
    return _fresh(_reversed(reference.ascending_slice(x, starts, steps, shape), steps))


def _scatter_slice(x: Tensor, starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]) -> Tensor:
    x = _reversed(x, steps)
    for axis, (start, step, size) in enumerate(zip(starts, steps, shape, strict=True)):
        length = x.shape[axis]
        if not is_certain(length == size):
            first = start + (length - 1) * step if is_known(step < 0) else start
            zeros = x.new_zeros((*x.shape[:axis], size, *x.shape[axis + 1 :]))
            x = zeros.slice_scatter(x, axis, first, first + length * abs(step), abs(step))
    return _fresh(x)


def _roll(x: Tensor, shifts: Sequence[int]) -> Tensor:
    for axis, shift in enumerate(shifts):
        if not is_certain(shift == 0):
            x = x.roll(shift, axis)
    return _fresh(x)


def _flat_roll(x: Tensor, shift: int, order: Sequence[int]) -> Tensor:
    return _fresh(x.permute(list(order)).roll(shift).permute(inverse_order(order)))


_DECOMPOSITIONS: dict[type[Primitive], Callable[..., Any]] = {
    Copy: lambda x, shape: _fresh(x).view(shape),
    Expand: lambda x, shape: _fresh(x.expand(shape)),
    TakeSlice: _take_slice,
    ScatterSlice: _scatter_slice,
    Roll: _roll,
    FlatRoll: _flat_roll,
    Join: lambda *arguments: _fresh(reference.join(*arguments)),
    Cut: lambda *arguments: [_fresh(view) for view in reference.cut_views(*arguments)],
}


def _is_on() -> bool:
    """The cache's key is the only record of the setting, so the two cannot disagree."""
    from torch._inductor import config

    return config.unsafe_marked_cacheable_functions.get(f"{NAMESPACE}.{_KEY}") == "on"


def _decompose(primitive: type[Primitive], *arguments: Any) -> Any:
    tensors = [x for x in primitive.tensors_and_options(arguments)[0] if x is not None]
    # Inductor generates no code for complex numbers, and not on every GPU for the other dtypes.
    if _is_on() and tensors[0].dtype in ORDERED_DTYPES and not all(is_known(x.numel() == 0) for x in tensors):
        return _DECOMPOSITIONS[primitive](*arguments)
    return NotImplemented


@functools.cache
def _register_decompositions() -> None:
    """They run while both passes are traced, so a backward pass that is compiled later has the same setting."""
    from torch._inductor import decomposition, lowering

    for primitive in _DECOMPOSITIONS:
        lowering.make_fallback(primitive.op, warn=False, override_decomp=True)
        decomposition.decompositions[primitive.op] = functools.partial(_decompose, primitive)
    decomposition.fast_random_decomps.cache_clear()


class FusionSwitch:
    """A setting that is already in force. At the end of a `with` block, the one before it returns."""

    def __init__(self, enabled: bool) -> None:
        self._enabled, self._previous = enabled, _is_on()
        self.__enter__()

    def __enter__(self) -> None:
        _set(self._enabled)

    def __exit__(self, *error: Any) -> None:
        _set(self._previous)


def _set(enabled: bool) -> None:
    if enabled:
        _register_decompositions()
    key_compile_cache(_KEY, "on" if enabled else "off")


def fuse_copies(enabled: bool = True) -> FusionSwitch:
    """In what Inductor compiles from now on, fuse our copy ops with their neighbours in place of launching them.

    It lasts until the next call, or to the end of a `with` block. Code that is already compiled stays as it is.
    """
    if not isinstance(enabled, bool):
        raise TypeError(f"phi_triton.fuse_copies: enabled must be a bool, not {enabled!r}")
    return FusionSwitch(enabled)
