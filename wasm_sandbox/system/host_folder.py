"""A folder of the host, as a layer. Only regular files and folders are visible, and none that a commit has staged.

Each operation opens its way down from the folder one name at a time and follows no link, so neither a path nor a
race leads outside. No descriptor stays open between operations.
"""

from __future__ import annotations

import errno
import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice

from .._util import real
from . import tree
from .copies import DIGEST_BYTES, Copies
from .host_io import HostIO
from .layers import Info, Parts, Version, host_info
from .nodes import failure

STAGING_PREFIX = ".wasm-sandbox-"
# The first release's names are the stem alone. A user's `.wasm-sandbox-notes` is a file like any other.
STAGING_NAME = re.compile(rf"(?P<stem>{re.escape(STAGING_PREFIX)}[0-9a-f]{{16}})(\.lock|-[0-9]+(\.moved)?)?")
INVISIBLE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_CHUNK_BYTES = 1 << 20


class HostFolder:
    def __init__(self, path: str, io: HostIO, *, writable: bool = False) -> None:
        """`io` is shown everything that the guest learns from the host."""
        self._io = io
        self.copies = Copies()
        # The files that the guest came across since the run last paused, and whether it read from each.
        self.seen: dict[Parts, bool] = {}
        # The folders in whose listings a staged entry was passed over.
        self.folders_with_staging: set[Parts] = set()
        self._writable = writable
        self._root = os.path.realpath(path)
        # The place in the layer that is mounted: the whole folder, or one file in it.
        self.top: Parts = ()
        if not os.path.isdir(self._root):
            self._root, name = os.path.split(self._root)
            self.top = (name,)
        self._identity = os.stat(self._root)

    def report_to(self, io: HostIO) -> None:
        self._io = io

    @contextmanager
    def folder(self, path: Parts) -> Iterator[int]:
        descriptor = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            if not os.path.samestat(os.fstat(descriptor), self._identity):
                raise failure(errno.ENOENT)
            for name in path:
                outer, descriptor = descriptor, open_inner_folder(descriptor, name)
                real.close(outer)
            yield descriptor
        finally:
            real.close(descriptor)

    @contextmanager
    def file(self, path: Parts) -> Iterator[int]:
        if not path or "/" in path[-1]:
            raise failure(errno.ENOENT)
        with self.folder(path[:-1]) as parent:
            # O_NONBLOCK, because opening a pipe that took the file's place would hang.
            descriptor = os.open(path[-1], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=parent)
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise failure(errno.ENOENT)
            yield descriptor
        finally:
            real.close(descriptor)

    def status(self, path: Parts) -> os.stat_result | None:
        """Of whatever has that name, visible or not."""
        try:
            with self.folder(path[:-1]) as parent:
                return os.stat(path[-1], dir_fd=parent, follow_symlinks=False) if path else os.fstat(parent)
        except OSError as error:
            if error.errno in INVISIBLE:
                return None
            raise

    def info(self, path: Parts) -> Info | None:
        status = None if _is_staged(path) else self.status(path)
        if status is not None and stat.S_ISDIR(status.st_mode):
            return self._io.record_info(host_info(status.st_mtime_ns))
        if status is None or not stat.S_ISREG(status.st_mode):
            self._io.record_read(None)
            return None
        before, version = self.copies.last_look(path), self.known_version(path, status)
        info = self._io.record_info(host_info(version[2], version))
        if info.version != version:
            self.copies.replay_as(path, info.version, before)
        self.seen.setdefault(path, False)
        return info

    def known_version(self, path: Parts, status: os.stat_result) -> Version:
        """The file's own, or that of the file that it is a copy of."""
        return self.copies.known(path, version_of(status), self.digest)

    def digest(self, path: Parts, actual: Version) -> bytes:
        """Of the file's whole content. Empty if it cannot be read, or is not of that version."""
        with suppress(OSError), self.file(path) as descriptor:
            if version_of(os.fstat(descriptor)) != actual:
                return b""
            content = hashlib.sha256()
            for offset in range(0, actual[1], _CHUNK_BYTES):
                content.update(os.pread(descriptor, min(_CHUNK_BYTES, actual[1] - offset), offset))
            if version_of(os.fstat(descriptor)) == actual:
                return content.digest()[:DIGEST_BYTES]
        return b""

    def hides(self, path: Parts) -> bool:
        status = self.status(path) if self._writable else None
        hidden = status is not None and not (stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode))
        hidden |= self._writable and _is_staged(path)
        self._io.record_read(hidden)
        return hidden

    def names(self, path: Parts) -> Iterable[str]:
        self._io.record_read(names := list(self._scan(path)))
        return names

    def entries(self, path: Parts) -> Mapping[str, bool]:
        self._io.record_read(entries := self._scan(path))
        return entries

    def _scan(self, path: Parts) -> dict[str, bool]:
        with self.folder(path) as descriptor, os.scandir(descriptor) as entries:
            visible = filter(_is_visible, islice(entries, tree.MAX_KNOWN_ENTRIES))
            is_directory = {entry.name: entry.is_dir(follow_symlinks=False) for entry in visible}
            if next(entries, None) is not None:
                raise failure(errno.ENOMEM)
        for name in list(filter(STAGING_NAME.fullmatch, is_directory)):
            del is_directory[name]
            self.folders_with_staging.add(path)
        return {name: is_directory[name] for name in sorted(is_directory)}

    def read(self, path: Parts, offset: int, size: int, version: Version = ()) -> bytes:
        with self.file(path) as descriptor:
            if self.copies.last_look(path) is None:
                # An earlier run opened it. It is compared first, so that the check below covers that time too.
                self.known_version(path, os.fstat(descriptor))
            data = os.pread(descriptor, size, offset)
            # Afterwards, so that a write during the read shows too.
            if version_of(os.fstat(descriptor)) != self.copies.actual(path, version):
                raise failure(errno.EIO)
        self._io.record_read(data)
        self.seen[path] = True
        return data


def open_inner_folder(parent: int, name: str) -> int:
    if name in ("", ".", "..") or "/" in name:
        raise failure(errno.ENOENT)
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)


def _is_staged(path: Parts) -> bool:
    return bool(path and STAGING_NAME.fullmatch(path[-1]))


def version_of(status: os.stat_result) -> Version:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_visible(entry: os.DirEntry[str]) -> bool:
    is_text = entry.name.encode(errors="replace").decode() == entry.name
    return is_text and (entry.is_file(follow_symlinks=False) or entry.is_dir(follow_symlinks=False))
