"""A thread's life: its start, its turns and its end."""

from __future__ import annotations

import contextvars
import functools
import itertools
import math
import threading
import time
from collections.abc import Callable
from typing import Any

from . import scheduler
from .late_binding import as_they_were
from .locks import seconds_in
from .worker_loops import Place, place_in_loop

_active: dict[int, Any] = vars(threading)["_active"]
_idents = itertools.count(1 << 20)
# How many threads have started and not ended, beside the main one.
alive = 0


class Handle:
    """What a thread is joined through."""

    def __init__(self, ident: int = 0) -> None:
        self.ident = ident
        self._is_done = False

    def is_done(self) -> bool:
        return self._is_done

    def _set_done(self) -> None:
        self._check_started()
        self._is_done = True

    def join(self, timeout: float | None = None, /) -> None:
        self._check_started()
        seconds = -1 if timeout is None else seconds_in(timeout)
        if self.ident == scheduler.running[-1].ident and not self._is_done:
            raise RuntimeError("Cannot join current thread")
        scheduler.wait_for(self.is_done, None if seconds < 0 else seconds)

    def _check_started(self) -> None:
        if not self.ident:
            raise RuntimeError("thread not started")


def begin(thread: Any, *, listed: bool = True) -> None:
    global alive
    alive += 1
    thread._ident = thread._os_thread_handle.ident = thread._ident or next(_idents)
    thread._os_thread_handle._is_done = False
    thread._started.set()
    if listed:
        _active[thread.ident] = thread


def end(thread: Any) -> None:
    global alive
    alive -= 1
    thread._os_thread_handle._set_done()
    _active.pop(thread.ident, None)


def schedule(thread: Any) -> None:
    # A subclass with its own `run`, such as a repeating timer, may use the interval in any way.
    if type(thread).run is threading.Timer.run and thread.interval is not None:
        due = time.monotonic() + thread.interval
        turn = functools.partial(_run_timer, thread, due)
        scheduler.delayed[thread] = scheduler.Delayed(turn, due, is_ready=lambda: thread.finished._flag)
    else:
        scheduler.ready[thread] = functools.partial(_run_thread, thread)


def _run_timer(timer: Any, due: float) -> None:
    interval, timer.interval = timer.interval, max(0, due - time.monotonic())
    try:
        _run_thread(timer)
    finally:
        timer.interval = interval


def _run_thread(thread: Any) -> None:
    # Thread.run forgets these.
    given = {name: value for name, value in vars(thread).items() if name in ("_target", "_args", "_kwargs")}
    if thread._context is None:
        thread._context = contextvars.Context()
    with scheduler.switched_to(thread):
        try:
            with as_they_were(thread._variables):
                thread._context.run(thread.run)
        except scheduler.Stuck:
            vars(thread).update(given)
        except BaseException:
            thread._invoke_excepthook(thread)
    if thread in scheduler.delayed:
        return
    thread._variables = thread._context = None
    _release_locals(thread)
    is_stuck = vars(thread).pop("_is_stuck", False)
    # A daemon that waits for more work has usually done all that it was there for. A raw thread, which is not listed,
    # is a daemon whatever it is for.
    if is_stuck and thread.daemon and thread.ident in _active and not vars(thread).get("_carries_failure"):
        return
    end(thread)
    if is_stuck:
        raise scheduler.failure_from_above()


def _release_locals(thread: Any) -> None:
    """The library's Python `threading.local` would keep a thread's data for as long as the Thread object."""
    for key in [key for key in vars(thread) if key.startswith("_threading_local.")]:
        if store := vars(thread).pop(key)():
            store.dicts.pop(id(thread), None)


def step_aside(call: str, is_ready: Callable[[], object], timeout: float | None = None) -> bool:
    """Ends the running thread's turn, if it can be started again later. True if it has been, and its time ran out."""
    thread = scheduler.running[-1]
    if (place := place_in_loop(thread, call)) is None:
        return False
    if place == "top" and vars(thread).pop("_timed_out_in", None) == call:
        return True
    due = math.inf if timeout is None else time.monotonic() + timeout
    turn = functools.partial(_resume, thread, call, place, is_ready, due)
    scheduler.delayed[thread] = scheduler.Delayed(turn, due, is_ready)
    raise scheduler.Stuck


def has_timed_out_in(call: str) -> bool:
    return bool(vars(scheduler.running[-1]).get("_timed_out_in") == call)


def _resume(thread: Any, call: str, place: Place, is_ready: Callable[[], object], due: float) -> None:
    has_timed_out = not is_ready()
    if has_timed_out:
        scheduler.pause_until(due)
    thread._timed_out_in = call if has_timed_out and place == "top" else None
    _run_thread(thread)
