"""Hands a primitive's rules to the dispatcher."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from triton_ops._compat.autograd import GradientModes, autograd_function, needs_autograd
from triton_ops._compat.dispatch import LAZY_KEYS, only_backend_follows, redispatch_below_autograd, untraced
from triton_ops._compat.tensors import materialised
from triton_ops.registration.destinations import refuse_gradients
from triton_ops.registration.library import define, library
from triton_ops.registration.primitive import Primitive, execute, rehearse
from triton_ops.registration.traced_writes import register_traced_forms
from triton_ops.runtime.launcher import active

_Class = TypeVar("_Class", bound=type[Primitive])

PRIMITIVES: list[type[Primitive]] = []


def register(schema: str) -> Callable[[_Class], _Class]:
    """Saved exports name primitives, so a schema that has been released must keep working."""

    def decorate(cls: _Class) -> _Class:
        _check_declared(cls, writes="!)" in schema)
        cls.op, cls.signature = define(schema, torch.Tag.flexible_layout)
        fields = tuple(field.name for field in dataclasses.fields(cls))  # type: ignore[arg-type]
        if fields != cls.signature.option_names:
            raise TypeError(f"the fields of {cls.__name__}, {fields}, must be the options of {schema}")
        _register_kernels(cls)
        _register_vmap(cls, cls.signature.takes_list or schema.endswith("[]"))
        _register_autograd(cls)
        if cls.signature.written:
            register_traced_forms(cls, schema)
        PRIMITIVES.append(cls)
        return cls

    return decorate


def _check_declared(cls: type[Primitive], writes: bool) -> None:
    def defines(*methods: str) -> bool:
        return any(getattr(cls, method) is not getattr(Primitive, method) for method in methods)

    has_no_gradient = writes or not cls.differentiable
    needs = {
        **{f"`{method}`": defines(method) for method in ("allocate", "fits", "lower")},
        "`plan` or `jobs`": defines("plan", "jobs", "delegate"),
        "`repeatable`": hasattr(cls, "repeatable"),
        "`backward`": has_no_gradient or defines("backward"),
        "`jvp` or `linear = True`": has_no_gradient or cls.linear or defines("jvp"),
        "`batched` or `vmap`": defines("batched", "vmap"),
    }
    if missing := [need for need, is_met in needs.items() if not is_met]:
        raise TypeError(f"the primitive {cls.__name__} must declare {'; '.join(missing)}")


def _unpacking(cls: type[Primitive], method: Callable[..., Any]) -> Callable[..., Any]:
    """`method(primitive, *tensors)`, as a function of the schema's arguments."""

    @untraced
    def kernel(*arguments: Any) -> Any:
        tensors, options = cls.signature.split(arguments)
        return method(cls(*options), *tensors)

    return kernel


def _fake(primitive: Primitive, *tensors: Any) -> Any:
    result = primitive.allocate(*tensors)
    if active.runtime.rehearses:
        rehearse(active.runtime, primitive, tensors, result)
    return result


def _resolved(primitive: Primitive, *tensors: Any) -> Any:
    resolved = [x if x is None else materialised(x) for x in tensors]
    result = primitive(*resolved)
    for position in primitive.signature.written:
        if resolved[position] is not tensors[position]:
            tensors[position].copy_(resolved[position])
    return result


def _register_kernels(cls: type[Primitive]) -> None:
    kernel = _unpacking(cls, lambda primitive, *tensors: execute(primitive, tensors))
    library.impl(cls.op, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(cls.op, _unpacking(cls, _fake), lib=library)
    if cls.signature.takes_list or cls.signature.written:
        # PyTorch's fallbacks for lazy tensors do not look inside a list of optional tensors, and write back a result.
        for key in LAZY_KEYS:
            library.impl(cls.op, _unpacking(cls, _resolved), key)


def _register_vmap(cls: type[Primitive], has_list: bool) -> None:
    def vmap(info: Any, batch_axes: Sequence[Any], *arguments: Any) -> Any:
        def batch_first(x: Tensor | None, axis: int | None) -> Tensor | None:
            if x is None:
                return None
            size = 1 if cls.shares_unbatched else info.batch_size
            return x.expand(size, *x.shape) if axis is None else x.movedim(axis, 0)

        (tensors, options), (axes, _) = cls.signature.split(arguments), cls.signature.split(batch_axes)
        if any(axes[position] is None for position in cls.signature.written):
            raise RuntimeError(f"phi_triton: under vmap, {cls.op} cannot write a batch into a tensor that has none")
        result = cls(*options).vmap(info.batch_size, *map(batch_first, tensors, axes))
        return result, None if result is None else 0

    torch.library.register_vmap(cls.op, vmap, lib=library)
    if cls.differentiable and not cls.signature.written and has_list:
        # The older vmap, which is behind `is_grads_batched`, cannot loop over a list.
        library.impl(cls.op, _unpacking(cls, cls.lower), "Batched")


def _as_outputs(result: Any) -> Any:
    return tuple(result) if type(result) is list else result


def _below_autograd(modes: GradientModes, primitive: Primitive, tensors: Sequence[Any]) -> Any:
    with modes.below_autograd():
        return primitive(*tensors)


def _register_autograd(cls: type[Primitive]) -> None:
    """`torch.library.register_autograd` would make `torch.func.jvp` return zeros, so this is done by hand."""

    def forward(ctx: Any, primitive: Primitive, run: Callable[[], Any], *tensors: Any) -> Any:
        result = _as_outputs(run())
        ctx.options = primitive.options
        ctx.set_materialize_grads(False)
        primitive.save(ctx, result, *tensors)
        return result

    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        ctx.wanted = ctx.needs_input_grad[2:]
        if all(gradient is None for gradient in gradients):
            return (None,) * len(ctx.needs_input_grad)
        primitive = cls(*ctx.options)
        result = primitive.backward(ctx, *map(primitive.accept, gradients))
        return (None, None, *result) if isinstance(result, list | tuple) else (None, None, result)

    def jvp(ctx: Any, _primitive: None, _run: None, *tangents: Any) -> Any:
        return _as_outputs(cls(*ctx.options).jvp(ctx, *tangents))

    def write(primitive: Primitive, run: Callable[[], Any], *tensors: Any) -> Any:
        refuse_gradients(cls.op.__name__, tensors)
        return run()

    steps = forward, backward, jvp
    cls.record = write if cls.signature.written else autograd_function(f"PhiTriton{cls.__name__}", *steps)
    if not cls.differentiable:
        cls.record = lambda primitive, run, *tensors: run()

    @untraced
    def kernel(keyset: Any, *arguments: Any) -> Any:
        tensors, options = cls.signature.split(arguments)
        plain = only_backend_follows(keyset)
        if needs_autograd(tensors):
            primitive = cls(*options)
            run = execute if plain else partial(_below_autograd, GradientModes.current())
            return cls.record(primitive, partial(run, primitive, tensors), *tensors)
        return execute(cls(*options), tensors) if plain else redispatch_below_autograd(cls.op, keyset, arguments)

    library.impl(cls.op, kernel, "Autograd", with_keyset=True)
