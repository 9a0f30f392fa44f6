"""Hands every family's DTensor rules to PyTorch. Importing this module does it."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Replicate

from triton_ops import families
from triton_ops._compat.dtensor import add_handlers, from_local
from triton_ops.ops.sharding import Rules, Sharded
from triton_ops.registration import NAMESPACE, Primitive

RULES: Rules = {primitive: rule for part in families.parts("sharding") for primitive, rule in part.RULES.items()}


def _replica(x: Any, mesh: Any) -> Any:
    return x if x is None or isinstance(x, DTensor) else from_local(x, mesh, (Replicate(),) * mesh.ndim, x.shape)


def _handle(primitive: type[Primitive], op: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    tensors, options = primitive.signature.split(arguments)
    mesh = next(x.device_mesh for x in tensors if isinstance(x, DTensor))
    tensors = [_replica(x, mesh) if position in primitive.indices else x for position, x in enumerate(tensors)]
    if not all(x is None or isinstance(x, DTensor) for x in tensors):
        raise RuntimeError(f"phi_triton: {op} got both DTensors and plain tensors; distribute all of them")
    if any(x is not None and x.device_mesh != mesh for x in tensors):
        raise RuntimeError(f"phi_triton: {op} got DTensors on different meshes")
    if mesh.get_coordinate() is None:
        raise RuntimeError(f"phi_triton: {op} was called on a rank that is not in {mesh}")

    def wrap(result: Any) -> Any:
        if isinstance(result, Sharded):
            return from_local(result.local, mesh, result.placements, result.shape)
        return type(result)(map(wrap, result)) if isinstance(result, list | tuple) else result

    results = RULES[primitive](primitive(*options), *tensors)
    torch.autograd.graph.increment_version([tensors[position] for position in primitive.signature.written])
    return wrap(results)


def _decompose(op: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Without autograd, as in inference mode, a public op reaches DTensor whole."""
    return op.decompose(*arguments, **keywords)


def _register() -> None:
    namespace = getattr(torch.ops, NAMESPACE)
    for packet in (getattr(namespace, name) for name in list(namespace) if not name.startswith("_")):
        add_handlers({getattr(packet, overload): _decompose for overload in packet.overloads()})
    add_handlers({primitive.op: functools.partial(_handle, primitive) for primitive in RULES})


_register()
