"""Runs a lone sync tool call on the guest's own thread, which would only wait. Two hand-offs cost more than the call.

If the run is stopped meanwhile, the tool may never return. So another thread ends the run, and this one is left behind.
"""

from __future__ import annotations

import threading
from collections.abc import Callable

from .._util.deadline import Deadline
from .._util.threads import tool_threads


class LeftBehind(BaseException):
    """Unwinds a guest whose run another thread has ended."""


class Inline:
    def __init__(self, control: Deadline, end_the_run: Callable[[], object]) -> None:
        self._control = control
        self._end_the_run = end_the_run
        # Whoever pops this, the thread or the stop, carries the run on.
        self._inside: list[None] = []
        self._has_ended = threading.Lock()
        self._has_ended.acquire()
        control.on_stop(self._stopped)

    def run(self, call: Callable[[], object]) -> None:
        """The call must not raise."""
        self._inside.append(None)
        if self._control.reason is None:
            call()
        if not self._claim():
            # The instance must outlive the other thread's use of it.
            self._has_ended.acquire()
            raise LeftBehind

    def _claim(self) -> bool:
        try:
            self._inside.pop()
        except IndexError:
            return False
        return True

    def _stopped(self) -> None:
        if self._claim():
            try:
                tool_threads.submit(self._take_over)
            except RuntimeError:
                self._take_over()

    def _take_over(self) -> None:
        try:
            self._end_the_run()
        finally:
            self._has_ended.release()
