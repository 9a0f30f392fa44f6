"""Public ops, and the short path that an eager call of one takes."""

import functools
from collections.abc import Callable, Hashable, Sequence
from operator import is_
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, is_grad_enabled

from triton_ops._compat.autograd import any_requires_grad, in_forward_mode
from triton_ops._compat.compilers import specialize_floats
from triton_ops._compat.dispatch import LAZY_KEYS, only_backend_follows, untraced
from triton_ops._compat.mutations import sightings
from triton_ops._compat.tensors import read_address
from triton_ops.registration.destinations import ready_to_write
from triton_ops.registration.library import MAX_LIST_LENGTH, Signature, define, key_head, library
from triton_ops.registration.primitive import Primitive, Request, first_tensor, prepare, run_ready
from triton_ops.runtime.cache import Repeat
from triton_ops.runtime.launcher import Runtime, active

_Function = TypeVar("_Function", bound=Callable[..., Any])
# These run before decomposition, and their fallbacks refuse ops that alias or take lists.
_DECOMPOSING_KEYS = ("FuncTorchBatched", "Batched", "Functionalize")


class View(NamedTuple):
    """A public op's result: `make(x)`, which launches nothing. If x is the op's own, later calls go straight to it."""

    op: str
    x: Tensor
    make: Callable[[Tensor], Tensor]

    def run(self) -> Tensor:
        if active.runtime.rehearses:
            active.runtime.steps.append(self.op)
        return self.make(self.x)


def _result(outcome: Any) -> Any:
    return outcome.run() if type(outcome) is Request or type(outcome) is View else outcome


def _in_full(function: Callable[..., Any]) -> Callable[..., Any]:
    @untraced
    def kernel(*arguments: Any, **named: Any) -> Any:
        sightings.count += 1
        specialize_floats((*arguments, *named.values()))
        return _result(function(*arguments, **named))

    return kernel


def _positions(chosen: Sequence[Any], tensors: Sequence[Any]) -> Sequence[int] | None:
    """Where each is among the op's own tensors, or None if one is not. Those must be distinct, or None."""
    if len(chosen) == len(tensors) and all(map(is_, chosen, tensors)):
        return range(len(tensors))
    known = {id(x): position for position, x in enumerate(tensors)}
    positions = [-1 if x is None else known.get(id(x)) for x in chosen]
    return None if None in positions else positions  # type: ignore[return-value]


def _picking(repeat: Repeat, positions: Sequence[int]) -> Repeat:
    """Position -1 is a tensor that is None."""

    def picked(tensors: Sequence[Any], addresses: list[int]) -> Any:
        chosen, their_addresses = [], []
        for position in positions:
            chosen.append(tensors[position] if position >= 0 else None)
            their_addresses.append(addresses[position])
        return repeat(chosen, their_addresses)

    return picked


def _recording(request: Request, run: Callable[..., Any]) -> Callable[..., Any]:
    """`run`, as a node of autograd's graph. Autograd must see the request's views, so they are made each time."""
    primitive, _, before, after, _ = request
    record = type(primitive).record

    def repeat(tensors: Sequence[Any], addresses: list[int], results: Any = None) -> Any:
        if before is not None:
            tensors = [x if x is None else before(x) for x in tensors]
        result = record(primitive, lambda: run(tensors, addresses, results), *tensors)
        return result if after is None else after(result)

    return repeat


def _keeping(position: int, repeat: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: repeat(*arguments)[position]


def _writing(primitive: Primitive, run: Callable[..., Any]) -> Repeat:
    """`run`, after the checks that depend on addresses. They may copy a tensor, which makes it another call."""
    written, elementwise = primitive.signature.written, primitive.elementwise

    def repeat(tensors: Sequence[Any], addresses: list[int]) -> Any:
        ready = ready_to_write(written, tensors, elementwise)
        return run(ready, addresses) if list(map(read_address, ready)) == addresses else run_ready(primitive, ready)

    return repeat


def _first_write(runtime: Runtime, request: Request, addresses: list[int], key: Hashable) -> Any:
    """A call that is refused, or that has to copy a tensor first, is not remembered."""
    primitive, executor = request.primitive, runtime.executor_for(request.tensors[0].device)
    ready = ready_to_write(primitive.signature.written, request.tensors, primitive.elementwise)
    if executor is None or list(map(read_address, ready)) != addresses:
        return run_ready(primitive, ready)
    call, results = prepare(request, executor, addresses)
    runtime.calls.add(key, _writing(primitive, functools.partial(call.run, runtime)), len(ready) + len(results))
    return call.run(runtime, ready, addresses, results)


def _first_call(
    runtime: Runtime, outcome: Any, tensors: Sequence[Any], addresses: list[int], key: Hashable, records: bool
) -> Any:
    """Only what the op has declared is remembered. Anything else may have involved PyTorch, and runs in full again."""
    if type(outcome) is View and (positions := _positions([outcome.x], tensors)):
        make, (position,) = outcome.make, positions
        runtime.calls.add(key, lambda tensors, addresses: make(tensors[position]), len(tensors))
    elif type(outcome) is Request and outcome.primitive.signature.written:
        is_plain = not records and outcome[2:] == (None, None, None) and type(None) not in map(type, tensors)
        if is_plain and type(_positions(outcome.tensors, tensors)) is range:
            return _first_write(runtime, outcome, addresses, key)
    elif type(outcome) is Request:
        positions = _positions(outcome.tensors, tensors)
        if positions and (executor := runtime.executor_for(first_tensor(outcome.tensors).device)):
            own = type(positions) is range
            addresses = addresses if own else [addresses[position] for position in positions]
            call, results = prepare(outcome._replace(after=None) if records else outcome, executor, addresses)
            repeat: Callable[..., Any] = functools.partial(call.run, runtime)
            if records:
                repeat = _recording(outcome, repeat)
            if outcome.keep is not None:
                repeat = _keeping(outcome.keep, repeat)
            runtime.calls.add(key, repeat if own else _picking(repeat, positions), len(tensors) + len(results))
            return repeat(outcome.tensors, addresses, results)
    return _result(outcome)


def _eager_kernel(function: Callable[..., Any], signature: Signature) -> Callable[..., Any]:
    count, takes_list = signature.tensor_arguments, signature.takes_list
    takes_both = takes_list and count > 1
    in_full = _in_full(function)

    @untraced
    def kernel(keyset: Any, *arguments: Any, **named: Any) -> Any:
        runtime = active.runtime
        if not only_backend_follows(keyset) or runtime.rehearses or in_forward_mode():
            return in_full(*arguments, **named)
        tensors: Sequence[Any] = arguments[0] if takes_list else arguments[:count]
        options: Sequence[Any] = arguments[count:]
        if takes_both:
            tensors, options = signature.split(arguments)
        if takes_list and len(tensors) > MAX_LIST_LENGTH:  # the op refuses it, and a key would take seconds
            return _result(function(*arguments, **named))
        records = is_grad_enabled() and any_requires_grad(*tensors)
        head = key_head(function, records, (*options, *named, *named.values()) if named else options)
        try:
            repeat, addresses, key = runtime.calls.find(head, tensors)
        except TypeError:  # a symbolic option
            return in_full(*arguments, **named)
        if repeat is not None:
            return repeat(tensors, addresses)
        if len(tensors) > 1 and len(set(map(id, tensors))) < len(tensors):
            # Next time these may be different tensors, so the outcome must say which of them it means.
            tensors = [x if x is None else torch.ops.aten.alias.default(x) for x in tensors]
            arguments = signature.join(tensors, options)
        return _first_call(runtime, function(*arguments, **named), tensors, addresses, key, records)

    return kernel


def composite(schema: str, *, writes_by_request: bool = False) -> Callable[[_Function], _Function]:
    """Register a public op. Its Python defaults must be those of the schema.

    It returns a `Request`, a `View`, or the result itself. Which must follow from its options, its tensors' layouts
    and whether a gradient is recorded. An op that mutates runs in full every time, unless it `writes_by_request`: it
    changes nothing itself, so that repeating its request repeats the call.
    """

    def register(function: _Function) -> _Function:
        op, signature = define(schema)
        if signature.written and not writes_by_request:
            library.impl(op, _in_full(function), "CompositeImplicitAutograd")
        else:
            library.impl(op, _eager_kernel(function, signature), "CompositeImplicitAutograd", with_keyset=True)
        # Without autograd's key, as in inference mode, PyTorch's fallbacks would hide a lazy flag from the key set.
        for key in (*_DECOMPOSING_KEYS, *LAZY_KEYS):
            library.impl(op, _in_full(function), key)
        return function

    return register


def under_cuda_autocast(name: str) -> Callable[[_Function], _Function]:
    """Register what a public op does while CUDA autocast is on. The others ignore it."""

    def register(function: _Function) -> _Function:
        library.impl(name, _in_full(function), "AutocastCUDA")
        return function

    return register
