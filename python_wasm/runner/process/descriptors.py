"""Copies of descriptors, pipes, and listing a folder by its descriptor."""

from __future__ import annotations

import errno
import operator
import os
import shutil
from collections.abc import Callable, Iterator
from typing import Any, Self

from . import stdio
from .host_calls import IS_PREVIEW_1, ask, ask_about, failure, provide
from .reserved import MAX_DESCRIPTORS, PIPE

# The build makes this work, and take a descriptor to replace in the upper half of its argument.
_patched_dup: Any = getattr(os, "dup", None)
# libc finds every path through this descriptor.
_ROOT = 3


def dup(fd: int, /) -> int:
    _require_open(fd)
    if IS_PREVIEW_1:
        return int(ask("dup", fd))
    if (copy := _patched_dup(fd)) >= MAX_DESCRIPTORS:
        os.close(copy)
        raise failure(errno.EMFILE)
    return int(copy)


def dup2(fd: int, fd2: int, inheritable: bool = True) -> int:
    _require_open(fd)
    if operator.index(fd2) < 0 or fd2 == _ROOT:
        raise failure(errno.EBADF)
    if IS_PREVIEW_1:
        ask("dup", fd, str(fd2))
    elif fd2 >= MAX_DESCRIPTORS:
        raise failure(errno.EBADF)
    elif _is_open(fd2):
        _patched_dup(fd | (fd2 + 1) << 16)
    else:
        _copy_to_free_number(fd, fd2)
    if fd2 in (1, 2):
        stdio.follow_descriptor(fd2)
    return fd2


def _copy_to_free_number(fd: int, wanted: int) -> None:
    """libc chooses the numbers, and hands out every free one in time."""
    others = []
    while (copy := _patched_dup(fd)) != wanted:
        others.append(copy)
    for copy in reversed(others):
        os.close(copy)


def _is_open(fd: int) -> bool:
    try:
        os.fstat(fd)
    except OSError:
        return False
    return True


def _require_open(fd: int) -> None:
    if not _is_open(operator.index(fd)):
        raise failure(errno.EBADF)


def pipe() -> tuple[int, int]:
    reader = os.open(f"/{PIPE}", os.O_RDONLY)
    try:
        writer = os.open(PIPE, os.O_WRONLY, dir_fd=reader)
    except OSError:
        os.close(reader)
        raise
    for end in (reader, writer):
        os.fstat(end)  # from which libc learns that it cannot seek
    return reader, writer


class _Entry:
    """In a listing by descriptor, an entry's path is only its name."""

    def __init__(self, entry: os.DirEntry[str]) -> None:
        self._entry = entry
        self.path = entry.name

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def __fspath__(self) -> str:
        return self.path


class _Listing:
    def __init__(self, entries: Any) -> None:
        self._entries = entries
        self.close = entries.close

    def __iter__(self) -> Iterator[_Entry]:
        return self

    def __next__(self) -> _Entry:
        return _Entry(next(self._entries))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()


def _taking_descriptors(native: Callable[[Any], Any], adapt: Callable[[Any], Any]) -> Callable[..., Any]:
    def call(path: Any = None) -> Any:
        return adapt(native(ask_about(path, "resolve"))) if isinstance(path, int) else native(path)

    return call


def install() -> None:
    provide(dup=dup, dup2=dup2, pipe=pipe)
    provide(listdir=_taking_descriptors(os.listdir, list), scandir=_taking_descriptors(os.scandir, _Listing))
    # CPython gives this number a second name here, which wins.
    vars(errno)["errorcode"][errno.EPIPE] = "EPIPE"
    os.supports_fd.update((os.listdir, os.scandir))
    # shutil chose its way of removing a tree before that. The way by paths stops early on one such as `a/..`.
    vars(shutil).update(_use_fd_functions=True, _rmtree_impl=vars(shutil)["_rmtree_safe_fd"])
    vars(shutil.rmtree)["avoids_symlink_attacks"] = True
