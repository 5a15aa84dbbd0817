"""The functions of `_thread`, the module underneath `threading`."""

from __future__ import annotations

import _thread
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from . import lifetime, scheduler
from .late_binding import loop_variables


def _report(function: object) -> None:
    if not isinstance(sys.exception(), SystemExit):
        print(f"Exception ignored in thread started by {function!r}:", file=sys.stderr)
        traceback.print_exc()


def _start(function: Callable[..., object], handle: lifetime.Handle, **options: Any) -> None:
    thread: Any = threading.Thread(target=function, name=vars(threading)["_newname"]("Dummy-%d"), **options)
    thread._os_thread_handle = handle
    thread._invoke_excepthook = lambda thread: _report(function)
    thread._variables = loop_variables(function, sys._getframe(2))
    lifetime.begin(thread, listed=False)
    lifetime.schedule(thread)


def start_new_thread(function: Callable[..., object], args: tuple[Any, ...], kwargs: Any = None, /) -> int:
    if not callable(function):
        raise TypeError("first arg must be callable")
    if not isinstance(args, tuple):
        raise TypeError("2nd arg must be a tuple")
    if not isinstance(kwargs, dict | None):
        raise TypeError("optional 3rd arg must be a dictionary")
    handle = lifetime.Handle()
    _start(function, handle, args=args, kwargs=kwargs, daemon=True)
    return handle.ident


def start_joinable_thread(function: Callable[[], object], handle: Any = None, daemon: bool = True) -> Any:
    if not callable(function):
        raise TypeError("thread function must be callable")
    if not isinstance(handle, lifetime.Handle | None):
        raise TypeError("'handle' must be a _ThreadHandle")
    handle = handle or lifetime.Handle()
    if handle.ident:
        raise RuntimeError("thread already started")
    _start(function, handle, daemon=daemon)
    return handle


def get_ident() -> int:
    ident: int = scheduler.running[-1]._ident
    return ident


def install() -> None:
    vars(_thread).update(
        start_new_thread=start_new_thread,
        start_new=start_new_thread,
        start_joinable_thread=start_joinable_thread,
        get_ident=get_ident,
        interrupt_main=scheduler.interrupt_main,
        _count=lambda: lifetime.alive,
        _ThreadHandle=lifetime.Handle,
        _make_thread_handle=lifetime.Handle,
    )
    vars(threading).update(get_ident=get_ident, _ThreadHandle=lifetime.Handle, _make_thread_handle=lifetime.Handle)
