"""The build, start to finish."""

from __future__ import annotations

import hashlib
import io
import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata, resources
from pathlib import Path

from . import LIBRARY, MANIFEST, MODULE, BuildError
from .free_lists import keep_free_lists
from .patches import patch
from .sqlite import patch_sqlite
from .tuning import PROFILE, tune
from .wasm.binary import Unsupported
from .wasm.fuse import fuse
from .wasm.module import Module, encode_module
from .wasm.profile import parse_profile

HERE = Path(__file__).parent
COMPONENTIZE_PY = "0.25.1"

# Unlike its command line, this function does not put the active environment's packages on the guest's path.
_COMPONENTIZE = """
import componentize_py, sys
wit, folder, app, output = sys.argv[1:]
componentize_py.componentize([wit], ["guest"], [], False, None, [folder], [], app, output, False, [], [], False, None)
"""


def build(target: Path, sources_hash: str) -> dict[str, str]:
    """Replaces `target` with a new build, and returns its manifest."""
    if (installed := metadata.version("componentize-py")) != COMPONENTIZE_PY:
        raise BuildError(f"The guest is built with componentize-py {COMPONENTIZE_PY}, but {installed} is installed.")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=target.name + ".") as name, ThreadPoolExecutor() as pool:
        scratch = Path(name)
        output = scratch / "output"
        output.mkdir()
        # A guest of its own compiles the library, so that the compiler's garbage stays out of the real one.
        exported = pool.submit(componentize, "export_library", scratch)
        _write_module(componentize("boot", scratch), output / MODULE)
        library = exported.result().with_name("library")
        _write_library(library, output / LIBRARY)
        _write_licences(library, output / "licences")
        manifest = {file: hashlib.sha256((output / file).read_bytes()).hexdigest() for file in (MODULE, LIBRARY)}
        manifest["sources"] = sources_hash
        (output / MANIFEST).write_text(json.dumps(manifest, indent=1))
        if target.exists():
            target.rename(scratch / "previous")
        output.rename(target)
    return manifest


def componentize(app: str, scratch: Path) -> Path:
    folder = scratch / app
    folder.mkdir()
    shutil.copy(HERE / "apps" / f"{app}.py", folder)
    component = folder / "component.wasm"
    command = [sys.executable, "-c", _COMPONENTIZE, str(HERE / "apps" / "guest.wit"), str(folder), app, str(component)]
    finished = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if finished.returncode:
        raise BuildError(f"componentize-py failed on {app}.py:\n{finished.stderr}")
    return component


def untuned_module(component: Path) -> Module:
    """The guest as the profile describes it."""
    module = fuse(component.read_bytes(), entry="run", exports=("run", "cabi_post_run", "cabi_realloc"))
    patch(module)
    patch_sqlite(module)
    keep_free_lists(module)
    return module


def _write_module(component: Path, target: Path) -> None:
    try:
        module = untuned_module(component)
        tune(module, parse_profile(PROFILE.read_text()))
    except Unsupported as error:
        raise BuildError(f"The fuser does not understand componentize-py's output: {error}") from error
    target.write_bytes(zlib.compress(encode_module(module)))


def _write_library(library: Path, target: Path) -> None:
    time_zones = Path(str(resources.files("tzdata")))
    shutil.copytree(time_zones, library / "tzdata", ignore=shutil.ignore_patterns("__pycache__"))
    # Compressed as a whole, as a saved session carries it. The host unpacks it once, and serves slices of the mapping.
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_STORED) as archive:
        for path in sorted(library.rglob("*")):
            if path.is_file():
                archive.writestr(zipfile.ZipInfo(path.relative_to(library).as_posix()), path.read_bytes())
    target.write_bytes(zlib.compress(buffer.getvalue()))


def _write_licences(library: Path, target: Path) -> None:
    target.mkdir()
    shutil.copy(HERE / "NOTICE.md", target)
    shutil.copy(library / "LICENSE.txt", target / "cpython.txt")
    for package in ("componentize-py", "tzdata"):
        for file in metadata.files(package) or ():
            if file.name.startswith("LICENSE"):
                (target / f"{package}-{file.name}").write_bytes(file.read_binary())
