"""Links builds into a new module for the guest, and writes the Python files by which the guest imports them."""

from __future__ import annotations

import json
import os
import sys
import zlib
from collections.abc import Iterable
from hashlib import sha256

from python_wasm import BuildError, emscripten
from python_wasm.native import SUFFIX, guest_path

from ..._util import real
from ..._util.scratch import scratch_folder
from ...errors import SetupError
from .build import Build

_TIMEOUT_SECONDS = 1800
# It stands where the extension module would, and puts that in its own place.
_LOADER = """import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from importlib.util import module_from_spec

loader = ExtensionFileLoader(__name__, {path!r})
module = sys.modules[__name__] = module_from_spec(ModuleSpec(__name__, loader, origin=loader.path))
module.__file__ = __file__.removesuffix(".py") + {suffix!r}
if "__path__" in globals():
    module.__path__ = __path__
loader.exec_module(module)
"""


def link_builds(builds: list[Build]) -> tuple[bytes, str, dict[str, bytes]]:
    """The module, compressed with zlib; its hash; and the file that loads each extension module."""
    libraries = {name: library for build in builds for name, library in build.wasi.items()}
    try:
        libraries |= emscripten.adapt({name: library for build in builds for name, library in build.emscripten.items()})
    except (emscripten.Unsupported, BuildError) as error:
        raise SetupError(f"The packages cannot be linked together: {error}") from None
    names = sorted(libraries)
    packed = _run_linker(names, (libraries[name] for name in names))
    loaders = {
        name.removesuffix(SUFFIX) + ".py": _LOADER.format(path=guest_path(position, name), suffix=SUFFIX).encode()
        for position, name in enumerate(names)
        if name.endswith(SUFFIX)
    }
    return packed, sha256(zlib.decompress(packed)).hexdigest(), loaders


def _run_linker(names: list[str], libraries: Iterable[bytes]) -> bytes:
    """In a process of its own, since it takes much memory, and would hold the GIL for many seconds."""
    subprocess = real.subprocess()
    try:
        with scratch_folder() as folder:
            (folder / "names").write_text(json.dumps(names))
            for number, library in enumerate(libraries):
                (folder / str(number)).write_bytes(library)
            command = [sys.executable, "-P", "-m", "python_wasm.native.link", str(folder)]
            search_path = os.pathsep.join(map(os.path.abspath, sys.path))
            # A backtrace of componentize-py would bury the cause.
            variables = os.environ | {"PYTHONPATH": search_path, "RUST_LIB_BACKTRACE": "0"}
            finished = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, env=variables, timeout=_TIMEOUT_SECONDS
            )
            if finished.returncode:
                cause = finished.stderr.decode(errors="replace").strip()[-1500:] or "the linker was stopped"
                raise SetupError(f"The packages cannot be linked into the guest: {cause}")
            return (folder / "module").read_bytes()
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(f"Cannot run the linker: {error}") from error
