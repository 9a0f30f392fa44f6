"""Extend a part of PyTorch, once something else has imported it. Importing it ourselves would take seconds."""

import functools
import inspect
import logging
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _NotifyingLoader:
    def __init__(self, loader: Any, notify: Callable[[], None]) -> None:
        self.loader, self.notify = loader, notify

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        self.notify()


class _Watcher:
    """An entry of `sys.meta_path` that finds one module as the later entries do."""

    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self.name, self.callback = name, callback

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self.name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                loader: Any = _NotifyingLoader(spec.loader, self.notify)
                spec.loader = loader
                return spec
        return None

    def notify(self) -> None:
        # It stays in the list: another thread may be walking that, and would skip an entry.
        self.name = ""
        self.callback()


def when_imported(name: str, hook: Callable[[], object], feature: str) -> None:
    """Call `hook` once, as soon as the module has been imported. That may be now. If it fails, `feature` is lost."""

    def callback() -> None:
        try:
            hook()
        except Exception as error:
            # Logged, since a warning can be set to raise, and this may be inside somebody else's import.
            message = "phi_triton: %s is off, because this version of %s could not be extended: %r"
            logging.getLogger("triton_ops").warning(message, feature, name, error)

    if sys.modules.get(name) is not None:
        callback()
    else:
        sys.meta_path.insert(0, _Watcher(name, callback))


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Calls of a module's function or a class's method go to the decorated function, which gets the original first."""

    def install(wrapper: Callable[..., Any]) -> None:
        found = inspect.getattr_static(owner, name)
        is_marked = isinstance(found, staticmethod | classmethod)
        original = found.__func__ if is_marked else found
        call = functools.wraps(original)(lambda *arguments, **named: wrapper(original, *arguments, **named))
        setattr(owner, name, type(found)(call) if is_marked else call)

    return install


def around_when_imported(module: str, path: str, feature: str) -> Callable[[Callable[..., Any]], None]:
    """`around`, for a function or a `Class.method` of a module that may not have been imported yet."""
    *owners, name = path.split(".")
    return lambda wrapper: when_imported(
        module, lambda: around(functools.reduce(getattr, owners, sys.modules[module]), name)(wrapper), feature
    )
