"""When a run must stop: its time limit, and the caller's cancel."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from . import real
from .logs import logger
from .watchdog import watchdog

StopReason = Literal["timeout", "cancelled"]
# Locks refuse to wait much longer.
LONGEST_WAIT_SECONDS = 86400.0


class Stopped(Exception):
    def __init__(self, reason: StopReason) -> None:
        self.reason = reason


class Deadline:
    """It stops only when somebody polls it or calls `stop`. The watchdog polls those of running guests.

    Its clock stands still while the run waits for a core, and while it does nothing but wait for an approval.
    """

    reason: StopReason | None = None
    # Set by the run's own thread while it sleeps, waits for a tool or is in one. It needs no core then.
    is_blocked = False
    _is_polling = False
    _due = math.inf
    # While the clock stands still, the time that is left.
    _time_left: float | None = None
    _is_waiting = False
    _is_suspended = False
    _questions: frozenset[object] = frozenset()
    _listeners: tuple[Callable[[], object], ...] = ()
    _suspended_since = _suspended_before = 0.0

    def __init__(self, cancel: threading.Event | None = None, now: Callable[[], float] = time.monotonic) -> None:
        self._cancel = cancel
        self._now = now
        self._lock = real.Lock()

    def start_clock(self, timeout: float | None) -> None:
        with self._lock:
            self._due = math.inf if timeout is None else self._now() + timeout
            self._time_left = None

    def extend(self, seconds: float) -> None:
        with self._lock:
            self._due += seconds
            if self._time_left is not None:
                self._time_left += seconds

    @property
    def seconds_left(self) -> float:
        """Infinite without a time limit, and negative past it."""
        with self._lock:
            return self._due - self._now() if self._time_left is None else self._time_left

    @property
    def is_asking(self) -> bool:
        return bool(self._questions)

    def set_asking(self, question: object, is_asking: bool) -> None:
        """Notes that somebody is being asked for an approval, or no longer is."""
        with self._lock:
            self._questions = self._questions | {question} if is_asking else self._questions - {question}
            self._hold_or_release_clock()

    def set_waiting(self, is_waiting: bool) -> None:
        """Notes that the run does nothing but wait for tools, or no longer does."""
        self._is_waiting = is_waiting
        if self._questions:
            with self._lock:
                self._hold_or_release_clock()

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Around a wait that is not the run's own doing."""
        self._suspended_since = self._now()
        self._set_suspended(True)
        try:
            yield
        finally:
            self._set_suspended(False)
            self._suspended_before += self._now() - self._suspended_since

    @property
    def suspended_seconds(self) -> float:
        return self._suspended_before + (self._now() - self._suspended_since if self._is_suspended else 0)

    def _set_suspended(self, is_suspended: bool) -> None:
        with self._lock:
            self._is_suspended = is_suspended
            self._hold_or_release_clock()

    def _hold_or_release_clock(self) -> None:
        is_held = self._is_suspended or (self._is_waiting and bool(self._questions))
        if is_held and self._time_left is None:
            self._time_left = self._due - self._now()
            self._due = math.inf
        elif not is_held and self._time_left is not None:
            self._due = self._now() + self._time_left
            self._time_left = None

    def on_stop(self, listener: Callable[[], object]) -> None:
        """The listener may be called on the watchdog's thread, so it must only wake or start another."""
        with self._lock:
            if self.reason is None:
                self._listeners += (listener,)
                return
        listener()

    def forget(self, listener: Callable[[], object]) -> None:
        with self._lock:
            self._listeners = tuple(other for other in self._listeners if other != listener)

    def forget_listeners(self) -> None:
        """They would keep a finished run alive in a cycle."""
        self._listeners = ()

    def stop(self, reason: StopReason) -> None:
        with self._lock:
            self.reason = self.reason or reason
            listeners = self._listeners
            self._listeners = ()
        for listener in listeners:
            listener()

    def poll(self) -> None:
        if self.reason is not None:
            return
        try:
            if self._cancel is not None and self._cancel.is_set():
                self.stop("cancelled")
        finally:
            # The event is the caller's, and the time limit holds even if that is broken.
            if self._now() >= self._due:
                self.stop("timeout")

    def on_tick(self) -> None:
        """As `poll`, for the watchdog. An event of the caller's own kind may be slow, so another thread asks it."""
        if self._cancel is None or type(self._cancel) is threading.Event:
            return self.poll()
        if self._now() >= self._due:
            self.stop("timeout")
        elif not self._is_polling and self.reason is None:
            self._is_polling = True
            watchdog.hand_off(self._poll_aside)

    def _poll_aside(self) -> None:
        try:
            self.poll()
        except Exception:
            logger().exception("A cancel event failed, and is no longer watched")
        else:
            self._is_polling = False

    def check(self) -> None:
        """Raises Stopped if the run must stop."""
        if self._cancel is not None or self._now() >= self._due:
            self.poll()
        if self.reason is not None:
            raise Stopped(self.reason)

    def sleep(self, seconds: float) -> None:
        """Raises Stopped as soon as the run is stopped."""
        stops: real.SimpleQueue[None] = real.SimpleQueue()

        def wake() -> None:
            stops.put(None)

        until = self._now() + seconds
        self.on_stop(wake)
        self.is_blocked = True
        try:
            while (left := until - self._now()) > 0:
                with suppress(real.Empty):
                    stops.get(timeout=min(left, LONGEST_WAIT_SECONDS))
                self.check()
        finally:
            self.is_blocked = False
            self.forget(wake)
