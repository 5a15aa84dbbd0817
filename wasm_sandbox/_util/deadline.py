"""One run's deadline and stop switch, and the one thread that watches them all."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from typing import Literal

from . import forking

StopReason = Literal["timeout", "cancelled"]
TICK_SECONDS = 0.01
_IDLE_TICKS = 100


class Stopped(Exception):
    def __init__(self, reason: StopReason) -> None:
        self.reason = reason


class Deadline:
    def __init__(self, cancel: threading.Event | None = None) -> None:
        self.reason: StopReason | None = None
        self.cancel = cancel
        self._deadline = math.inf
        self._lock = threading.Lock()
        self._listeners: list[Callable[[], object]] = []
        self._questions: set[object] = set()
        self._blocked = False
        self._time_left: float | None = None

    def start_clock(self, timeout: float | None) -> None:
        with self._lock:
            self._deadline, self._time_left = math.inf if timeout is None else time.monotonic() + timeout, None

    @property
    def is_asking(self) -> bool:
        return bool(self._questions)

    def set_asking(self, question: object, asking: bool) -> None:
        with self._lock:
            (self._questions.add if asking else self._questions.discard)(question)
            self._hold_or_release_clock()

    def set_blocked(self, blocked: bool) -> None:
        with self._lock:
            self._blocked = blocked
            if self._questions:
                self._hold_or_release_clock()

    def _hold_or_release_clock(self) -> None:
        """The clock stands still only while somebody is asked for approval and the guest does nothing but wait."""
        held = self._blocked and bool(self._questions)
        if held and self._time_left is None:
            self._time_left, self._deadline = self._deadline - time.monotonic(), math.inf
        elif not held and self._time_left is not None:
            self._deadline, self._time_left = time.monotonic() + self._time_left, None

    def on_stop(self, listener: Callable[[], object]) -> None:
        with self._lock:
            if self.reason is None:
                self._listeners.append(listener)
                return
        listener()

    def stop(self, reason: StopReason) -> None:
        with self._lock:
            self.reason = self.reason or reason
            listeners, self._listeners = self._listeners, []
        for listener in listeners:
            listener()

    def poll(self) -> None:
        if self.cancel is not None and self.cancel.is_set():
            self.stop("cancelled")
        elif time.monotonic() >= self._deadline:
            self.stop("timeout")

    def check(self) -> None:
        self.poll()
        if self.reason is not None:
            raise Stopped(self.reason)

    def release(self) -> None:
        """Forgets the listeners, which would keep a finished run alive in a cycle."""
        with self._lock:
            self._listeners = []


class Watchdog:
    """Calls each watched function every tick. The functions must be quick, and must not raise."""

    def __init__(self) -> None:
        self._reset()
        forking.in_child(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._watched: set[Callable[[], object]] = set()
        self._running = False

    def watch(self, poll: Callable[[], object]) -> None:
        with self._lock:
            if not self._running:
                threading.Thread(target=self._tick, name="wasm-sandbox-watchdog", daemon=True).start()
                self._running = True
            self._watched.add(poll)

    def forget(self, poll: Callable[[], object]) -> None:
        with self._lock:
            self._watched.discard(poll)

    def _tick(self) -> None:
        idle = 0
        while True:
            time.sleep(TICK_SECONDS)
            with self._lock:
                watched = list(self._watched)
                idle = 0 if watched else idle + 1
                if idle > _IDLE_TICKS:
                    self._running = False
                    return
            while watched:
                watched.pop()()


watchdog = Watchdog()
