"""Tracing gives what an op changes in place new strides. Those of eager code must still decide what is a view."""

import contextlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils._python_dispatch import _disable_current_modes

from triton_ops._compat.late_imports import around_when_imported
from triton_ops._compat.mutations import on_fake_values

_torch: Any = torch
# Each traced base's first shape, strides and dtype. By storage, since `detach` forgets which tensor it views.
_origins: weakref.WeakKeyDictionary[Any, tuple[Any, Any, torch.dtype]] = weakref.WeakKeyDictionary()


@around_when_imported(FunctionalTensor.__module__, "FunctionalTensor.__new__", "views of what was changed in place")
def _record_origin(original: Any, *arguments: Any, **named: Any) -> Any:
    x = original(*arguments, **named)
    if x.is_base_tensor() and x.layout is torch.strided:
        _origins.setdefault(x.elem.untyped_storage(), (x.shape, x.stride(), x.dtype))
    return x


def _strides_in_eager_code(x: FunctionalTensor) -> Sequence[int] | None:
    """None if nothing has written to x's storage."""
    from torch._C import _functionalization as views

    origin, value = _origins.get(x.elem.untyped_storage()), _torch._from_functional_tensor(x.elem)
    if origin and hasattr(value, "fake_mode") and _torch._functionalize_has_data_mutation(x.elem):
        shape, strides, dtype = origin
        with _disable_current_modes(), on_fake_values(value), contextlib.suppress(RuntimeError, ValueError):
            base = value.new_empty_strided(shape, strides, dtype=dtype)
            return views.apply_view_meta_sequence(base, views.get_view_meta_sequence(x.elem)).stride()
    return None


def _restore_strides(x: FunctionalTensor) -> None:
    """Replace the base that x views with a copy in its first strides."""
    shape, strides, dtype = _origins[x.elem.untyped_storage()]
    with torch.no_grad():
        restored: Any = x.new_empty_strided(shape, strides, dtype=dtype)
        base: Any = x.new_empty_strided(shape, strides, dtype=dtype)
        _torch._functionalize_unsafe_set(base.elem, x.elem)
        base.replace_(restored.copy_(base).from_functional())
        base.commit_update()
    # Taking a view does not bring a tensor up to date, and autograd takes x's views again from its `_base`.
    for stale in (x, x._base):
        if type(stale) is FunctionalTensor:
            stale.sync()


def viewable(x: Tensor, allows: Callable[[Sequence[int]], bool]) -> Tensor | None:
    """x with strides that `allows` accepts, or None if it refuses those that x has in eager code."""
    if type(x) is not FunctionalTensor or (strides := _strides_in_eager_code(x)) is None:
        return x if allows(x.stride()) else None
    if not allows(strides):
        return None
    if allows(x.stride()) and allows(x.from_functional().stride()):
        return x
    _restore_strides(x)
    return torch.ops.aten.alias.default(x)
