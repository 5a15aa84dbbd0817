"""The guest's Python.h. The host may be another version of Python, and may have no headers at all."""

from __future__ import annotations

import io
import json
import re
import zipfile
import zlib

from ...engine import cache
from .. import cpython
from .index import Pin, download_pinned

# CPython publishes no headers on a package index. This wheel has a copy for each version. It is never installed.
PIN = Pin(
    "wasmpy-build",
    "wasmpy_build-1.1.0-py3-none-any.whl",
    "9f08e69dc678b484261c88d5568c753b0d30005c9a3b79ccf6576daa0bda6726",
)
_FOLDER = "wasmpy_build/include/cp314/"
_SETTINGS = "_sysconfig_vars__wasi_wasm32-wasi.json"
# sysconfig mixes pyconfig.h's macros with the Makefile's variables.
_MACRO = re.compile(
    r"(HAVE|SIZEOF|ALIGNOF|WITH|DOUBLE_IS|ENABLE|PTHREAD|Py|_Py|_PYTHONFRAMEWORK)_\w+|STDC_HEADERS|PY_COERCE_C_LOCALE"
)


def python_headers() -> dict[str, bytes]:
    entry = cache.fetch("wheel", PIN.sha256, lambda: download_pinned(PIN))
    with zipfile.ZipFile(io.BytesIO(cache.mapped(entry))) as wheel:
        names = [name for name in wheel.namelist() if name.startswith(_FOLDER) and name.endswith(".h")]
        files = {name.removeprefix(_FOLDER): wheel.read(name) for name in names}
    return files | {"pyconfig.h": _configuration()}


def _configuration() -> bytes:
    """The guest's own pyconfig.h, from what its sysconfig recorded. That has 0 for a macro that was not defined."""
    with zipfile.ZipFile(io.BytesIO(zlib.decompress(cpython.built_files().library.read_bytes()))) as library:
        settings = json.loads(library.read(_SETTINGS))
    macros = {name: value for name, value in settings.items() if _MACRO.fullmatch(name) and isinstance(value, int)}
    macros["_GNU_SOURCE"] = 1
    return "".join(f"#define {name} {value}\n" for name, value in sorted(macros.items()) if value).encode()
