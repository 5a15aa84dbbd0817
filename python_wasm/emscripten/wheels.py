"""Which wheels can be linked, and what becomes of their compiled files."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..build.wasm.binary import Unsupported
from . import tools
from .rewrite import rewrite
from .support import Support

if TYPE_CHECKING:
    from packaging.tags import Tag

# componentize-py links any file with one of these two endings that it finds beside the app.
SUPPORT_FILE, _GUEST_SUFFIX = "emscripten_support.abi3.so", ".cpython-314-wasm32-wasi.so"
_PYTHON_MINOR = 14
# Earlier platforms call through JavaScript wherever an exception may pass.
_PLATFORM = re.compile(r"(pyemscripten|pyodide)_202[56]_0_wasm32")
_MODULE_PATH = re.compile(r"(?P<module>(?:[\w-]+/)*\w+)(?:\.abi3|\.cpython-314-wasm32-emscripten)?\.so")


def is_linkable(tag: Tag) -> bool:
    version = re.fullmatch(r"cp3(\d{1,2})", tag.interpreter)
    if version is None or not _PLATFORM.fullmatch(tag.platform):
        return False
    if tag.abi == "abi3":
        return int(version[1]) <= _PYTHON_MINOR
    return tag.abi == tag.interpreter and int(version[1]) == _PYTHON_MINOR


def adapt(libraries: Mapping[str, bytes]) -> dict[str, bytes]:
    """Takes the `.so` files of all of a guest's wheels at once, by path. Gives the files for the app's folder."""
    if any(path.startswith("numpy/") for path in libraries):
        raise Unsupported(
            "numpy's WebAssembly wheel counts in 32-bit integers, so large totals would silently be wrong. "
            'Use guest="science", which has numpy'
        )
    support, files = Support(), {}
    for path in sorted(libraries):
        if (match := _MODULE_PATH.fullmatch(path)) is None:
            raise Unsupported(f"{path!r} is not an extension module for Python 3.14, and only those can be linked")
        module = match["module"]
        if module + _GUEST_SUFFIX in files:
            raise Unsupported(f"{path} is the second file for the module {module.replace('/', '.')}")
        try:
            files[module + _GUEST_SUFFIX] = rewrite(libraries[path], module, support)
            tools.validate(files[module + _GUEST_SUFFIX])
        except Unsupported as error:
            raise Unsupported(f"{path} cannot be linked, because {error}") from error
    return files | {SUPPORT_FILE: support.library()} if files else {}
