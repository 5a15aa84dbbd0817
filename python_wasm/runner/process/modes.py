"""Permission bits. The host keeps and shows them, but they stop nothing, since the user is root."""

from __future__ import annotations

import operator
import os
import stat
from collections.abc import Callable
from typing import Any

from .host_calls import ask, ask_about, provide

_mask = 0o022


def umask(mask: int, /) -> int:
    global _mask
    previous, _mask = _mask, operator.index(mask) & 0o777
    ask("umask", _mask)
    return previous


def chmod(path: Any, mode: int, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> None:
    if not follow_symlinks and stat.S_ISLNK(os.lstat(path, dir_fd=dir_fd).st_mode):
        raise NotImplementedError("chmod: follow_symlinks unavailable on this platform")
    ask_about(path, "chmod", operator.index(mode) & 0o7777, dir_fd=dir_fd)


def access(
    path: Any, mode: int, *, dir_fd: int | None = None, effective_ids: bool = False, follow_symlinks: bool = True
) -> bool:
    try:
        if not follow_symlinks and stat.S_ISLNK(os.lstat(path, dir_fd=dir_fd).st_mode):
            return True
        return not mode & ~int(ask_about(os.fspath(path), "access", dir_fd=dir_fd))
    except OSError:
        return False


def chown(path: Any, uid: int, gid: int, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> None:
    """No owner is kept. It cannot refuse: root's `tarfile` would then leave out the modes and times too."""
    for number in (uid, gid):
        operator.index(number)
    os.stat(path, dir_fd=dir_fd, follow_symlinks=follow_symlinks)


def _open_with_mode(native: Callable[..., int]) -> Callable[..., int]:
    def call(path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        # O_RDONLY is 0 on Linux, so code leaves it out. Here it is a bit that libc insists on.
        if not flags & os.O_ACCMODE:
            flags |= os.O_RDONLY
        is_unusual = flags & os.O_CREAT and (mode ^ 0o666) & ~_mask
        needs_mode = is_unusual and (flags & os.O_EXCL or not access(path, os.F_OK, dir_fd=dir_fd))
        fd = native(path, flags, mode, dir_fd=dir_fd)
        if needs_mode:
            chmod(fd, mode & ~_mask)
        return fd

    return call


def _mkdir_with_mode(native: Callable[..., None]) -> Callable[..., None]:
    def call(path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
        native(path, mode, dir_fd=dir_fd)
        if (mode ^ 0o777) & ~_mask:
            chmod(path, mode & 0o1777 & ~_mask, dir_fd=dir_fd)

    return call


def install() -> None:
    provide(umask=umask, chmod=chmod, fchmod=lambda fd, mode: chmod(operator.index(fd), mode), access=access)
    provide(
        chown=chown,
        fchown=lambda fd, uid, gid: chown(operator.index(fd), uid, gid),
        lchown=lambda path, uid, gid: chown(path, uid, gid, follow_symlinks=False),
    )
    provide(open=_open_with_mode(os.open), mkdir=_mkdir_with_mode(os.mkdir))
    for able in (os.supports_fd, os.supports_dir_fd):
        able.update((os.chmod, os.chown))
