"""Puts this package's state into the key of `torch.compile`'s disk caches.

Those caches know a composite op by its name alone, and would otherwise serve an older release's decomposition.
"""

import hashlib
import sys
from pathlib import Path
from typing import Any

from triton_ops.late_imports import when_imported

# Inductor hashes this setting, and documents it for the purpose.
_SETTING = "unsafe_marked_cacheable_functions"


class _SharedKeys(dict[str, str]):
    """Inductor copies its settings for each thread. This one stays one object, so every thread sees a change."""

    def __deepcopy__(self, memo: Any) -> "_SharedKeys":
        return self

    def __reduce__(self) -> Any:
        return dict, (dict(sorted(self.items())),)


_keys = _SharedKeys()


def key_compile_cache(name: str, value: str) -> None:
    import torch._inductor.config

    # The setting is not `_keys` if the user has assigned it since.
    for keys in (_keys, getattr(torch._inductor.config, _SETTING)):
        keys[f"phi_triton.{name}"] = value


def _install() -> None:
    config: Any = sys.modules["torch._inductor.config"]
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    _keys.update(getattr(config, _SETTING))
    _keys["phi_triton.source"] = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    config._config[_SETTING].default = _keys
    setattr(config, _SETTING, _keys)


when_imported("torch._inductor.config", _install)
