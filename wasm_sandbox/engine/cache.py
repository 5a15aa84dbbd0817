"""Compiled modules and memory images, kept on disk between processes.

An entry is native code, so only a folder that no other user can write to is used. A file's name holds its key and
its checksum. Files are never changed in place, since truncating a mapped file kills its users with SIGBUS.
Reading a large entry takes longer than using it, so a note beside it says that the file, as it is now, was checked.
"""

from __future__ import annotations

import hashlib
import mmap
import os
import stat
import sys
import time
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from .._util.logs import logger

FORMAT = 1
ENVIRONMENT_VARIABLE = "WASM_SANDBOX_CACHE"
_UNUSED_SECONDS = 30 * 86400
# A half-written entry that nobody has written to for this long was left by a process that was killed.
_ABANDONED_SECONDS = 3600
# How often the use of an entry is recorded. Doing so changes its times, so it is then checked again.
_TOUCH_SECONDS = 86400
# File times are coarse: a file changed this lately could change again and keep them.
_SETTLED_SECONDS = 2
_ALWAYS_CHECKED_BYTES = 1 << 18
_SUFFIXES = (".entry", ".lock", ".partial", ".checked")

fell_back_to_memory = False

Content = bytes | bytearray


class InMemory(NamedTuple):
    content: Content


def folder() -> Path:
    if chosen := os.environ.get(ENVIRONMENT_VARIABLE):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("wasm-sandbox")


def fetch(kind: str, key: str, make: Callable[[], Content]) -> Path | InMemory:
    """Returns the entry, which only one of several processes makes."""
    place = folder()
    stem = f"{kind}-{hashlib.sha256(f'{FORMAT} {key}'.encode()).hexdigest()[:40]}"
    with ExitStack() as stack:
        try:
            place.mkdir(0o700, parents=True, exist_ok=True)
            _require_private(place)
            if found := _find(place, stem):
                return found
            from filelock import FileLock

            stack.enter_context(FileLock(place / f"{stem}.lock"))
            if found := _find(place, stem):
                return found
        except OSError as error:
            return _instead_of_disk(place, error, make())
        content = make()
        try:
            return _store(place, stem, content)
        except OSError as error:
            return _instead_of_disk(place, error, content)


def mapped(entry: Path | InMemory) -> memoryview:
    if isinstance(entry, InMemory):
        return memoryview(entry.content)
    with entry.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def fingerprint(entry: Path | InMemory) -> str:
    """Of the content alone. It tells honest files apart, and no more."""
    if isinstance(entry, InMemory):
        return f"{len(entry.content)}-{zlib.crc32(entry.content):08x}"
    return f"{entry.stat().st_size}-{entry.stem[-8:]}"


def _instead_of_disk(place: Path, error: OSError, content: Content) -> InMemory:
    global fell_back_to_memory
    if not fell_back_to_memory:
        message = "Cannot use the cache in %s (%s); using memory. Set %s."
        logger().warning(message, place, error, ENVIRONMENT_VARIABLE)
    fell_back_to_memory = True
    return InMemory(content)


def _require_private(path: Path) -> None:
    if sys.platform != "win32":
        status = path.stat()
        if status.st_uid not in (0, os.geteuid()) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError(f"another user can write to {path}")


def _find(place: Path, stem: str) -> Path | None:
    for name in os.listdir(place):
        if name.startswith(stem) and name.endswith(".entry"):
            with suppress(OSError):
                _require_private(path := place / name)
                if _is_intact(path, stem):
                    _record_use(path)
                    return path
    return None


def _record_use(path: Path) -> None:
    with suppress(OSError):
        if time.time() - path.stat().st_mtime > _TOUCH_SECONDS:
            os.utime(path)


def _is_intact(path: Path, stem: str) -> bool:
    note = path.with_suffix(".checked")
    with path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        state = f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n".encode()
        with suppress(OSError):
            if note.read_bytes() == state:
                return True
        is_settled = time.time() - max(status.st_mtime, status.st_ctime) > _SETTLED_SECONDS
        if path.name != _name(stem, _checksum(file)):
            return False
        if is_settled and status.st_size > _ALWAYS_CHECKED_BYTES:
            with suppress(OSError):
                # Otherwise a power cut could keep the note and lose the content.
                os.fsync(file.fileno())
                note.write_bytes(state)
    return True


def _name(stem: str, checksum: int) -> str:
    return f"{stem}-{checksum:08x}.entry"


def _checksum(file: FileIO) -> int:
    checksum = 0
    while chunk := file.read(1 << 18):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def _store(place: Path, stem: str, content: Content) -> Path:
    import tempfile

    _prune(place, stem)
    path = place / _name(stem, zlib.crc32(content))
    descriptor, partial = tempfile.mkstemp(".partial", stem, place)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        # The folder decides who may read: 0700 by default, wider for an image that is prepared for another user.
        os.chmod(partial, 0o644)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
    return path


def _prune(place: Path, locked_stem: str) -> None:
    for path in place.glob("*-" + "[0-9a-f]" * 40 + "*"):
        with suppress(OSError):
            age = time.time() - path.stat().st_mtime
            # Nobody else can be writing the entry whose lock we hold.
            is_abandoned = path.suffix == ".partial" and (age > _ABANDONED_SECONDS or path.name.startswith(locked_stem))
            if is_abandoned or (path.suffix in _SUFFIXES and age > _UNUSED_SECONDS):
                path.unlink()
