"""What cannot work in the sandbox raises at once, and says what to use instead."""

from __future__ import annotations

import builtins
import copy
import errno
import importlib
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from ..concurrency import multiprocessing_pool, polling
from ..integers import draws, libraries
from ..tools import helpers
from . import ctypes_numbers, float_errors, scientific, seeding

NO_NETWORK = "The sandbox has no network. Use a tool to reach the outside, if you were given one"
NO_PROCESSES = "The sandbox cannot start processes. Do the work in Python itself, with os, shutil or pathlib for files"
NATIVE_MARKER = ".native"

_NO_SCREEN = "The sandbox has no screen. Print text, or write an SVG or HTML file"
_NO_COMPRESSOR = "This sandbox lacks that compressor. Use zlib, gzip or zipfile"
_NOT_LINKED = "It is a native extension that is not linked into this sandbox. Use the standard library instead"
_HOW_TO_LINK = 'The host can link one with the extra native, and packages=["NAME[native]"]'
_NEVER_LINKED = "The scientific guest links no compiled packages; only the default guest does"
_NO_SCIENCE = 'It is only in the scientific guest, Sandbox(guest="science"). Here, use the standard library'
IS_SCIENTIFIC = "_host" in sys.builtin_module_names
_ADVICE = {
    **dict.fromkeys(
        ("numpy", "pandas", "scipy", "sklearn", "matplotlib", "seaborn", "statsmodels", "PIL"), _NO_SCIENCE
    ),
    **dict.fromkeys(("requests", "httpx", "aiohttp", "urllib3", "websockets", "_ssl"), NO_NETWORK),
    **dict.fromkeys(("_multiprocessing", "_posixsubprocess", "_posixshmem"), NO_PROCESSES),
    **dict.fromkeys(("tkinter", "turtle", "curses"), _NO_SCREEN),
    **dict.fromkeys(("_bz2", "_lzma", "_zstd"), _NO_COMPRESSOR),
    **{
        module: f'{_NO_COMPRESSOR}. The host can add it with packages=["{name}"]'
        for module, name in (("_bz2", "bz2"), ("_zstd", "compression.zstd"))
        if not IS_SCIENTIFIC
    },
    **scientific.ADVICE,
    "mmap": "The sandbox cannot map files. Use read() and seek()",
}
_native_input = input


def _refusal(code: int, message: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise OSError(code, message)

    return refuse


no_network, no_processes = _refusal(errno.ENETUNREACH, NO_NETWORK), _refusal(errno.ENOTSUP, NO_PROCESSES)


def _input(prompt: object = "", /) -> str:
    try:
        return _native_input(prompt)
    except EOFError:
        raise EOFError("EOF when reading a line. Nobody is there to type: put the values in the code") from None


def _no_pool(pool: Any, *args: object, **kwargs: object) -> NoReturn:
    pool._state = None  # its finalizer looks here
    raise OSError(errno.ENOTSUP, NO_PROCESSES)


def _patch_pools(module: Any) -> None:
    module.Pool.__init__ = _no_pool
    multiprocessing_pool.adapt(module)


def _patch_multiprocessing(module: Any) -> None:
    module.BaseContext.Pool = module.BaseContext.Manager = no_processes
    module.process.BaseProcess.start = no_processes


def _patch_numpy_random(module: Any) -> None:
    seeding.watch_numpy(module)
    draws.install(module)


_AFTER_IMPORT: dict[str, Callable[[Any], object]] = {
    "queue": polling.adapt_queues,
    "urllib.request": lambda module: setattr(module.UnknownHandler, "https_open", no_network),
    "http.client": lambda module: setattr(module, "__getattr__", _https_connection),
    **libraries.AFTER_IMPORT,
    "numpy._core._ufunc_config": float_errors.install,
    "numpy.random": _patch_numpy_random,
    **scientific.AFTER_IMPORT,
    "multiprocessing.context": _patch_multiprocessing,
    "multiprocessing.pool": _patch_pools,
    "concurrent.futures.process": lambda module: setattr(module.ProcessPoolExecutor, "__init__", no_processes),
}


def _https_connection(name: str) -> NoReturn:
    reason = f". {NO_NETWORK}" if name == "HTTPSConnection" else ""
    raise AttributeError(f"module 'http.client' has no attribute {name!r}{reason}")


def _why_missing(name: str, path: Sequence[str] | None) -> str | None:
    last = name.rpartition(".")[2]
    for marker in filter(os.path.exists, (f"{folder}/{last}{NATIVE_MARKER}" for folder in path or ["/packages"])):
        # It is empty unless the host has tried to link the extension.
        with open(marker, encoding="utf-8", errors="replace") as file:
            return f"{_NOT_LINKED}. {file.read() or (_NEVER_LINKED if IS_SCIENTIFIC else _HOW_TO_LINK)}"
    if path is not None:
        return None
    if name in _ADVICE:
        return _ADVICE[name]
    if name in sys.stdlib_module_names:
        return "This part of the standard library does not exist in the sandbox. Do without it"
    return "Packages cannot be installed in the sandbox. Use the standard library, or the packages you were told of"


def _ready_made(module: ModuleType, name: str) -> ModuleSpec:
    class Loader:
        def create_module(self, spec: ModuleSpec) -> ModuleType:
            return module

        def exec_module(self, module: ModuleType) -> None:
            """It is complete already."""

    loader: Any = Loader()
    return ModuleSpec(name, loader)


def _find_ctypes() -> ModuleSpec:
    if not ctypes_numbers.is_enough_for_importer():
        raise ModuleNotFoundError(f"No module named 'ctypes'. {ctypes_numbers.ADVICE}", name="ctypes")
    # A module enters sys.modules under its spec's name. With another, the next import is judged afresh.
    return _ready_made(ctypes_numbers.module, "_ctypes_numbers")


def _explaining(find_spec: Callable[..., Any]) -> Callable[..., Any]:
    def find(name: str, path: Sequence[str] | None, target: object = None) -> Any:
        if name == "ctypes" and not IS_SCIENTIFIC:
            return _find_ctypes()
        if (spec := find_spec(name, path, target)) is None:
            if name == "tools":
                return _ready_made(helpers.tools, name)
            if reason := _why_missing(name, path):
                raise ModuleNotFoundError(f"No module named {name!r}. {reason}", name=name)
        elif name in _AFTER_IMPORT:
            # A built-in module's loader serves all of them.
            spec.loader = spec.loader() if isinstance(spec.loader, type) else copy.copy(spec.loader)
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), _AFTER_IMPORT[name](module))
        return spec

    return find


def install() -> None:
    # Only import statements go through this name. importlib.util.find_spec still returns None.
    bootstrap = vars(importlib)["_bootstrap"]
    bootstrap._find_spec = _explaining(bootstrap._find_spec)
    vars(builtins)["input"] = _input
    vars(os).update(system=no_processes, popen=no_processes)
    vars(socket).update(getaddrinfo=no_network, gethostbyname=no_network, socketpair=no_network)
    for owner, refusal in ((socket.socket, no_network), (subprocess.Popen, no_processes)):
        setattr(owner, "__init__", refusal)  # noqa: B010
