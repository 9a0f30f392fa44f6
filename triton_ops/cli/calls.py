"""A call of one op, described by layouts and not by tensors: from the command line, or from a row of a JSON file."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from triton_ops import functional
from triton_ops.layout import row_major_strides

OPS = tuple(
    sorted(
        name
        for name, value in vars(functional).items()
        if getattr(value, "__module__", None) == functional.__name__ and not name.startswith("_")
    )
)
_LIST_OPS = ("stack", "concat", "unstack_grad")
_TIE_GRADIENTS = ("amax_grad", "amin_grad")
# The argument that gives a tensor which is passed only for its shape.
_SHAPE_ARGUMENTS = {"reshape_grad": "x_shape", "expand_grad": "x_shape", "expand_as": "y_shape"}


class View(NamedTuple):
    """In elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def storage_size(self) -> int:
        extents = zip(self.shape, self.strides, strict=True)
        return self.offset + 1 + sum(max(size - 1, 0) * stride for size, stride in extents)

    @property
    def distinct_elements(self) -> int:
        return math.prod(size for size, stride in zip(self.shape, self.strides, strict=True) if stride)


def _parse_view(shape: Any, strides: Any = None, offset: Any = 0) -> View:
    for name, values in (("shape", shape), ("strides", [] if strides is None else strides), ("offset", [offset])):
        if not isinstance(values, list) or not all(type(value) is int and value >= 0 for value in values):
            raise ValueError(f"{name} {values!r} must hold integers that are not negative")
    if strides is not None and len(strides) != len(shape):
        raise ValueError(f"strides {strides} must be as long as shape {shape}")
    return View(tuple(shape), row_major_strides(shape) if strides is None else tuple(strides), offset)


def parse_dtype(name: Any) -> torch.dtype:
    dtype = getattr(torch, str(name).removeprefix("torch."), None)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"{name!r} is not a PyTorch dtype, such as float32, bfloat16 or uint8")
    return dtype


def random_values(count: int, dtype: torch.dtype, device: torch.device | str) -> Tensor:
    """Never constant: a GPU draws less power, and runs faster, on data that does not toggle."""
    if dtype.itemsize > 1 and (dtype.is_floating_point or dtype.is_complex):
        return torch.randn(count, dtype=dtype, device=device)
    # Below 120 no signed fp8 format has a NaN.
    bound = 2 if dtype == torch.bool else 120
    return torch.randint(bound, (count * dtype.itemsize,), dtype=torch.uint8, device=device).view(dtype)


@dataclass(frozen=True)
class Call:
    name: str
    op: str
    dtype: torch.dtype
    views: tuple[View, ...]
    args: Mapping[str, Any]
    count: int  # how many times the views are repeated

    def inputs(self, device: torch.device | str, fill: Callable[..., Tensor] = random_values) -> list[Tensor]:
        """`fill(count, dtype, device)` makes each storage. A tie gradient also gets its `out` and `out_grad`."""
        tensors = [fill(view.storage_size, self.dtype, device).as_strided(*view) for view in self.views * self.count]
        if self.op in _TIE_GRADIENTS:
            axis = None if self.args.get("reduce_all") else self.args.get("axis")
            out = getattr(torch, self.op.removesuffix("_grad"))(tensors[0], () if axis is None else axis, True)
            tensors += [out, fill(out.numel(), self.dtype, device).view(out.shape)]
        return tensors

    def ours(self, *inputs: Tensor) -> Any:
        function, args = getattr(functional, self.op), dict(self.args)
        if self.op in _SHAPE_ARGUMENTS:
            model = torch.empty(args.pop(_SHAPE_ARGUMENTS[self.op]), device="meta")
            inputs = (*inputs, model) if self.op == "expand_as" else (model, *inputs)
        if self.op == "sum" and "dtype" in args:
            args["dtype"] = parse_dtype(args["dtype"])
        if self.op == "contiguous" and "memory_format" in args:
            args["memory_format"] = getattr(torch, args["memory_format"], args["memory_format"])
        return function(inputs, **args) if self.op in _LIST_OPS else function(*inputs, **args)


def parse_call(row: Any) -> Call:
    """Raises ValueError unless the op accepts the call."""
    if not isinstance(row, dict) or not {"op", "dtype", "inputs"} <= row.keys():
        raise ValueError(f'{row!r} is not an object with "op", "dtype" and "inputs"')
    op, args, count = row["op"], row.get("args", {}), row.get("count", 1)
    name = str(row.get("name", op))
    try:
        if op not in OPS:
            raise ValueError(f"it is not one of the ops: {', '.join(OPS)}")
        if type(count) is not int or count < 1:
            raise ValueError(f"count {count!r} must be a positive integer")
        call = Call(name, op, parse_dtype(row["dtype"]), tuple(_parse_view(**v) for v in row["inputs"]), args, count)
        if op not in _LIST_OPS and len(call.views) * count != 1:
            raise ValueError(f"{op} takes one input, but got {len(call.views) * count}")
        if op in _SHAPE_ARGUMENTS and _SHAPE_ARGUMENTS[op] not in args:
            raise ValueError(f"{op} needs the argument {_SHAPE_ARGUMENTS[op]}")
        call.ours(*call.inputs("meta", empty_values))
    except (ValueError, TypeError, IndexError, RuntimeError) as error:
        raise ValueError(f"{name}: {error}") from None
    return call


def empty_values(count: int, dtype: torch.dtype, device: torch.device | str) -> Tensor:
    return torch.empty(count, dtype=dtype, device=device)


def read_rows(path: Path) -> list[Any]:
    try:
        rows = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read workloads from {path}: {error}") from None
    if not isinstance(rows, list) or not rows:
        raise ValueError(f"{path} must hold a list of one or more workloads")
    return rows
