"""Read-only trees that show through the virtual file system."""

from __future__ import annotations

import errno
import struct
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple, Protocol

Parts = tuple[str, ...]
# Differs once a file is changed or replaced. Empty in a layer that never changes.
Version = tuple[int, ...]
# Enough for 64 bits of seconds, as nanoseconds.
VERSION_NUMBER_BYTES = 12
_LATEST_NS = 2**64 - 1
_FIXED_TIME_NS = 1_735_689_600 * 10**9
_LOCAL_HEADER = struct.Struct("<26xHH")


class Info(NamedTuple):
    is_directory: bool
    size: int
    modified_ns: int
    version: Version = ()


def is_host_version(version: Version) -> bool:
    """Whether it could be a host file's inode, size and two times. A saved one may be anything."""
    return len(version) == 4 and all(abs(number) < 2 ** (8 * VERSION_NUMBER_BYTES - 1) for number in version)


def host_info(modified_ns: int, version: Version = ()) -> Info:
    """Of a file of the host, or without a version, of a folder."""
    return Info(not version, version[1] if version else 0, max(-_LATEST_NS, min(modified_ns, _LATEST_NS)), version)


class Layer(Protocol):
    def info(self, path: Parts) -> Info | None: ...

    def names(self, path: Parts) -> Iterable[str]: ...

    def entries(self, path: Parts) -> Mapping[str, bool]:
        """Each name, and whether it is a directory."""

    def read(self, path: Parts, offset: int, size: int, version: Version = ()) -> bytes:
        """Fails if the file is not of that version."""

    def hides(self, path: Parts) -> bool:
        """Whether the name is taken by something that is not shown, and that a write would collide with."""


class Bundle:
    """Files that never change, shared by all runs."""

    def __init__(self, files: Mapping[str, bytes | memoryview]) -> None:
        self._files = {tuple(name.split("/")): content for name, content in files.items()}
        self._folders: dict[Parts, set[str]] = {(): set()}
        for path in self._files:
            for depth, name in enumerate(path):
                self._folders.setdefault(path[:depth], set()).add(name)

    def info(self, path: Parts) -> Info | None:
        if path in self._folders:
            return Info(True, 0, _FIXED_TIME_NS)
        return Info(False, len(self._files[path]), _FIXED_TIME_NS) if path in self._files else None

    def names(self, path: Parts) -> Iterable[str]:
        return self._folders.get(path, ())

    def entries(self, path: Parts) -> Mapping[str, bool]:
        return {name: (*path, name) in self._folders for name in self.names(path)}

    def read(self, path: Parts, offset: int, size: int, version: Version = ()) -> bytes:
        if path not in self._files:
            raise OSError(errno.ENOENT, "no such file")
        return bytes(self._files[path][offset : offset + size])

    def hides(self, path: Parts) -> bool:
        return False


class Archive:
    """An uncompressed zip file, which is fetched and indexed when a guest first looks inside."""

    def __init__(self, fetch: Callable[[], memoryview]) -> None:
        self._fetch = fetch

    @cached_property
    def _bundle(self) -> Bundle:
        import zipfile

        files, content = {}, self._fetch()
        with zipfile.ZipFile(_Window(content)) as archive:
            for entry in archive.infolist():
                lengths = _LOCAL_HEADER.unpack_from(content, entry.header_offset)
                start = entry.header_offset + _LOCAL_HEADER.size + sum(lengths)
                files[entry.filename] = content[start : start + entry.file_size]
        return Bundle(files)

    def info(self, path: Parts) -> Info | None:
        return self._bundle.info(path)

    def names(self, path: Parts) -> Iterable[str]:
        return self._bundle.names(path)

    def entries(self, path: Parts) -> Mapping[str, bool]:
        return self._bundle.entries(path)

    def read(self, path: Parts, offset: int, size: int, version: Version = ()) -> bytes:
        return self._bundle.read(path, offset, size)

    def hides(self, path: Parts) -> bool:
        return False


class _Window:
    """Reads shared memory as a file, with a position of its own and no copy of the whole."""

    def __init__(self, content: memoryview) -> None:
        self._content = content
        self._position = 0

    def seek(self, offset: int, whence: int = 0, /) -> int:
        self._position = max(0, (0, self._position, len(self._content))[whence] + offset)
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        data = bytes(self._content[self._position : None if size < 0 else self._position + size])
        self._position += len(data)
        return data
