"""libc keeps the working folder as text. This keeps that text true when the folder is moved or removed."""

from __future__ import annotations

import errno
import os
import posix
from collections.abc import Callable
from typing import Any

from .host_calls import ask, ask_about, failure, provide
from .reserved import REMOVED

_chdir, _getcwd = posix.chdir, posix.getcwd


def chdir(path: Any) -> None:
    _chdir(ask_about(path, "resolve"))


def getcwd() -> str:
    if (path := _getcwd()).endswith(REMOVED):
        raise failure(errno.ENOENT)
    return path


def _keeping_track(native: Callable[..., None]) -> Callable[..., None]:
    def call(*args: Any, **kwargs: Any) -> None:
        args = tuple(map(_with_its_dot, args))
        kwargs = {name: _with_its_dot(value) for name, value in kwargs.items()}
        is_watched = _watch()
        native(*args, **kwargs)
        if is_watched and (path := ask("watched")) != _getcwd():
            _chdir(path)

    return call


def _with_its_dot(path: Any) -> Any:
    """libc turns `.` into the folder's own name, under which it could be moved or removed."""
    is_dot = isinstance(path, str | bytes | os.PathLike) and os.fsdecode(path).rstrip("/") == "."
    return "./." if is_dot else path


def _watch() -> bool:
    if (path := _getcwd()) == "/work":  # which cannot move
        return False
    try:
        ask("watch", text=path)
    except OSError:  # it was in a mount that this run lacks
        return False
    return True


def install() -> None:
    provide(chdir=chdir, fchdir=lambda fd: chdir(fd), getcwd=getcwd, getcwdb=lambda: os.fsencode(getcwd()))
    provide(**{name: _keeping_track(getattr(os, name)) for name in ("rename", "replace", "rmdir")})
