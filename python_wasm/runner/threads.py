"""Threads, run one after another.

A started thread waits until the running one would block, and then runs to its end on top of it. So threads that take
turns cannot work, and raise.
"""

from __future__ import annotations

import _threading_local
import concurrent.futures
import contextvars
import itertools
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

DEADLOCK = (
    "deadlock: threads run one after another in this sandbox, so they cannot wait on each other. "
    "Use plain loops, ThreadPoolExecutor.map, or asyncio"
)
_MAX_LATE_POLLS = 10
_module: Any = threading
_native_sleep = time.sleep
_idents = itertools.count(1 << 20)
_running: list[Any] = [threading.main_thread()]
_waiting: deque[Any] = deque()
_timers: dict[Any, float] = {}
# When the main thread's sleep ends, and how often a thread has looked at an unset Event since then.
_main_wakes = math.inf
_late_polls = 0


class _Stuck(BaseException):
    """Unwinds a thread that waits for one underneath it."""


def _stuck() -> BaseException:
    return RuntimeError(DEADLOCK) if len(_running) == 1 else _Stuck()


def run_next(until: float = math.inf) -> bool:
    """Runs one thread that is ready, or else the first timer that is due by then."""
    if _waiting:
        _run(_waiting.popleft())
    elif _timers and _timers[timer := min(_timers, key=_timers.__getitem__)] <= until:
        timer.interval = max(0, _timers.pop(timer) - time.monotonic())
        _run(timer)
    else:
        return False
    return True


def _run(thread: Any) -> None:
    _running.append(thread)
    stuck = False
    try:
        (thread._context or contextvars.Context()).run(thread.run)
    except _Stuck:
        stuck = True
    except BaseException:
        thread._invoke_excepthook(thread)
    finally:
        _running.pop()
    # A daemon that waits for more work has usually done all that it was there for.
    if stuck and not thread.daemon:
        raise _stuck()
    if not stuck:
        del _module._active[thread.ident]


def _wait_for(condition: Callable[[], bool], timeout: float | None) -> bool:
    until = math.inf if timeout is None else time.monotonic() + timeout
    while not condition():
        if run_next(until):
            continue
        if timeout is None:
            raise _stuck()
        _native_sleep(max(0, until - time.monotonic()))
        return False
    return True


class Lock:
    def __init__(self) -> None:
        self._held = False

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if self._held and not (blocking and _wait_for(lambda: not self._held, None if timeout < 0 else timeout)):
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
    if thread is _running[-1]:
        raise RuntimeError("cannot join current thread")
    _wait_for(lambda: thread.ident not in _module._active, timeout)


def _is_alive(thread: Any) -> bool:
    # Asking twice is polling, which would never end unless the thread gets its turn.
    if vars(thread).get("_polled") and thread in _waiting:
        _wait_for(lambda: thread not in _waiting, None)
    thread._polled = True
    return thread.ident in _module._active


def _sleep(seconds: float, /) -> None:
    global _main_wakes, _late_polls
    if len(_running) > 1 or not (_waiting or _timers):
        return _native_sleep(seconds)
    _main_wakes, _late_polls = time.monotonic() + seconds, 0
    try:
        _wait_for(lambda: False, seconds)
    finally:
        _main_wakes = math.inf


def _watched(look: Callable[..., bool]) -> Callable[..., bool]:
    """Notices `while not stop.is_set()`, in a thread that keeps the main one from ever setting it."""

    def watched(event: threading.Event, *args: Any, **kwargs: Any) -> bool:
        global _late_polls
        is_set = look(event, *args, **kwargs)
        if not is_set and len(_running) > 1 and time.monotonic() > _main_wakes:
            _late_polls += 1
            if _late_polls > _MAX_LATE_POLLS:
                raise _Stuck
        return is_set

    return watched


def _submit(pool: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if pool._shutdown:
        raise RuntimeError("cannot schedule new futures after shutdown")
    future: concurrent.futures.Future[Any] = concurrent.futures.Future()
    futures = vars(pool).setdefault("_futures", [])

    def work() -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            # One worker does all of a pool's jobs, so they share its thread-local data.
            _running[-1] = vars(pool).setdefault("_worker", _running[-1])
            if "_context" not in vars(pool):
                pool._context = pool._create_worker_context()
                pool._context.initialize()
            future.set_result(function(*args, **kwargs))
        except _Stuck:
            raise
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name=f"{pool._thread_name_prefix}_0", daemon=False).start()
    futures.append(future)
    return future


def _shutdown(pool: Any, wait: bool = True, *, cancel_futures: bool = False) -> None:
    pool._shutdown = True
    futures = vars(pool).pop("_futures", ())
    for future in futures if cancel_futures else ():
        future.cancel()
    for future in futures if wait else ():
        _wait_for(future.done, None)


def finish() -> None:
    """An interpreter that exits waits for all threads but the daemons."""
    for thread in iter(lambda: next((item for item in (*_waiting, *_timers) if not item.daemon), None), None):
        for daemon in [item for item in _waiting if item.daemon]:
            _waiting.remove(daemon)
        while _waiting:
            run_next()
        thread.join()


def install() -> None:
    vars(threading).update(
        Lock=Lock,
        _allocate_lock=Lock,
        local=_threading_local.local,
        get_ident=lambda: _running[-1].ident,
        current_thread=lambda: _running[-1],
    )
    vars(_threading_local)["current_thread"] = threading.current_thread
    vars(queue)["SimpleQueue"] = vars(queue)["_PySimpleQueue"]
    vars(time)["sleep"] = _sleep
    replaced: dict[type, dict[str, object]] = {
        threading.Thread: {"start": _start, "join": _join, "is_alive": _is_alive},
        threading.Event: {name: _watched(getattr(threading.Event, name)) for name in ("is_set", "wait")},
        concurrent.futures.ThreadPoolExecutor: {"submit": _submit, "shutdown": _shutdown},
    }
    for owner, methods in replaced.items():
        for name, method in methods.items():
            setattr(owner, name, method)
