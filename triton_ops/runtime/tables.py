"""Tuning tables on disk. docs/tuning.md describes the format."""

import contextlib
import functools
import json
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from filelock import FileLock

from triton_ops.plans.records import Config

FORMAT_VERSION = 1
MOST_CANDIDATES = 8
LARGEST_FILE_BYTES = 4 << 20
_LOCK_SECONDS = 10
_VALID_BLOCK_BYTES = tuple(1 << power for power in range(10, 18))
_VALID_WARPS = (1, 2, 4, 8, 16)
# Serves any family if the shipped files are themselves unusable.
LAST_RESORT = Config(8192, 4)

_Parsed = TypeVar("_Parsed")
_warned_about: set[Path] = set()


class Entry(NamedTuple):
    config: Config
    measured: bool
    device: str | None = None
    microseconds: float | None = None


Table = dict[str, Entry]
"""Keyed by bucket, or by family for that family's default."""


def shipped_folder() -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    inside = package / "autotune_configs"
    return inside if inside.is_dir() else package.parent / "autotune_configs"


def user_table_path(target: str, device: str) -> Path:
    folder = os.environ.get("PHI_TRITON_CACHE_DIR") or os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "phi_triton"
    )
    return Path(folder, f"{target}-{re.sub(r'[^A-Za-z0-9]+', '_', device)}.json")


def _warn_once(path: Path, message: str) -> None:
    if path not in _warned_about:
        _warned_about.add(path)
        warnings.warn(f"phi_triton: {message}", RuntimeWarning, stacklevel=2)


def _parse_config(name: str, record: Any) -> Config:
    if not isinstance(record, dict):
        raise ValueError(f"{name!r} is not an object")
    for field, valid in (("block_bytes", _VALID_BLOCK_BYTES), ("num_warps", _VALID_WARPS)):
        if type(record.get(field)) is not int or record[field] not in valid:
            raise ValueError(f"{name!r} has {field} {record.get(field)!r}, which is not one of {list(valid)}")
    if not isinstance(record.get("packed", True), bool):
        raise ValueError(f"{name!r} has packed {record['packed']!r}, which is not true or false")
    return Config(record["block_bytes"], record["num_warps"], record.get("packed", True))


def _parse_entry(name: str, record: Any) -> Entry:
    config = _parse_config(name, record)
    if not isinstance(record.get("measured"), bool):
        raise ValueError(f'{name!r} does not say whether it was "measured"')
    return Entry(config, record["measured"], record.get("device"), record.get("microseconds"))


def _parse_candidates(name: str, records: Any) -> tuple[Config, ...]:
    if not isinstance(records, list) or not 1 <= len(records) <= MOST_CANDIDATES:
        raise ValueError(f"{name!r} is not a list of 1 to {MOST_CANDIDATES} candidates")
    return tuple(_parse_config(name, record) for record in records)


def _read(path: Path, section: str, parse: Callable[[str, Any], _Parsed]) -> dict[str, _Parsed] | None:
    """Empty if the file does not exist. None, after one warning, if it cannot be used."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE_BYTES + 1)
        if len(data) > LARGEST_FILE_BYTES:
            raise ValueError(f"it is larger than {LARGEST_FILE_BYTES >> 20} MiB")
        # Given bytes, json detects UTF-8, UTF-16 and byte order marks.
        document = json.loads(data)
        version = document.get("version") if isinstance(document, dict) else None
        if type(version) is not int or version != FORMAT_VERSION:
            raise ValueError(f"its format version is {version!r}, and this release reads version {FORMAT_VERSION}")
        if not isinstance(document.get(section), dict):
            raise ValueError(f'it has no "{section}" object')
        return {name: parse(name, record) for name, record in document[section].items()}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, RecursionError) as error:
        cause = f"it is not valid JSON ({error})" if isinstance(error, json.JSONDecodeError | UnicodeError) else error
        _warn_once(path, f"ignoring the tuning file {path}, and leaving it as it is: {cause}")
        return None


def read_table(path: Path) -> Table | None:
    return _read(path, "entries", _parse_entry)


@functools.cache
def shipped_table(target: str) -> Table:
    return read_table(shipped_folder() / f"{target}.json") or {}


@functools.cache
def candidates(family: str) -> tuple[Config, ...]:
    families = _read(shipped_folder() / "candidates.json", "families", _parse_candidates) or {}
    return families.get(family, (LAST_RESORT,))


def _render(target: str, table: Table) -> str:
    """One line for each entry, so that tables read and merge well."""
    lines = []
    for name, entry in sorted(table.items()):
        record = {**entry.config._asdict(), **entry._asdict()}
        fields = {field: value for field, value in record.items() if field != "config" and value is not None}
        lines.append(f"    {json.dumps(name)}: {json.dumps(fields)}")
    header = f'{{\n  "version": {FORMAT_VERSION},\n  "target": {json.dumps(target)},\n  "entries": {{\n'
    return header + ",\n".join(lines) + "\n  }\n}\n"


def add_entries(path: Path, target: str, entries: Table) -> bool:
    """Merge entries into a table. A reader, or a crash, sees the old file or the new one and nothing between."""
    draft = path.with_name(path.name + ".draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(path.name + ".lock"), timeout=_LOCK_SECONDS):
            saved = read_table(path)
            if saved is None:
                return False
            try:
                with draft.open("w", encoding="utf-8") as file:
                    file.write(_render(target, {**saved, **entries}))
                    file.flush()
                    os.fsync(file.fileno())
                os.replace(draft, path)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    draft.unlink()
    except (OSError, NotImplementedError) as error:  # the latter on file systems without locks
        _warn_once(path, f"cannot save tuning results to {path}, so they last for this process only: {error}")
        return False
    return True
