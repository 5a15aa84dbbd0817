"""Finds the built guest, and rebuilds it when it does not match its sources."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from .build import LIBRARY, MANIFEST, MODULE, BuildError

PACKAGE = Path(__file__).parent


@dataclass(frozen=True)
class GuestFiles:
    module: Path
    module_hash: str
    library: Path
    library_hash: str


def guest_files(package: Path = PACKAGE) -> GuestFiles:
    built = package / "_built"
    sources = hash_files(_read_tree(package / "build"))
    manifest = _current_manifest(built, sources) or _rebuild(built, sources)
    return GuestFiles(built / MODULE, manifest[MODULE], built / LIBRARY, manifest[LIBRARY])


def runner_files() -> dict[str, bytes]:
    return _read_tree(PACKAGE / "runner")


def hash_files(files: dict[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name, content in sorted(files.items()):
        digest.update(f"{name}\0{len(content)}\0".encode() + content)
    return digest.hexdigest()


def _read_tree(folder: str | Path, prefix: str = "") -> dict[str, bytes]:
    # Each process does this as it starts, and pathlib would take four times as long.
    files = {}
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith((".py", ".wit", ".md", ".txt")):
                with open(entry, "rb", buffering=0) as file:
                    files[prefix + entry.name] = file.read()
            elif entry.name != "__pycache__" and entry.is_dir():
                files |= _read_tree(entry.path, f"{prefix}{entry.name}/")
    return files


def _current_manifest(built: Path, sources: str) -> dict[str, str] | None:
    try:
        manifest: dict[str, str] = json.loads((built / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None
    whole = (built / MODULE).is_file() and (built / LIBRARY).is_file()
    return manifest if whole and manifest.get("sources") == sources else None


def _rebuild(built: Path, sources: str) -> dict[str, str]:
    if not (find_spec("componentize_py") and find_spec("tzdata")):
        raise BuildError(
            f"The guest in {built} is missing or does not match its sources. "
            "In a checkout, run `pip install -e '.[dev]'`; otherwise reinstall wasm-sandbox."
        )
    from filelock import FileLock

    from .build.pipeline import build

    try:
        with FileLock(built.with_suffix(".lock")):
            if manifest := _current_manifest(built, sources):
                return manifest
            print("wasm-sandbox: building the guest from its sources (about half a minute)", file=sys.stderr)
            return build(built, sources)
    except OSError as error:
        raise BuildError(f"The guest in {built} is missing or stale, and building it failed: {error}") from error
