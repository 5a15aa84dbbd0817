"""Notices a thread that asks again and again for what only another can do, and would never give that one its turn."""

from __future__ import annotations

import functools
import math
import queue
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from . import lifetime, scheduler
from .scheduler import DEADLOCK, Stuck, delayed, ready, running
from .worker_loops import only_waits_for_a_variable

_MAX_LATE_POLLS = 10
_MAX_IDLE_LAPS = 3
# Misses are polling when there are many in a row, or a few that span some time.
_MANY_MISSES, _FEW_MISSES = 1000, 10
_SECONDS_TO_GIVE_WAY, _SECONDS_TO_GIVE_UP = 0.1, 1.0
# Queues whose reader was made to give up, maybe before their writer had its turn.
deserted: set[Any] = set()
# The main thread's wait, and how often a thread has looked at an unset Event since that should have ended.
_late_for: scheduler.Wait | None = None
_late_polls = 0


def polled(subject: Any, is_done: Callable[[], object]) -> None:
    """Asking twice whether a thread or job is done gives the threads their turn."""
    if vars(subject).get("_polled") and scheduler.in_main_thread():
        scheduler.wait_for(is_done, 0.0001)
    subject._polled = True


def sleep_in_thread(seconds: float) -> None:
    """Others are let in only where this thread would block them, as they might wait for it in turn."""
    is_blocking = scheduler.is_in_the_way(after=seconds)
    if (is_blocking or lifetime.has_timed_out_in("sleep")) and lifetime.step_aside("sleep", lambda: False, seconds):
        return
    if not (is_blocking or ready or delayed) or not only_waits_for_a_variable():
        scheduler.pause(seconds)
        return
    thread = running[-1]
    # Count the laps in which no other thread was left to set the variable.
    thread._idle_laps = 0 if ready or scheduler.next_due() < math.inf else getattr(thread, "_idle_laps", 0) + 1
    if thread._idle_laps > _MAX_IDLE_LAPS and is_blocking:
        raise scheduler.stuck()
    # The margin lets workers that stepped aside go on.
    scheduler.wait_for(lambda: False, max(seconds, 0.001))


def _missed(jobs: Any, call: str) -> None:
    """The running thread found a queue empty or full."""
    thread = running[-1]
    if scheduler.in_main_thread() and not (ready or delayed):
        return
    now = time.monotonic()
    count, since = vars(thread).get("_misses") or (0, now)
    thread._misses = count + 1, since
    if count < _FEW_MISSES or (count < _MANY_MISSES and now - since < _SECONDS_TO_GIVE_WAY):
        return
    if not scheduler.in_main_thread() and (ready or scheduler.is_in_the_way()):
        lifetime.step_aside(call, lambda: True)
    with scheduler.giving_way(now):
        # The margin lets workers that stepped aside go on.
        has_given_way = scheduler.run_next(now + 0.001)
    if not has_given_way and now - since > _SECONDS_TO_GIVE_UP and scheduler.is_in_the_way():
        deserted.add(jobs)
        raise scheduler.stuck()


def _watch_get(native: Callable[..., Any], empty: type[Exception]) -> Callable[..., Any]:
    @functools.wraps(native)
    def get(self: Any, block: bool = True, timeout: float | None = None) -> Any:
        is_waiting_worker = block and len(running) > 1
        must_wait = is_waiting_worker and not _can_answer(self) and (timeout is None or timeout >= 0)
        if must_wait and lifetime.step_aside("get", lambda: _can_answer(self), timeout):
            raise empty
        try:
            item = native(self, block, timeout if block else None)
        except (empty, Stuck) as error:
            if is_waiting_worker:
                deserted.add(self)
            if isinstance(error, empty):
                _missed(self, "get")
            raise
        running[-1]._misses = None
        return item

    return get


def _can_answer(jobs: Any) -> bool:
    return bool(jobs.qsize() or getattr(jobs, "is_shutdown", False))


def _watch_put(native: Callable[..., None], full: type[Exception]) -> Callable[..., None]:
    @functools.wraps(native)
    def put(self: Any, item: Any, block: bool = True, timeout: float | None = None) -> None:
        try:
            native(self, item, block, timeout)
        except full:
            _missed(self, "put")
            raise
        running[-1]._misses = None

    return put


def _watch_question(native: Callable[[Any], bool]) -> Callable[[Any], bool]:
    @functools.wraps(native)
    def ask(self: Any) -> bool:
        if answer := native(self):
            _missed(self, native.__name__)
        return answer

    return ask


def raise_for_deserted_work() -> None:
    queues = list(deserted)
    deserted.clear()
    if any(item is not None for jobs in queues for item in getattr(jobs, "queue", getattr(jobs, "_queue", ()))):
        raise RuntimeError(f"A thread stopped waiting for a queue before it was filled. This is a {DEADLOCK}")


def _watch_event(look: Callable[..., bool]) -> Callable[..., bool]:
    """Notices `while not stop.is_set()`, in a thread that keeps the main one from ever setting it."""

    @functools.wraps(look)
    def watched(event: threading.Event, *args: Any, **kwargs: Any) -> bool:
        if look.__name__ == "wait" and len(running) > 1 and _waits_aside(event, *args, **kwargs):
            return False
        if look(event, *args, **kwargs):
            return True
        if not scheduler.in_main_thread():
            _saw_unset(event, has_waited=look.__name__ == "wait")
        # A timer may be what sets it.
        scheduler.run_overdue()
        return False

    return watched


def _waits_aside(event: Any, timeout: float | None = None) -> bool:
    must_wait = not event._flag and (timeout is None or timeout > 0)
    return must_wait and lifetime.step_aside("wait", lambda: event._flag, timeout)


def _saw_unset(event: threading.Event, has_waited: bool) -> None:
    global _late_for, _late_polls
    thread, now = running[-1], time.monotonic()
    main_wait = scheduler.waits[0] if scheduler.waits else None
    is_late = now > (main_wait.until if main_wait else math.inf)
    if has_waited:
        vars(event)["_missed_by"] = thread if is_late else None
    elif vars(thread).pop("_has_looked", False) and (is_late or ready or delayed):
        lifetime.step_aside("is_set", lambda: True)
    thread._has_looked = True
    if main_wait is not _late_for:
        _late_for, _late_polls = main_wait, 0
    _late_polls += is_late
    if _late_polls > _MAX_LATE_POLLS:
        vars(event).pop("_missed_by", None)
        raise scheduler.stuck()


def _watch_set(native: Callable[[threading.Event], None]) -> Callable[[threading.Event], None]:
    @functools.wraps(native)
    def set_event(self: threading.Event) -> None:
        if vars(self).get("_missed_by") not in (None, running[-1]):
            raise RuntimeError(f"A thread stopped waiting for this event before it could be set. This is a {DEADLOCK}")
        native(self)

    return set_event


def _wrap_methods(owner: type, **wrappers: Callable[[Any], object]) -> None:
    for name, wrap in wrappers.items():
        setattr(owner, name, wrap(getattr(owner, name)))


def adapt_queues(module: Any) -> None:
    """Also for a `queue` module that the code loads again."""
    # The one that is written in C waits on the interpreter's own lock.
    module.SimpleQueue = module._PySimpleQueue
    get, put = functools.partial(_watch_get, empty=module.Empty), functools.partial(_watch_put, full=module.Full)
    _wrap_methods(module.Queue, get=get, put=put, empty=_watch_question, full=_watch_question)
    _wrap_methods(module.SimpleQueue, get=get, put=put, empty=_watch_question)


def install() -> None:
    _wrap_methods(threading.Event, set=_watch_set, is_set=_watch_event, wait=_watch_event)
    adapt_queues(queue)
    vars(sys.modules["_queue"])["SimpleQueue"] = queue.SimpleQueue
