"""Puts `threading` on threads that run one after another. scheduler.py says how they do."""

from __future__ import annotations

import _thread
import _threading_local
import importlib
import sys
import threading
import time
from types import SimpleNamespace
from typing import Any

from . import lifetime, locks, polling, raw_threads, scheduler
from .late_binding import loop_variables
from .scheduler import delayed, ready


def _start(thread: Any) -> None:
    if not thread._initialized:
        raise RuntimeError("thread.__init__() not called")
    if thread.ident is not None:
        raise RuntimeError("threads can only be started once")
    thread._variables = loop_variables(thread._target, sys._getframe(1))
    lifetime.begin(thread)
    lifetime.schedule(thread)


def _is_alive(thread: Any) -> bool:
    if thread.ident is None:
        return False
    is_done = thread._os_thread_handle.is_done
    if thread in ready or thread in delayed:
        polling.polled(thread, is_done)
    return not is_done()


def _join(thread: Any, timeout: float | None = None) -> None:
    if thread.ident is None:
        raise RuntimeError("cannot join thread before it is started")
    if thread is scheduler.running[-1]:
        raise RuntimeError("cannot join current thread")
    thread._os_thread_handle.join(None if timeout is None else max(timeout, 0))


def current_thread() -> Any:
    return scheduler.running[-1]


def sleep(seconds: float, /) -> None:
    is_alone = scheduler.in_main_thread() and not (ready or delayed)
    if is_alone or locks.seconds_in(seconds) < 0:
        scheduler.pause(seconds)
    elif scheduler.in_main_thread():
        scheduler.wait_for(lambda: False, seconds)
    else:
        polling.sleep_in_thread(seconds)


def finish() -> None:
    """An interpreter that exits waits for all threads but the daemons."""
    if not (ready or delayed or polling.deserted):
        return
    main = scheduler.running[0]._os_thread_handle
    main._set_done()
    try:
        _run_all_but_daemons()
    finally:
        main._is_done = False  # a session goes on
    polling.raise_for_deserted_work()


def _run_all_but_daemons() -> None:
    def is_over() -> bool:
        return scheduler.in_main_thread() and all(owner.daemon for owners in (ready, delayed) for owner in owners)

    if not is_over():
        for daemon in [owner for owner in ready if owner.daemon]:
            del ready[daemon]
        scheduler.wait_for(is_over, None)


def install() -> None:
    # Imports keep the interpreter's own locks, which are faster and never block its one thread.
    vars(importlib)["_bootstrap"]._thread = SimpleNamespace(**vars(_thread))
    locks.install()
    raw_threads.install()
    main = scheduler.running[0]
    main._os_thread_handle = lifetime.Handle(main.ident)
    for module in (threading, _threading_local):
        vars(module)["current_thread"] = current_thread
    vars(threading)["local"] = vars(_thread)["_local"] = _threading_local.local
    vars(time)["sleep"] = sleep
    replace_methods(threading.Thread, start=_start, join=_join, is_alive=_is_alive)
    polling.install()


def replace_methods(owner: type, **methods: object) -> None:
    for name, method in methods.items():
        setattr(owner, name, method)
