"""Asks the host for what WASI lacks, and puts the functions that do so into `os`."""

from __future__ import annotations

import functools
import os
import posix
import sys
from collections.abc import Callable
from typing import Any

from .reserved import REQUEST

# Its libc cannot be patched, and leaves the numbering of descriptors to the host.
IS_PREVIEW_1 = "_host" in sys.builtin_module_names
_readlink, _getcwd = os.readlink, os.getcwd


def failure(code: int, path: object = None) -> OSError:
    return OSError(code, os.strerror(code), *(() if path is None else (path,)))


def ask(verb: str, number: int = 0, text: str = "", *, through: int | None = None) -> str:
    start = "/" if through is None else ""
    try:
        return _readlink(f"{start}{REQUEST}{verb} {number} {text}", dir_fd=through)
    except OSError as error:
        raise failure(error.errno or 0) from None


def ask_about(path: Any, verb: str, number: int = 0, *, dir_fd: int | None = None) -> str:
    """`path` may be a descriptor."""
    if isinstance(path, int):
        return ask(verb, number, through=path)
    text = os.fsdecode(path)
    try:
        if not text:
            os.stat(text)  # raises
        if text.startswith("/"):
            return ask(verb, number, text)
        return ask(verb, number, f"{_getcwd()}/{text}" if dir_fd is None else text, through=dir_fd)
    except OSError as error:
        raise failure(error.errno or 0, os.fspath(path)) from None


class Builtin(staticmethod):  # type: ignore[type-arg]
    """Like a function written in C, it does not become a method when a class holds it."""

    def __repr__(self) -> str:
        return f"<built-in function {self.__name__}>"

    def __reduce__(self) -> str:
        return self.__name__


def provide(**functions: Callable[..., Any]) -> None:
    for name, function in functions.items():
        native = getattr(os, name, None)
        if native is not None:
            functools.update_wrapper(function, native)
        else:
            function.__name__ = function.__qualname__ = name
            function.__module__ = "posix"
            os.__all__.append(name)
        builtin = Builtin(function)
        for module in (os, posix):
            setattr(module, name, builtin)
        for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if native in able:
                able.add(builtin)
