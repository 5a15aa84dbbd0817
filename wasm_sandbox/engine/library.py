"""Finds wasmtime's shared library and its version. Importing the `wasmtime` package would take 20 ms."""

from __future__ import annotations

import os
from importlib.util import find_spec

_FILE_NAMES = ("_libwasmtime.so", "_libwasmtime.dylib", "_wasmtime.dll")
_PREFIX, _SUFFIX = "wasmtime-", ".dist-info"


def _package_folder() -> str | None:
    spec = find_spec("wasmtime")
    return os.path.dirname(spec.origin) if spec and spec.origin and os.path.isfile(spec.origin) else None


def path() -> str | None:
    """None unless the package holds one library, as a wheel for one platform does."""
    if (package := _package_folder()) is None:
        return None
    candidates = (os.path.join(package, folder, name) for folder in _folders_in(package) for name in _FILE_NAMES)
    found = list(filter(os.path.isfile, candidates))
    return found[0] if len(found) == 1 else None


def version() -> str:
    package = _package_folder()
    beside = _folders_in(os.path.dirname(package)) if package else []
    found = [name for name in beside if name.startswith(_PREFIX) and name.endswith(_SUFFIX)]
    if len(found) == 1:
        return found[0].removeprefix(_PREFIX).removesuffix(_SUFFIX)
    from importlib import metadata

    return metadata.version("wasmtime")


def _folders_in(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.name for entry in entries if entry.is_dir()]
    except OSError:
        return []
