"""The bytes that a sum by index moves, counted from the index's values. Its plan cannot know them, nor can the tracer.

A test holds these counts to the accesses that the kernels make in the interpreter.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from benchmarks.workloads import Workload
from triton_ops.ops.index.arguments import Chunks, Shape
from triton_ops.tiling.arguments import Pointer
from triton_ops.tiling.launch import Launch


def index_values(workload: Workload) -> list[Tensor]:
    """Its inputs, of which only those that could be an index have memory."""

    def fill(count: int, dtype: torch.dtype, _device: Any) -> Tensor:
        return torch.empty(count, dtype=dtype, device="cpu" if dtype in (torch.int32, torch.int64) else "meta")

    return workload.inputs("meta", fill)


def _sorted_keys(workload: Workload) -> Tensor:
    given = index_values(workload)[1]
    return torch.repeat_interleave(given.diff()) if workload.op == "segment_sum" else given.flatten().sort().values


def _argument(launch: Launch, kind: type) -> Any:
    return next(each for each in launch.arguments() if isinstance(each, kind))


def _filling(launch: Launch, rows: int, named: int) -> Launch:
    source, target, offsets, vectors, *_ = launch.arguments()
    written = (rows - named) * (vectors // rows) * _argument(launch, Shape).vector * target.word_bytes
    return launch._replace(bytes_read=(rows + 1) * offsets.word_bytes + written * bool(source), bytes_written=written)


def _adding(launch: Launch, keys: Tensor) -> tuple[Launch, Tensor]:
    """Also returns the keys of the next launch: those of the runs that cross each chunk's two ends."""
    sizes = [each.word_bytes if isinstance(each, Pointer) else 0 for each in launch.arguments()[:8]]
    term, key, source, weight, base, result, part, part_key = sizes
    chunks = _argument(launch, Chunks)
    width = chunks.vectors * _argument(launch, Shape).vector
    cuts, nothing = torch.arange(0, len(keys), chunks.length)[1:], keys.new_full([1], -1)
    crossing = torch.where(keys[cuts] == keys[cuts - 1], keys[cuts], -1)
    following = torch.cat([nothing, crossing.repeat_interleave(2), nothing])
    finished = len(keys[keys >= 0].unique()) - len(crossing[crossing >= 0].unique())
    read = len(keys) * (key + source) + int((keys >= 0).sum()) * (weight + width * term) + finished * width * base
    written = finished * width * result + int((following >= 0).sum()) * width * part + len(following) * part_key
    return launch._replace(bytes_read=read, bytes_written=written), following


def counted(workload: Workload, launches: Sequence[Launch]) -> list[Launch]:
    """The launches, each with the bytes that it moves for this workload's index. Every term reads its own row."""
    if workload.op not in ("index_select_grad", "index_add", "segment_sum"):
        return list(launches)
    keys, found = _sorted_keys(workload), []
    shape, axis = workload.specs[0].shape, workload.args.get("axis") or 0
    rows = workload.specs[1].shape[0] - 1 if workload.op == "segment_sum" else shape[axis]
    for launch in launches:
        if launch.kernel == "sum_runs":
            launch, keys = _adding(launch, keys)
        elif "unnamed" in launch.arguments():
            launch = _filling(launch, rows, len(keys.unique()))
        found.append(launch)
    return found
