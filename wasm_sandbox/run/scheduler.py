"""Starts runs on guest threads, a bounded number at a time and the rest in order."""

from __future__ import annotations

import atexit
import threading
import weakref
from collections import deque
from functools import partial
from typing import Protocol

from .._util import forking
from .._util.deadline import Deadline
from .._util.threads import guest_threads
from ..errors import ClosedError, SetupError

# A stopped guest is gone within a tick. Only the first compile takes longer, and that is not waited for.
_DRAIN_SECONDS = 2.0


class Work(Protocol):
    control: Deadline
    # Of those with the same lane, only one is active at a time.
    lane: object | None

    def wait_in_line(self) -> None: ...

    def perform(self) -> None: ...

    def end_unstarted(self, outcome: BaseException) -> None: ...


class Scheduler:
    def __init__(self, max_concurrency: int) -> None:
        self._max_concurrency = max_concurrency
        self._closed = False
        self._reset()
        _schedulers.add(self)

    def _reset(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._active: set[Work] = set()
        self._queue: deque[Work] = deque()

    def submit(self, work: Work) -> None:
        with self._changed:
            if self._closed:
                raise ClosedError("The sandbox is closed")
            work.wait_in_line()
            if len(self._active) >= self._max_concurrency or self._is_blocked(work):
                self._queue.append(work)
                return
            self._active.add(work)
        self._start(work)

    def go_on_without(self, stuck: Work) -> None:
        """Frees the place of work that has ended, although its thread has not come back."""
        if (work := self._next_after(stuck)) is not None:
            self._start(work)

    def _start(self, work: Work) -> None:
        try:
            guest_threads.submit(partial(self._serve, work))
        except RuntimeError as error:
            failed: Work | None = work
            while failed is not None:
                failed.end_unstarted(SetupError(f"The host has no thread for the run: {error}"))
                failed = self._next_after(failed)

    def _serve(self, work: Work | None) -> None:
        while work is not None:
            try:
                work.perform()
            finally:
                work = self._next_after(work)

    def _is_blocked(self, work: Work) -> bool:
        return work.lane is not None and any(other.lane is work.lane for other in self._active)

    def _next_after(self, finished: Work) -> Work | None:
        with self._changed:
            if finished not in self._active:
                return None
            self._active.remove(finished)
            self._changed.notify_all()
            work = next((item for item in self._queue if not self._is_blocked(item)), None)
            if work is not None:
                self._queue.remove(work)
                self._active.add(work)
            return work

    def cancel_all(self, lane: object | None = None) -> None:
        """Cancels that lane's work, or else all work for good."""
        with self._changed:
            self._closed |= lane is None
            unfinished = [work for work in (*self._queue, *self._active) if lane in (None, work.lane)]
        for work in unfinished:
            work.control.stop("cancelled")

    def drain(self, lane: object | None = None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: all(lane not in (None, work.lane) for work in self._active), _DRAIN_SECONDS)


_schedulers: weakref.WeakSet[Scheduler] = weakref.WeakSet()


@atexit.register
def _stop_before_exit() -> None:
    """A daemon thread that is inside a guest when the interpreter ends can abort the process."""
    remaining = list(_schedulers)
    for scheduler in remaining:
        scheduler.cancel_all()
    for scheduler in remaining:
        scheduler.drain()


def _forget_parents_runs() -> None:
    for scheduler in _schedulers:
        scheduler._reset()


forking.in_child(_forget_parents_runs)
