"""Starts runs on guest threads, a bounded number at a time and the rest in order.

Short runs get through a burst faster on a few threads than on many, which would fight over the GIL. So only a few runs
start at once. Each tick of the watchdog shows which of them are not short, and lets as many more start.
"""

from __future__ import annotations

import atexit
import math
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Protocol

from .._util import forking, real
from .._util.deadline import Deadline
from .._util.logs import logger
from .._util.watchdog import watchdog
from ..engine.cores import core_count
from ..engine.idle import start_when_there_is_room
from ..engine.room import places
from ..engine.threads import guest_threads
from ..errors import ClosedError, SetupError

# A stopped guest is gone within a tick. Longer waits are for the caller's own hooks, or for a disk.
PATIENCE_SECONDS = 2.0
_FIRST_THREADS = 2 * core_count()


class Work(Protocol):
    deadline: Deadline
    # Of those with the same lane, only one is active at a time.
    lane: object | None
    # Whether a tool or hook of another run started it.
    is_nested: bool

    def perform(self) -> None:
        """It must not raise."""

    def end_unstarted(self, outcome: BaseException) -> None: ...

    def can_be_waited_for(self) -> bool:
        """False once it is over, and for code that it is itself waiting for."""

    def belongs_to(self, owner: object) -> bool: ...


class Scheduler:
    def __init__(self, max_concurrency: int) -> None:
        self._max_concurrency = max_concurrency
        self._is_closed = False
        self._reset()
        _schedulers.add(self)

    def _reset(self) -> None:
        self._lock = real.Lock()
        self._active: set[Work] = set()
        # The active work that started after the last tick.
        self._new: set[Work] = set()
        # In order.
        self._queue: dict[Work, None] = {}

    def submit(self, work: Work) -> None:
        with self._lock:
            if self._is_closed:
                raise ClosedError("The sandbox is closed")
            if not self._has_room() or (work.lane is not None and self._must_follow(work)):
                watchdog.watch(self._on_tick)
                self._queue[work] = None
                return
            self._active.add(work)
            self._new.add(work)
        if self._take_place(work):
            self._start(work)

    def _has_room(self) -> bool:
        active, new = len(self._active), len(self._new)
        return active < self._max_concurrency and new < _FIRST_THREADS + (active - new)

    def _on_tick(self) -> None:
        with self._lock:
            self._new.clear()
            starting = list(iter(self._take_from_queue, None))
            if not self._queue:
                watchdog.forget(self._on_tick)
        for work in starting:
            if self._take_place(work):
                self._start(work)

    def _take_from_queue(self) -> Work | None:
        if not (self._queue and self._has_room()):
            return None
        work = next((item for item in self._queue if not self._is_blocked(item)), None)
        if work is not None:
            del self._queue[work]
            self._active.add(work)
            self._new.add(work)
        return work

    def withdraw(self, work: Work) -> None:
        """For work that was cancelled before a thread began it."""
        with self._lock:
            self._queue.pop(work, None)
        # Ctrl-C may have come before it was given to a thread. Work that waits for a place has none to give back.
        if not places.are_limited:
            self.go_on_without(work)

    def go_on_without(self, stuck: Work) -> None:
        """Frees the place of work that has ended, although its thread has not come back."""
        if (work := self._next_after(stuck)) is not None:
            self._start(work)

    def _take_place(self, work: Work) -> bool:
        """If the process has no room now, the work is started when it has."""
        # The run that waits for a nested one keeps its own place meanwhile, so that one must not wait for a place.
        return not places.are_limited or places.take(partial(self._start, work), may_wait=not work.is_nested)

    def _start(self, first: Work) -> None:
        work: Work | None = first
        while work is not None:
            try:
                return start_when_there_is_room(partial(self._serve, work), guest_threads)
            except RuntimeError as error:
                work.end_unstarted(SetupError(f"The host has no thread for the run: {error}"))
                work = self._next_after(work)

    def _serve(self, work: Work | None) -> None:
        while work is not None:
            work.perform()
            work = self._next_after(work)

    def _must_follow(self, work: Work) -> bool:
        """An earlier run of its lane may be in the queue, although there is room now."""
        return self._is_blocked(work) or any(other.lane is work.lane for other in self._queue)

    def _is_blocked(self, work: Work) -> bool:
        return work.lane is not None and any(other.lane is work.lane for other in self._active)

    def _next_after(self, finished: Work) -> Work | None:
        """The work to start now, if there is any."""
        with self._lock:
            if finished not in self._active:
                return None
            self._active.remove(finished)
            self._new.discard(finished)
            work = self._take_from_queue()
        if places.are_limited:
            places.give_back()
        return work if work is not None and self._take_place(work) else None

    def close(self, owner: object | None = None) -> None:
        """Cancels that owner's work, or else all work for good, and waits until it is over."""
        unfinished = self._cancel(owner)
        wait_until_over(lambda: not any(work.can_be_waited_for() for work in unfinished), PATIENCE_SECONDS)

    def _cancel(self, owner: object | None) -> list[Work]:
        with self._lock:
            self._is_closed |= owner is None
            unfinished = [work for work in (*self._queue, *self._active) if owner is None or work.belongs_to(owner)]
        # The queue first, so that a cancelled run makes room for none of it.
        for work in unfinished:
            work.deadline.stop("cancelled")
        return unfinished


def wait_until_over(is_over: Callable[[], bool], usual_seconds: float) -> None:
    """For `close`. It never gives up, and says so when the wait is longer than usual."""
    if not _wait_until(is_over, usual_seconds):
        logger().warning("close() is still waiting for a cancelled run, which is held up in a hook or by a disk")
        _wait_until(is_over, math.inf)


def _wait_until(is_true: Callable[[], bool], seconds: float) -> bool:
    """It polls, so that it suits threads and greenlets alike."""
    due, pause = time.monotonic() + seconds, 0.00002
    while not is_true():
        if time.monotonic() > due:
            return False
        time.sleep(pause)
        pause = min(2 * pause, 0.01)
    return True


_schedulers: weakref.WeakSet[Scheduler] = weakref.WeakSet()


@atexit.register
def _stop_before_exit() -> None:
    """A thread that is inside a guest when the interpreter ends can abort the process."""
    remaining = list(_schedulers)
    unfinished = [work for scheduler in remaining for work in scheduler._cancel(None)]

    def are_all_gone() -> bool:
        return not (any(each._active for each in remaining) or any(work.can_be_waited_for() for work in unfinished))

    _wait_until(are_all_gone, PATIENCE_SECONDS)


def _forget_parents_runs() -> None:
    for scheduler in _schedulers:
        scheduler._reset()


forking.in_child(_forget_parents_runs)
