"""Finds and downloads a release's files, from the indexes that pip is set up to use."""

from __future__ import annotations

import hashlib
import json
import sys
from pathlib import Path
from typing import NamedTuple

from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from ..._util import real
from ...errors import SetupError

_CLIENT = Path(__file__).with_name("pip_client.py")
_TIMEOUT_SECONDS = 900
_OFFLINE_ADVICE = "Run `wasm-sandbox prepare --packages ...` where pip can reach it"


class File(NamedTuple):
    name: str
    # It may hold a password, so it is never shown.
    url: str
    hashes: dict[str, str]


class Release(NamedTuple):
    wheels: list[tuple[frozenset[Tag], File]]
    source: File | None


class Pin(NamedTuple):
    """A file that the library itself depends on."""

    project: str
    file_name: str
    sha256: str


def _ask_pip(action: str, subject: str) -> bytes:
    subprocess = real.subprocess()
    command = [sys.executable, "-P", str(_CLIENT), action]
    try:
        finished = subprocess.run(command, input=subject.encode(), capture_output=True, timeout=_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise SetupError(f"The package index did not answer in {_TIMEOUT_SECONDS} s") from None
    if finished.returncode:
        cause = finished.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SetupError(f"pip could not use the package index: {cause or 'it was interrupted'}")
    output: bytes = finished.stdout
    return output


def _list(project: str) -> tuple[list[File], str]:
    """Its files, and what went wrong with an index that could not be read."""
    listing = json.loads(_ask_pip("list", canonicalize_name(project)))
    return [File(*item) for item in listing["files"]], "; ".join(listing["problems"])


def _not_found(what: str, problems: str) -> SetupError:
    cause = f"could not be read ({problems})" if problems else "does not have it"
    return SetupError(f"{what} must be downloaded, and the package index that pip uses {cause}. {_OFFLINE_ADVICE}")


def find_release(project: str, version: str) -> Release:
    files, problems = _list(project)
    wheels, sources = [], []
    for file in sorted(files, key=lambda file: (not file.hashes, file.name)):
        try:
            if file.name.endswith(".whl"):
                name, found, _, tags = parse_wheel_filename(file.name)
                if (name, found) == (canonicalize_name(project), Version(version)):
                    wheels.append((tags, file))
            elif _is_source_of(file.name, project, version):
                sources.append(file)
        except ValueError:  # an index has files with any name
            continue
    if not sources and (problems or not wheels):
        raise _not_found(f"{project} {version}", problems)
    return Release(wheels, sources[0] if sources else None)


def _is_source_of(file_name: str, project: str, version: str) -> bool:
    stem = file_name.removesuffix(".tar.gz").removesuffix(".zip")
    name, _, found = stem.rpartition("-")
    try:
        return canonicalize_name(name) == canonicalize_name(project) and Version(found) == Version(version)
    except InvalidVersion:
        return False


def download(file: File) -> bytes:
    content = _ask_pip("download", file.url)
    for algorithm, digest in file.hashes.items():
        if algorithm in hashlib.algorithms_guaranteed and hashlib.new(algorithm, content).hexdigest() != digest.lower():
            raise SetupError(f"The {algorithm} hash of {file.name} is not the expected one, so the file is not used")
    return content


def download_pinned(pin: Pin) -> bytes:
    files, problems = _list(pin.project)
    for file in files:
        if file.name == pin.file_name:
            return download(file._replace(hashes={"sha256": pin.sha256}))
    raise _not_found(pin.file_name, problems)
