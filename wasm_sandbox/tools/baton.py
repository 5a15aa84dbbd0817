"""Lets a tool run on the guest's own thread, which would only wait. Two hand-offs would cost more than the call.

If the run is stopped meanwhile, the tool may never return. So another thread ends the run, and this one is left behind.
"""

from __future__ import annotations

from collections.abc import Callable

from .._util import real
from .._util.deadline import Deadline
from .._util.watchdog import watchdog


class LeftBehind(BaseException):
    """Unwinds a guest whose run another thread has ended."""


class Baton:
    """Whoever holds it carries the run on. The guest's thread puts it down while it is in a tool."""

    def __init__(self, deadline: Deadline, end_the_run: Callable[[], object]) -> None:
        self._deadline = deadline
        self._end_the_run = end_the_run
        self._held = real.Lock()
        self._held.acquire()
        self._is_under_way = real.Lock()
        self._is_under_way.acquire()
        deadline.on_stop(self._take_if_put_down)

    def put_down(self) -> None:
        self._deadline.is_blocked = True
        self._held.release()

    def pick_up(self) -> None:
        """Raises LeftBehind if another thread has taken it."""
        if not self._held.acquire(False):
            # The instance must outlive the other thread's use of it.
            self._is_under_way.acquire()
            raise LeftBehind
        self._deadline.is_blocked = False

    def _take_if_put_down(self) -> None:
        if self._held.acquire(False):
            watchdog.hand_off(self._take_over)

    def _take_over(self) -> None:
        try:
            self._end_the_run()
        finally:
            self._is_under_way.release()
