"""Repeats an eager call without checking or dispatching it again, which is most of a small call's host time.

What an op does depends only on its options and its tensors' layouts. So the first call is watched, and if it
only made a view, or only launched kernels from its arguments into fresh results, later ones do just that.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from triton_ops.layout import VECTOR_BYTES
from triton_ops.runtime import launcher

# Together these bound the memory that recipes hold.
MOST_RECIPES = 512
MOST_TENSORS = 320

Tensors = Sequence[Any]
Recipe = Callable[[Tensors, list[int]], Any]
"""From a call's tensors and their addresses to its result, or to None if the call must run in full."""


def _run_in_full(tensors: Tensors, addresses: list[int]) -> None:
    return None


def _view_recipe(base: Tensor, view: Tensor) -> Recipe:
    if view is base:
        return lambda tensors, addresses: tensors[-1]
    shape, strides, offset = tuple(view.shape), view.stride(), view.storage_offset() - base.storage_offset()
    if offset == 0:
        return lambda tensors, addresses: tensors[-1].as_strided(shape, strides)
    return lambda tensors, addresses: tensors[-1].as_strided(shape, strides, tensors[-1].storage_offset() + offset)


def _launch_recipe(result: Any, calls: list[tuple[Any, list[int]]], coinciding: list[tuple[int, int]]) -> Recipe:
    """Each call comes with the positions of its tensors, among the arguments and then the results.

    Arguments that began at one address cannot be told apart, so the recipe holds only while those still coincide.
    """
    returns_list = isinstance(result, list)
    allocators = [
        partial(torch.empty_strided, tuple(tensor.shape), tensor.stride(), dtype=tensor.dtype, device=tensor.device)
        for tensor in (result if returns_list else [result])
    ]
    steps = [(call.run, itemgetter(*positions)) for call, positions in calls]

    def recipe(tensors: Tensors, addresses: list[int]) -> Any:
        for one, other in coinciding:
            if addresses[one] != addresses[other]:
                return None
        if not launcher.runs_kernels(tensors[0]):
            return None
        operands = list(tensors)
        for allocate in allocators:
            operands.append(allocate())
        for run, pick in steps:
            run(pick(operands))
        return operands[len(tensors) :] if returns_list else operands[-1]

    return recipe


def _recipe(tensors: Tensors, result: Any, calls: list[tuple[Any, Tensors]]) -> Recipe:
    if not calls:
        is_view = isinstance(result, Tensor) and result.untyped_storage() is tensors[-1].untyped_storage()
        return _view_recipe(tensors[-1], result) if is_view else _run_in_full
    results = result if isinstance(result, list) else [result]
    operands = [*tensors, *results]
    # A launch with one tensor writes only zeros, in a long list of None.
    odd = len({tensor.device for tensor in operands}) > 1 or any(len(used) == 1 for _, used in calls)
    if odd or len(results) > MOST_TENSORS:
        return _run_in_full
    filled = [(position, tensor) for position, tensor in enumerate(operands) if tensor.numel()]
    by_address = {tensor.data_ptr(): position for position, tensor in filled}
    by_identity = {id(tensor): position for position, tensor in filled}
    located: list[tuple[Any, Any]] = [
        (call, [by_identity.get(id(tensor), by_address.get(tensor.data_ptr())) for tensor in used])
        for call, used in calls
    ]
    reached = {position for _, positions in located for position in positions}
    # Otherwise PyTorch did part of the work, before the kernels or after.
    if None in reached or any(position >= len(tensors) and position not in reached for position, _ in filled):
        return _run_in_full
    twins = [(position, by_address[tensor.data_ptr()]) for position, tensor in filled]
    return _launch_recipe(result, located, [(one, other) for one, other in twins if one != other])


def call_or_replay(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    named: dict[str, Any],
    tensors: Tensors,
    options: Sequence[Any],
) -> Any:
    """`function(*arguments, **named)`, for plain tensors that need no gradient."""
    if len(tensors) > MOST_TENSORS or launcher.recording.sink is not None:
        return function(*arguments, **named)
    parts: list[Hashable] = [function, len(tensors), *named.values()]
    for option in options:
        parts.append(tuple(option) if type(option) is list else option)
    addresses = []
    for tensor in tensors:
        if tensor is None:
            parts.append(None)
        else:
            address = tensor.data_ptr()
            addresses.append(address)
            parts.append((tensor.shape, tensor.stride(), tensor.dtype, tensor.device, address % VECTOR_BYTES))
    key = tuple(parts)
    if len(addresses) < len(tensors):
        tensors = [tensor for tensor in tensors if tensor is not None]
    try:
        recipe = launcher.recipes.get(key)
    except TypeError:  # a symbolic option
        return function(*arguments, **named)
    if recipe is _run_in_full:
        return function(*arguments, **named)
    if recipe is not None and (result := recipe(tensors, addresses)) is not None:
        return result

    with launcher.watch_calls() as calls:
        result = function(*arguments, **named)
    if len(launcher.recipes) >= MOST_RECIPES:
        launcher.recipes.clear()
    launcher.recipes[key] = _recipe(tensors, result, calls)
    return result
