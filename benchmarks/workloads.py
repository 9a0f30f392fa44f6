"""The rows of workloads.json: their inputs, our call, and the PyTorch call that gives the same result."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

import triton_ops

LARGE_BYTES = 32_000_000
REDUCTIONS = ("expand_grad", "sum", "amax", "absmax")
# Their layouts reach 128-bit accesses only through an aligned window or a shuffle in shared memory.
AWKWARD = frozenset(
    "lm_head_transpose_odd ragged_feature_concat maxsim maxsim_grad splade_pool splade_pool_grad nhwc_to_nchw_7x7 "
    "vit_patchify hwc_to_chw_u8 bias_grad_rgb_nhwc".split()
)

Result = Tensor | Sequence[Tensor]


class View(NamedTuple):
    """In elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def storage_size(self) -> int:
        return self.offset + 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))

    @property
    def distinct_elements(self) -> int:
        return math.prod(size for size, stride in zip(self.shape, self.strides, strict=True) if stride)


def _tie_gradient(x: Tensor, out: Tensor, out_grad: Tensor, axis: Sequence[int]) -> Tensor:
    """The steps of PyTorch's own backward pass for `amax`."""
    mask = x == out
    return out_grad / mask.sum(axis, keepdim=True) * mask


def _dense(x: Tensor) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format)


_PYTORCH: dict[str, Callable[..., Result]] = {
    "contiguous": lambda x: x.contiguous(),
    "expand": lambda x, shape: x.expand(shape).contiguous(),
    "expand_grad": lambda x, x_shape: x.sum_to_size(x_shape),
    "tile": lambda x, repeat_times: x.tile(repeat_times),
    "stack": lambda *x, axis: torch.stack(x, axis),
    "concat": lambda *x, axis: torch.cat(x, axis),
    "unstack": lambda x, axis: [_dense(view) for view in x.unbind(axis)],
    "split": lambda x, sections, axis: [_dense(view) for view in x.split(sections, axis)],
    "flip": lambda x, axis: x.flip(axis),
    "roll": lambda x, shifts, axis: x.roll(shifts, axis),
    "sum": lambda x, axis: x.sum(axis),
    "amax": lambda x, axis: x.amax(axis),
    "absmax": lambda x, axis: x.abs().amax(axis),
    "amax_grad": _tie_gradient,
}


def random_values(count: int, dtype: torch.dtype, device: torch.device | str) -> Tensor:
    """Never constant: a GPU draws less power, and runs faster, on data that does not toggle."""
    if dtype.itemsize == 1:
        # Below 127 no fp8 format has a NaN, so results can be compared.
        return torch.randint(0, 120, (count,), dtype=torch.uint8, device=device).view(dtype)
    return torch.randn(count, dtype=dtype, device=device)


@dataclass(frozen=True)
class Workload:
    name: str
    op: str
    dtype: torch.dtype
    views: tuple[View, ...]
    args: Mapping[str, Any]
    count: int  # how many times the views are repeated
    min_bytes: int  # one read of the input and one write of the output

    @property
    def large(self) -> bool:
        return self.min_bytes >= LARGE_BYTES

    @property
    def input_bytes(self) -> int:
        return self.count * sum(view.distinct_elements for view in self.views) * self.dtype.itemsize

    @property
    def larger_side_bytes(self) -> int:
        return max(self.input_bytes, self.min_bytes - self.input_bytes)

    def inputs(self, device: torch.device | str, fill: Callable[..., Tensor] = random_values) -> list[Tensor]:
        """The tensors that both calls take. `fill(count, dtype, device)` makes each one's storage."""
        tensors = [fill(view.storage_size, self.dtype, device).as_strided(*view) for view in self.views * self.count]
        if self.op == "amax_grad":
            out = tensors[0].amax(self.args["axis"], keepdim=True)
            tensors += [out, fill(out.numel(), self.dtype, device).view(out.shape)]
        return tensors

    def ours(self, *inputs: Tensor) -> Result:
        function = getattr(triton_ops, self.op)
        if self.op == "expand_grad":
            return function(torch.empty(self.args["x_shape"], device="meta"), *inputs)
        return function(inputs, **self.args) if self.op in ("stack", "concat") else function(*inputs, **self.args)

    def pytorch(self, *inputs: Tensor) -> Result:
        return _PYTORCH[self.op](*inputs, **self.args)


def as_list(result: Result) -> list[Tensor]:
    return [result] if isinstance(result, Tensor) else list(result)


def load(pattern: str = "") -> list[Workload]:
    """The workloads whose name or op matches a regular expression."""
    try:
        wanted = re.compile(pattern)
    except re.error as error:
        raise ValueError(f"the filter {pattern!r} is not a regular expression: {error}") from None
    rows = json.loads(Path(__file__).with_name("workloads.json").read_text(encoding="utf-8"))
    workloads = [
        Workload(
            row["name"],
            row["op"],
            getattr(torch, row["dtype"]),
            tuple(View(tuple(view["shape"]), tuple(view["strides"]), view["offset"]) for view in row["inputs"]),
            row["args"],
            row.get("count", 1),
            row["min_bytes"],
        )
        for row in rows
        if wanted.search(row["name"]) or wanted.fullmatch(row["op"])
    ]
    if not workloads:
        raise ValueError(f"the filter {pattern!r} matches none of: {', '.join(row['name'] for row in rows)}")
    return workloads
