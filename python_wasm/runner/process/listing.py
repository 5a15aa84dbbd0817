"""`os.listdir` and `os.scandir`, which take descriptors too, and fetch hundreds of entries with each host call."""

from __future__ import annotations

import errno
import os
import posix
import shutil
import stat
import sys
from collections.abc import Iterator
from types import GenericAlias
from typing import Any, NoReturn, Self

from .host_calls import ask, ask_about, provide
from .reserved import FILE, FOLDER, LINK

libc_scandir, _LibcEntry = os.scandir, os.DirEntry


class _AlsoLibcEntries(type):
    def __instancecheck__(cls, item: object) -> bool:
        return type(item) in (cls, _LibcEntry)


class DirEntry(metaclass=_AlsoLibcEntries):
    __module__ = "posix"
    __slots__ = ("_dir_fd", "_mark", "_own_status", "_status", "name", "path")
    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]
    name: Any
    path: Any
    _dir_fd: int | None
    _mark: str
    _own_status: os.stat_result | None
    _status: os.stat_result | None

    def __new__(cls) -> Self:
        raise TypeError("cannot create 'posix.DirEntry' instances")

    def __reduce__(self) -> NoReturn:
        raise TypeError("cannot pickle 'posix.DirEntry' object")

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def __fspath__(self) -> Any:
        return self.path

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._leads_to(stat.S_IFDIR) if self._mark == LINK and follow_symlinks else self._mark == FOLDER

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._leads_to(stat.S_IFREG) if self._mark == LINK and follow_symlinks else self._mark == FILE

    def is_symlink(self) -> bool:
        return self._mark == LINK

    def is_junction(self) -> bool:
        return False

    def _leads_to(self, kind: int) -> bool:
        try:
            return stat.S_IFMT(self.stat().st_mode) == kind
        except FileNotFoundError:
            return False

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        if self._mark == LINK and follow_symlinks:
            self._status = self._status or os.stat(self.path, dir_fd=self._dir_fd)
            return self._status
        self._own_status = self._own_status or os.lstat(self.path, dir_fd=self._dir_fd)
        return self._own_status


class ScandirIterator:
    __module__ = "posix"

    def __init__(self, entries: Iterator[Any]) -> None:
        self._entries = entries

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def listdir(path: Any = None) -> list[Any]:
    sys.audit("os.listdir", path)
    place = _place(path)
    if (marked := _fetch(place)) is None:
        return [entry.name for entry in _through_libc(place)]
    return [item[1:].encode() for item in marked] if isinstance(place, bytes) else [item[1:] for item in marked]


def scandir(path: Any = None) -> Any:
    sys.audit("os.scandir", path)
    place = _place(path)
    marked = _fetch(place)
    return _through_libc(place) if marked is None else ScandirIterator(_entries(place, marked))


def fwalk(
    top: Any = ".", topdown: bool = True, onerror: Any = None, *, follow_symlinks: bool = False, dir_fd: Any = None
) -> Iterator[tuple[Any, list[Any], list[Any], int]]:
    """`os` leaves this out where it cannot list a descriptor."""
    top = os.fspath(top)
    sys.audit("os.fwalk", top, topdown, onerror, follow_symlinks, dir_fd)

    def walk(path: Any, name: Any, parent: int | None) -> Iterator[tuple[Any, list[Any], list[Any], int]]:
        try:
            if not follow_symlinks and not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
                return
            fd = os.open(name, os.O_RDONLY, dir_fd=parent)
        except OSError as error:
            if path is top:
                raise
            if onerror is not None:
                onerror(error)
            return
        try:
            folders, files = list[Any](), list[Any]()
            for entry in scandir(fd):
                found = entry.name.encode() if isinstance(top, bytes) else entry.name
                (folders if _is_folder(entry) else files).append(found)
            if topdown:
                yield path, folders, files, fd
            for inner in folders:
                yield from walk(os.path.join(path, inner), inner, fd)
            if not topdown:
                yield path, folders, files, fd
        finally:
            os.close(fd)

    yield from walk(top, top, dir_fd)


def _is_folder(entry: Any) -> bool:
    try:
        return bool(entry.is_dir())
    except OSError:  # a link that loops
        return False


def _place(path: Any) -> Any:
    return "." if path is None else path if isinstance(path, int) else os.fspath(path)


def _through_libc(place: Any) -> Any:
    return libc_scandir(ask_about(place, "resolve") if isinstance(place, int) else place)


def _fetch(place: Any) -> list[str] | None:
    """Each name after its mark, or None if the host wants libc's way."""
    while True:
        try:
            *marked, number = ask_about(place, "list").split("/")
            while number != "0":
                *more, number = ask("more", int(number)).split("/")
                marked += more
            return marked
        except OSError as error:
            if error.errno == errno.ENOTSUP:
                return None
            # EBUSY: a signal's handler or a finalizer listed another folder between two pages.
            if error.errno != errno.EBUSY:
                raise


def _entries(place: Any, marked: list[str]) -> Iterator[DirEntry]:
    dir_fd, prefix = (place, "") if isinstance(place, int) else (None, os.path.join(place, place[:0]))
    is_bytes, new = isinstance(place, bytes), object.__new__
    for item in marked:
        name: Any = item[1:].encode() if is_bytes else item[1:]
        entry = new(DirEntry)
        entry.name = name
        entry.path = prefix + name
        entry._mark = item[0]
        entry._dir_fd = dir_fd
        entry._own_status = entry._status = None
        yield entry


def install() -> None:
    provide(listdir=listdir, scandir=scandir, fwalk=fwalk)
    for module in (os, posix):
        vars(module)["DirEntry"] = DirEntry
    os.supports_fd.update((os.listdir, os.scandir))
    # shutil chose its way of removing a tree before that. The way by paths stops early on one such as `a/..`.
    vars(shutil).update(_use_fd_functions=True, _rmtree_impl=vars(shutil)["_rmtree_safe_fd"])
    vars(shutil.rmtree)["avoids_symlink_attacks"] = True
