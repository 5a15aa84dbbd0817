"""Threads, run one after another.

A started thread waits until the running one would block, and then runs to its end on top of it. So threads that take
turns cannot work, and raise. Only a worker at the top of its loop can step aside.
"""

from __future__ import annotations

import _threading_local
import contextvars
import itertools
import math
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from .late_binding import as_they_were, loop_variables
from .worker_loops import can_start_again

DEADLOCK = (
    "deadlock: threads run one after another in this sandbox, so they cannot wait on each other. "
    "Use plain loops, ThreadPoolExecutor.map, or asyncio"
)
_MAX_LATE_POLLS = 10
_module: Any = threading
_native_sleep, _native_get, _native_set = time.sleep, queue.Queue.get, threading.Event.set
_idents = itertools.count(1 << 20)
running: list[Any] = [threading.main_thread()]
_waiting: deque[Any] = deque()
_timers: dict[Any, float] = {}
# Each worker that stepped aside: what it waits for, and until when.
_aside: dict[Any, tuple[Callable[[], object], float]] = {}
# Queues whose reader was made to give up, maybe before their writer had its turn.
_deserted: list[queue.Queue[Any]] = []
# When the main thread's wait ends, and how often a thread has looked at an unset Event since then.
_main_wakes = math.inf
_late_polls = 0
slept = 0.0


class Stuck(BaseException):
    """Unwinds a thread that waits for one underneath it."""


def _stuck() -> BaseException:
    return RuntimeError(DEADLOCK) if len(running) == 1 else Stuck()


def next_due() -> float:
    return min((*_timers.values(), *(due for _, due in _aside.values())), default=math.inf)


def run_next(until: float = math.inf) -> bool:
    """Runs one thread that is ready, or else the first that is due by then."""
    if _waiting:
        thread = _waiting.popleft()
    elif time.monotonic() < until and (thread := next((key for key, (ready, _) in _aside.items() if ready()), None)):
        del _aside[thread]
    elif (due := next_due()) == math.inf or due > until:
        return False
    elif thread := next((key for key, at in _timers.items() if at == due), None):
        thread.interval = max(0, _timers.pop(thread) - time.monotonic())
    else:
        thread = next(key for key, (_, at) in _aside.items() if at == due)
        del _aside[thread]
        _pause(max(0, due - time.monotonic()))
        thread._timed_out = True
    _run_thread(thread)
    return True


def _run_thread(thread: Any) -> None:
    running.append(thread)
    # Thread.run forgets these.
    given = {name: value for name, value in vars(thread).items() if name in ("_target", "_args", "_kwargs")}
    stuck = False
    try:
        with as_they_were(thread._variables):
            (thread._context or contextvars.Context()).run(thread.run)
    except Stuck:
        stuck = True
        vars(thread).update(given)
    except BaseException:
        thread._invoke_excepthook(thread)
    finally:
        running.pop()
    # A daemon that waits for more work has usually done all that it was there for.
    if stuck and not thread.daemon and thread not in _aside:
        raise _stuck()
    if not stuck:
        del _module._active[thread.ident]


def wait_for(condition: Callable[[], bool], timeout: float | None) -> bool:
    global _main_wakes, _late_polls
    until = math.inf if timeout is None else time.monotonic() + timeout
    if len(running) == 1:
        _main_wakes, _late_polls = until, 0
    while not condition():
        if run_next(until):
            continue
        if timeout is None:
            raise _stuck()
        _pause(max(0, until - time.monotonic()))
        return False
    return True


def _pause(seconds: float) -> None:
    global slept
    _native_sleep(seconds)
    slept += seconds


class Lock:
    def __init__(self) -> None:
        self._held = False

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if self._held and not (blocking and wait_for(lambda: not self._held, None if timeout < 0 else timeout)):
            return False
        self._held = True
        return True

    __enter__ = acquire

    def release(self) -> None:
        if not self._held:
            raise RuntimeError("release unlocked lock")
        self._held = False

    def __exit__(self, *_: object) -> None:
        self.release()

    def locked(self) -> bool:
        return self._held


def _start(thread: Any) -> None:
    if not thread._initialized:
        raise RuntimeError("thread.__init__() not called")
    if thread.ident is not None:
        raise RuntimeError("threads can only be started once")
    thread._variables = loop_variables(thread._target, sys._getframe(1))
    thread._ident = next(_idents)
    thread._started.set()
    _module._active[thread.ident] = thread
    if isinstance(thread, threading.Timer):
        _timers[thread] = time.monotonic() + thread.interval
    else:
        _waiting.append(thread)


def _join(thread: Any, timeout: float | None = None) -> None:
    if thread.ident is None:
        raise RuntimeError("cannot join thread before it is started")
    if thread is running[-1]:
        raise RuntimeError("cannot join current thread")
    wait_for(lambda: thread.ident not in _module._active, timeout)


def polled(subject: Any) -> None:
    """Asking twice is polling, which would never end unless the threads get their turn."""
    if vars(subject).get("_polled") and len(running) == 1:
        wait_for(lambda: False, 0.0001)
    subject._polled = True


def _is_alive(thread: Any) -> bool:
    if thread in _waiting or thread in _aside:
        polled(thread)
    return thread.ident in _module._active


def _sleep(seconds: float, /) -> None:
    if len(running) > 1 or not (_waiting or _timers or _aside):
        _pause(seconds)
    else:
        wait_for(lambda: False, seconds)


def _step_aside(ready: Callable[[], object], timeout: float | None = None) -> None:
    if can_start_again(running[-1]):
        _aside[running[-1]] = ready, math.inf if timeout is None else time.monotonic() + timeout
        raise Stuck


def _get(self: queue.Queue[Any], block: bool = True, timeout: float | None = None) -> Any:
    if len(running) == 1 or not block:
        return _native_get(self, block, timeout)
    if not self.qsize():
        if vars(running[-1]).pop("_timed_out", False):
            raise queue.Empty
        _step_aside(self.qsize, timeout)
    try:
        return _native_get(self, block, timeout)
    except (queue.Empty, Stuck):
        _deserted.append(self)
        raise


def _watched(look: Callable[..., bool]) -> Callable[..., bool]:
    """Notices `while not stop.is_set()`, in a thread that keeps the main one from ever setting it."""

    def watched(event: threading.Event, *args: Any, **kwargs: Any) -> bool:
        global _late_polls
        is_set = look(event, *args, **kwargs)
        if is_set or len(running) == 1:
            return is_set
        is_late, thread = time.monotonic() > _main_wakes, running[-1]
        if look.__name__ == "wait":
            vars(event)["_missed_by"] = thread if is_late else None
        elif vars(thread).pop("_has_looked", False) and (is_late or _waiting or _aside):
            _step_aside(lambda: True)
        thread._has_looked = True
        _late_polls += is_late
        if _late_polls > _MAX_LATE_POLLS:
            vars(event).pop("_missed_by", None)
            raise Stuck
        return is_set

    return watched


def _set(self: threading.Event) -> None:
    if vars(self).get("_missed_by") not in (None, running[-1]):
        raise RuntimeError(f"A thread stopped waiting for this event before it could be set. This is a {DEADLOCK}")
    _native_set(self)


def finish() -> None:
    """An interpreter that exits waits for all threads but the daemons."""
    if not (_waiting or _timers or _aside or _deserted):
        return
    while left := [thread for thread in (*_waiting, *_timers, *_aside) if not thread.daemon]:
        for daemon in [thread for thread in _waiting if thread.daemon]:
            _waiting.remove(daemon)
        while _waiting:
            run_next()
        for thread in left:
            thread.join()
    deserted, _deserted[:] = _deserted[:], []
    if any(item is not None for jobs in deserted for item in jobs.queue):
        raise RuntimeError(f"A thread stopped waiting for a queue before it was filled. This is a {DEADLOCK}")


def install() -> None:
    vars(threading).update(
        Lock=Lock,
        _allocate_lock=Lock,
        _CRLock=None,
        local=_threading_local.local,
        get_ident=lambda: running[-1].ident,
        current_thread=lambda: running[-1],
    )
    vars(_threading_local)["current_thread"] = threading.current_thread
    vars(queue)["SimpleQueue"] = vars(queue)["_PySimpleQueue"]
    vars(time)["sleep"] = _sleep
    replace_methods(threading.Thread, start=_start, join=_join, is_alive=_is_alive)
    replace_methods(
        threading.Event, set=_set, is_set=_watched(threading.Event.is_set), wait=_watched(threading.Event.wait)
    )
    replace_methods(queue.Queue, get=_get)


def replace_methods(owner: type, **methods: object) -> None:
    for name, method in methods.items():
        setattr(owner, name, method)
