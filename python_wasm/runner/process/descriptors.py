"""Copies of descriptors, and pipes."""

from __future__ import annotations

import errno
import operator
import os
import stat
from typing import Any

from . import stdio
from .host_calls import IS_PREVIEW_1, ask, failure, provide
from .reserved import MAX_DESCRIPTORS, PIPE

# The build makes this work, and take a descriptor to replace in the upper half of its argument.
_patched_dup: Any = getattr(os, "dup", None)
_native_read = os.read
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


def read(fd: int, length: int, /) -> bytes:
    try:
        return _native_read(fd, length)
    except OSError as error:
        # libc keeps O_NONBLOCK to itself, so the host refuses an empty pipe as it would a wait.
        if error.errno != errno.EIO or os.get_blocking(fd) or not stat.S_ISFIFO(os.fstat(fd).st_mode):
            raise
    raise failure(errno.EAGAIN)


def install() -> None:
    provide(dup=dup, dup2=dup2, pipe=pipe, read=read)
    # CPython gives this number a second name here, which wins.
    vars(errno)["errorcode"][errno.EPIPE] = "EPIPE"
