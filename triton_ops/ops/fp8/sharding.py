"""DTensor rules for the fp8 primitives. A shard that ends on a block's boundary stays, and any other is gathered.

Each rule returns DTensors.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate, Shard

from triton_ops._compat.dtensor import Placements, from_local, to_local
from triton_ops.ops.fp8.arguments import MX_ROWS, WHOLE
from triton_ops.ops.fp8.dequantize import Dequantize
from triton_ops.ops.fp8.formula import is_swizzled, product_shape, scale_shape
from triton_ops.ops.fp8.matmul import ScaledMatmul
from triton_ops.ops.fp8.quantize import Quantize, Quantizer, SplitQuantize, StackQuantize
from triton_ops.ops.sharding import Rules, moved, same_axes
from triton_ops.shapes import is_known
from triton_ops.tiling.layout import ceil_div


def _kept(x: DTensor, blocks: Sequence[Sequence[int]], mx: bool) -> Placements:
    """The placements under which each rank holds whole blocks of each of these shapes, and a shard of their scales."""

    def stays(axis: int) -> bool:
        if axis < x.dim() - 2:
            return True
        edges = [block[axis - x.dim()] for block in blocks]
        cuts = [x.device_mesh.size(dim) for dim, placement in enumerate(x.placements) if placement == Shard(axis)]
        size, edge = x.shape[axis], max(edges)
        if mx:  # its scales are flat, and only groups of rows lie one after another
            return axis == x.dim() - 2 and edge == 1 and is_known(size % (MX_ROWS * math.prod(cuts)) == 0)
        even = edge == 1 or is_known(size % (edge * math.prod(cuts)) == 0)
        return WHOLE not in edges and (even or (len(cuts) == 1 and is_known(ceil_div(size, cuts[0]) % edge == 0)))

    return tuple(p if type(p) is Shard and stays(p.dim) else Replicate() for p in x.placements)


def _wrapped(call: Quantizer, results: Sequence[Tensor], mesh: Any, placements: Placements, shape: Any) -> list[Any]:
    """q of this shape, and its scales."""
    (q, scale), layout = results, call.scale_layout
    scales = from_local(scale, mesh, placements, scale_shape(shape, call.block, layout == "mx"), layout == "column")
    return [from_local(q, mesh, placements, shape), scales]


def _quantize(call: Quantize, x: DTensor) -> list[DTensor]:
    placements, rank = _kept(x, [call.block, call.block[::-1]][: 1 + call.pair], call.scale_layout == "mx"), x.dim()
    results = call(to_local(x, placements))
    wrapped = _wrapped(call, results[:2], x.device_mesh, placements, x.shape)
    if call.pair:
        turned = moved(placements, {**same_axes(range(rank)), rank - 2: rank - 1, rank - 1: rank - 2})
        wrapped += _wrapped(call, results[2:], x.device_mesh, turned, (*x.shape[:-2], x.shape[-1], x.shape[-2]))
    return wrapped


def _stack_quantize(call: StackQuantize, *pieces: DTensor) -> list[DTensor]:
    placements = _kept(pieces[0], [call.block], call.scale_layout == "mx")
    results = call(*[to_local(piece, placements) for piece in pieces])
    stacked = moved(placements, {axis: axis + 1 for axis in range(pieces[0].dim())})
    return _wrapped(call, results, pieces[0].device_mesh, stacked, (len(pieces), *pieces[0].shape))


def _split_quantize(call: SplitQuantize, x: DTensor) -> list[DTensor]:
    placements = _kept(x, [(call.block[0], WHOLE)], call.scale_layout == "mx")
    results, wrapped = call(to_local(x, placements)), []
    for q, scale, length in zip(results[::2], results[1::2], call.sections, strict=True):
        wrapped += _wrapped(call, (q, scale), x.device_mesh, placements, (*x.shape[:-1], length))
    return wrapped


def _as_bytes(x: DTensor, placements: Placements) -> Tensor:
    """`to_local`. Not every backend sends 8-bit floats."""
    if x.itemsize > 1 or x.placements == placements:
        return to_local(x, placements)
    words = from_local(to_local(x, x.placements).view(torch.uint8), x.device_mesh, x.placements, x.shape)
    return to_local(words, placements).view(x.dtype)


def _dequantize(call: Dequantize, q: DTensor, scale: DTensor) -> DTensor:
    placements = _kept(q, [call.block], is_swizzled(q, scale))
    return from_local(call(_as_bytes(q, placements), _as_bytes(scale, placements)), q.device_mesh, placements, q.shape)


def _scaled_matmul(call: ScaledMatmul, a: DTensor, a_scale: DTensor, b: DTensor, b_scale: DTensor) -> DTensor:
    """Along each axis of the mesh, a's shard stays or else b's. The axis that is summed over is gathered."""
    shape, rows, everywhere = product_shape(a, b), Shard(a.dim() - 2), Replicate()

    def placed(of_a: Any, of_b: Any) -> Placements:
        """Of a, b and the result."""
        kept = of_a if type(of_a) is Shard else of_b
        if kept == rows:
            return (rows, everywhere, rows) if of_a == rows else (everywhere, rows, Shard(a.dim() - 1))
        return tuple(
            kept if type(kept) is Shard and not is_known(sizes[kept.dim] == 1) else everywhere
            for sizes in (a.shape, b.shape, shape)
        )

    kept_a = _kept(a, [(call.a_block[0], WHOLE)], is_swizzled(a, a_scale))
    kept_b = _kept(b, [(call.b_block[0], WHOLE)], is_swizzled(b, b_scale))
    left, right, result = zip(*map(placed, kept_a, kept_b), strict=True)
    local = call(*map(_as_bytes, (a, a_scale, b, b_scale), (left, left, right, right)))
    return from_local(local, a.device_mesh, result, shape)


RULES: Rules = {
    Quantize: _quantize,
    StackQuantize: _stack_quantize,
    SplitQuantize: _split_quantize,
    Dequantize: _dequantize,
    ScaledMatmul: _scaled_matmul,
}
