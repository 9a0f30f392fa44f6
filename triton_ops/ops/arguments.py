"""Checks that many ops share. Every error names the op, the argument and the shapes."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from triton_ops.dtypes import HALF_DTYPES, name_of
from triton_ops.registration.library import MAX_LIST_LENGTH

# tile doubles the rank, and PyTorch's own ops stop at 64.
MAX_RANK = 32
MAX_SIZE = 2**63 - 1
# In a message, a list is cut after as many entries as the paddings of the highest rank have.
_LONG_LIST = re.compile(r"\[((?:[^][,]*,){64})[^][]*\]")


def _message(op: str, text: str) -> str:
    return _LONG_LIST.sub(r"[\1 ...]", f"phi_triton.{op}: {text}")


def fail(op: str, message: str) -> NoReturn:
    raise RuntimeError(_message(op, message))


def require(op: str, condition: Any, message: Callable[[], str]) -> None:
    """A condition that depends on a tensor's data becomes an assertion in the compiled code."""
    if condition is not True:
        torch._check(condition, lambda: _message(op, message()))


def checker(op: str, subject: Callable[[], str]) -> Callable[[Any, str], None]:
    """`require`, for several conditions whose messages start alike. Each is given with the rest of its message."""
    return lambda condition, reason: require(op, condition, lambda: f"{subject()} {reason}")


def describe(name: str, tensor: Tensor) -> str:
    return f"{name} of shape {list(tensor.shape)}"


def check_rank(op: str, name: str, shape: Sequence[int]) -> None:
    if len(shape) > MAX_RANK:
        fail(op, f"{name} has {len(shape)} axes, and the limit is {MAX_RANK}: {list(shape)}")


def check_tensor(op: str, name: str, tensor: Tensor) -> None:
    if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
        fail(op, f"{name} must be a strided tensor, not a sparse, nested or quantized one")
    if tensor.dim() > MAX_RANK:
        check_rank(op, name, tensor.shape)


def check_list_length(op: str, name: str, length: int) -> None:
    if length > MAX_LIST_LENGTH:
        fail(op, f"{name} makes a list of {length} tensors, and the limit is {MAX_LIST_LENGTH}")


def check_result_size(op: str, size: int) -> None:
    """For a size that the op works out. PyTorch itself refuses sizes that fit but whose product does not."""
    if type(size) is int and size > MAX_SIZE:
        fail(op, f"the result would have an axis of length {size}, and the limit is {MAX_SIZE}")


def check_alike(op: str, name: str, tensor: Tensor, model_name: str, model: Tensor) -> None:
    if tensor.dtype != model.dtype or tensor.device != model.device:
        fail(
            op,
            f"{describe(name, tensor)} is {tensor.dtype} on {tensor.device}, "
            f"but {describe(model_name, model)} is {model.dtype} on {model.device}",
        )


def wrap_axis(op: str, name: str, axis: int, shape: Sequence[int], rank: int | None = None) -> int:
    """Count a negative axis from the end. A 0-d tensor has one axis for this purpose."""
    rank = max(len(shape) if rank is None else rank, 1)
    if not -rank <= axis < rank:
        raise IndexError(
            f"phi_triton.{op}: {name} {axis} is out of range [{-rank}, {rank - 1}] for an input of shape {list(shape)}"
        )
    return axis % rank


def distinct_axes(op: str, name: str, axes: Sequence[int], shape: Sequence[int]) -> list[int]:
    wrapped = [wrap_axis(op, name, axis, shape) for axis in axes]
    if len(set(wrapped)) < len(wrapped):
        fail(op, f"{name} {list(axes)} repeats an axis of x of shape {list(shape)}")
    return wrapped


def check_dtype(op: str, name: str, tensor: Tensor, allowed: Collection[torch.dtype]) -> None:
    if tensor.dtype not in allowed:
        fail(op, f"{describe(name, tensor)} is {tensor.dtype}, which is not one of {', '.join(map(name_of, allowed))}")


def check_result_dtype(op: str, x: Tensor, dtype: torch.dtype, allowed: Collection[torch.dtype]) -> None:
    if dtype not in allowed:
        fail(op, f"dtype {dtype} for {describe('x', x)} is not one of {', '.join(map(name_of, allowed))}")


def default_sum_dtype(x: Tensor) -> torch.dtype:
    """As in `torch.sum`. Autocast is asked here because vmap reaches the op before autocast's own key does."""
    dtype = x.dtype
    if dtype in HALF_DTYPES and x.is_cuda and torch.is_autocast_enabled("cuda"):
        return torch.float32
    return dtype if dtype.is_floating_point or dtype.is_complex else torch.int64


def check_device(op: str, name: str, tensor: Tensor, model_name: str, model: Tensor) -> None:
    if tensor.device != model.device:
        places = f"is on {tensor.device}, but {describe(model_name, model)} is on {model.device}"
        fail(op, f"{describe(name, tensor)} {places}")


def require_shape(op: str, tensor: Tensor, shape: Sequence[int | None], message: Callable[[], str]) -> None:
    """None stands for any size."""
    require(op, tensor.dim() == len(shape), message)
    for size, wanted in zip(tensor.shape, shape, strict=True):
        require(op, wanted is None or size == wanted, message)
