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
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata, resources
from pathlib import Path

from . import LIBRARY, MANIFEST, MODULE, STARTUP, BuildError
from .free_lists import keep_free_lists
from .patches import patch
from .sqlite import patch_sqlite
from .startup import COPIER_FILE, copier, fuse_unstarted
from .tuning import PROFILE, tune
from .wasm.binary import Unsupported
from .wasm.module import Module, encode_module
from .wasm.profile import parse_profile

HERE = Path(__file__).parent
# The guest holds files of each, so another version would make another guest.
PINS = {"componentize-py": "0.25.1", "tzdata": "2026.6"}
_UNIX = 3

# Unlike its command line, this function does not put the active environment's packages on the guest's path.
_COMPONENTIZE = """
import componentize_py, sys
wit, app, output, *folders = sys.argv[1:]
componentize_py.componentize([wit], ["guest"], [], False, None, folders, [], app, output, False, [], [], False, None)
"""


def build(target: Path, sources_hash: str) -> dict[str, str]:
    """Replaces `target` with a new build, and returns its manifest. The caller holds the lock on `target`."""
    # A build that was killed leaves its scratch folder.
    for stale in filter(Path.is_dir, target.parent.glob(target.name + ".*")):
        shutil.rmtree(stale, ignore_errors=True)
    for package in PINS:
        require_pinned(package)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=target.name + ".") as name, ThreadPoolExecutor() as pool:
        scratch = Path(name)
        output = scratch / "output"
        output.mkdir()
        # A guest of its own compiles the library, so that the compiler's garbage stays out of the real one.
        exported = pool.submit(componentize, "export_library", scratch)
        module = finished_module(componentize("boot", scratch))
        library = exported.result().with_name("library")
        manifest = {"sources": sources_hash}
        for file, content in {MODULE: module, LIBRARY: _library(library)}.items():
            # Hashed before it is compressed, since builds of zlib differ in what they write.
            manifest[file] = hashlib.sha256(content).hexdigest()
            (output / file).write_bytes(zlib.compress(content))
        _write_licences(library, output / "licences")
        (output / MANIFEST).write_text(json.dumps(manifest, indent=1))
        if target.exists():
            target.rename(scratch / "previous")
        output.rename(target)
    return manifest


def require_pinned(package: str) -> None:
    if (installed := metadata.version(package)) != PINS[package]:
        raise BuildError(f"The guest is built with {package} {PINS[package]}, but {installed} is installed.")


def componentize(app: str, scratch: Path, library_folders: Sequence[Path] = ()) -> Path:
    """The shared libraries in `library_folders` are linked in. The guest knows those folders as /1, /2 and so on."""
    folder = scratch / app
    folder.mkdir()
    shutil.copy(HERE / "apps" / f"{app}.py", folder)
    (folder / COPIER_FILE).write_bytes(copier())
    component = folder / "component.wasm"
    arguments = [HERE / "apps" / "guest.wit", app, component, folder, *library_folders]
    command = [sys.executable, "-c", _COMPONENTIZE, *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if finished.returncode:
        raise BuildError(f"componentize-py failed on {app}.py:\n{finished.stderr}")
    return component


def untuned_module(component: Path) -> Module:
    """The guest as the profile describes it."""
    module = fuse_unstarted(component.read_bytes(), ("run", "cabi_post_run", "cabi_realloc"))
    patch(module)
    patch_sqlite(module)
    keep_free_lists(module)
    return module


def finished_module(component: Path) -> bytes:
    try:
        module = untuned_module(component)
        tune(module, parse_profile(PROFILE.read_text()))
    except Unsupported as error:
        raise BuildError(f"The fuser does not understand componentize-py's output: {error}") from error
    return encode_module(module)


def _library(library: Path) -> bytes:
    time_zones = Path(str(resources.files("tzdata")))
    shutil.copytree(time_zones, library / "tzdata", ignore=shutil.ignore_patterns("__pycache__"))
    startup = library.with_name("startup").rename(library / STARTUP)
    # componentize-py puts the app's folder on the guest's path under this name.
    (startup / "0").mkdir()
    shutil.copy(HERE / "apps" / "boot.py", startup / "0")
    files = {path.relative_to(library).as_posix(): path for path in library.rglob("*") if path.is_file()}
    # Compressed as a whole, as a saved session carries it. The host unpacks it once, and serves slices of the mapping.
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_STORED) as archive:
        for name, path in sorted(files.items()):
            entry = zipfile.ZipInfo(name)
            entry.create_system = _UNIX
            archive.writestr(entry, path.read_bytes())
    return buffer.getvalue()


def _write_licences(library: Path, target: Path) -> None:
    """The texts that come with what the guest is built from. The project's NOTICE lists these and the others."""
    target.mkdir()
    shutil.copy(library / "LICENSE.txt", target / "cpython.txt")
    for package in PINS:
        for file in metadata.files(package) or ():
            if file.name.startswith("LICENSE"):
                (target / f"{package}-{file.name}").write_bytes(file.read_binary())
