"""libc reads the empty path as the working folder. The build corrects that, but not in the scientific guest."""

from __future__ import annotations

import builtins
import errno
import functools
import io
import os
from collections.abc import Callable
from typing import Any

from .host_calls import IS_PREVIEW_1, Builtin, failure, provide

_ONE_PATH = "stat lstat listdir scandir mkdir rmdir unlink remove utime readlink open truncate pathconf"
_TWO_PATHS = "rename replace link symlink"


def _guarded(native: Callable[..., Any], *names: str) -> Callable[..., Any]:
    """`names` are those of the leading parameters, which take paths."""

    def call(*args: Any, **kwargs: Any) -> Any:
        for path in (*args[: len(names)], *map(kwargs.get, names)):
            if isinstance(path, str | bytes | os.PathLike) and not os.fspath(path):
                raise failure(errno.ENOENT, os.fspath(path))
        return native(*args, **kwargs)

    return call


def install() -> None:
    if not IS_PREVIEW_1:
        return
    for functions, names in ((_ONE_PATH, ["path"]), (_TWO_PATHS, ["src", "dst"])):
        provide(**{name: _guarded(getattr(os, name), *names) for name in functions.split() if hasattr(os, name)})
    guarded_open = Builtin(functools.update_wrapper(_guarded(open, "file"), open))
    for module in (builtins, io, __import__("_io")):
        vars(module)["open"] = guarded_open
