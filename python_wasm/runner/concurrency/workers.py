"""The workers of a thread pool, and the jobs that wait for them."""

from __future__ import annotations

import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from . import lifetime, scheduler


class Workers:
    """Each turn does one job. A second worker is used only while the first is in the middle of a job that waits."""

    def __init__(self, most: int, name: str, initialize: Callable[[], object], *, daemon: bool) -> None:
        self.daemon = daemon
        self.jobs: deque[Any] = deque()
        self.threads: set[Any] = set()
        self._most = most
        self._name = name
        self._initialize = initialize
        self._idle: list[Any] = []
        self._busy = 0

    def add(self, job: Callable[[], None]) -> None:
        self.jobs.append(job)
        if len(self.threads) < min(self._most, self._busy + len(self.jobs)):
            self._idle.insert(0, self._new_thread())
        self._plan_turn()

    def take_all_jobs(self) -> list[Any]:
        jobs = list(self.jobs)
        self.jobs.clear()
        self._plan_turn()
        return jobs

    def wait_until_idle(self) -> None:
        if scheduler.running[-1] in self.threads:
            raise RuntimeError("cannot join current thread")
        scheduler.wait_for(lambda: not (self.jobs or self._busy), None)

    def take_turn_now(self) -> bool:
        """Goes ahead of the other threads, if a worker is free."""
        if turn := scheduler.ready.pop(self, None):
            with scheduler.giving_way(time.monotonic()):
                turn()
        return turn is not None

    def _plan_turn(self) -> None:
        if self.jobs and self._busy < self._most:
            if self._idle[-1]._os_thread_handle.is_done():
                lifetime.begin(self._idle[-1])
            scheduler.ready[self] = self._take_turn
            return
        scheduler.ready.pop(self, None)
        # Workers count as alive only while there is work, so that a pool that is dropped leaves nothing behind.
        for thread in () if self._busy else self._idle:
            if not thread._os_thread_handle.is_done():
                lifetime.end(thread)

    def _new_thread(self) -> Any:
        thread: Any = threading.Thread(name=f"{self._name}_{len(self.threads)}", daemon=self.daemon)
        thread._context = contextvars.Context()
        thread._is_new = True
        lifetime.begin(thread)
        self.threads.add(thread)
        return thread

    def _take_turn(self) -> None:
        thread = self._idle.pop()
        self._busy += 1
        try:
            with scheduler.switched_to(thread):
                thread._context.run(self._do_one_job, thread)
        except scheduler.Stuck:
            thread._is_stuck = True
        finally:
            self._busy -= 1
            self._idle.append(thread)
            self._plan_turn()
        if vars(thread).pop("_is_stuck", False):
            raise scheduler.failure_from_above()

    def _do_one_job(self, thread: Any) -> None:
        if vars(thread).pop("_is_new", False):
            self._initialize()
        if self.jobs:
            job = self.jobs.popleft()
            self._plan_turn()
            job()
