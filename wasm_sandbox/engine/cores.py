"""Makes guests that compute take turns at the cores, so that a run's time limit measures its own work.

While more guests compute than there are cores, each one is interrupted every tick and calls `share`. Once some wait
for a core, a new run waits for one before it starts. A run that waits for a tool, or sleeps, gives its core up.
"""

from __future__ import annotations

import math
import os
import time
from contextlib import suppress

from .._util import forking, real
from .._util.deadline import Deadline

# How long a guest keeps a core that others wait for.
SLICE_SECONDS = 0.05
# The processor time that a guest may use without a slice.
FREE_SECONDS = 0.002
# A guest that has had fewer slices goes first, but overtakes by no more than this.
_MOST_DELAY_SECONDS = 1.0


def core_count() -> int:
    """The cores that this process may use, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as file:
        quota, period = map(int, file.read().split())
        count = min(count, math.ceil(quota / period))
    return count


class Contender:
    """A running guest, as the cores see it."""

    has_asked = False
    slices = 0
    # The processor time of its thread when its last slice was over.
    free_since = -math.inf

    def __init__(self, deadline: Deadline) -> None:
        self.deadline = deadline


class Cores:
    def __init__(self, count: int) -> None:
        self._count = count
        self.reset()

    def reset(self) -> None:
        self.running: set[Contender] = set()
        self._lock = real.Lock()
        # Each with the time at which its slice began.
        self._holders: dict[Contender, float] = {}
        # Each with its place in the order, and the queue on which it sleeps.
        self._waiting: dict[Contender, tuple[float, real.SimpleQueue[None]]] = {}

    def enter(self, guest: Contender) -> None:
        """On the guest's thread, before it starts."""
        self.running.add(guest)
        if self._waiting:
            self.share(guest)
        elif len(self.running) > self._count:
            guest.free_since = time.thread_time()

    def need_sharing(self, guest: Contender) -> bool:
        """Whether to interrupt this guest. Asked every tick, which is when one that waits for a tool loses its core."""
        if guest.deadline.is_blocked:
            with self._lock:
                if guest in self._holders:
                    self._pass_on(guest)
            return False
        if self._waiting:
            return guest not in self._waiting
        if len(self.running) <= self._count:
            return False
        return sum(not each.deadline.is_blocked for each in list(self.running)) > self._count

    def share(self, guest: Contender) -> None:
        """Called on the guest's thread. It returns when the guest may go on, or its run is stopped."""
        used, now = time.thread_time(), time.monotonic()
        guest.has_asked = True
        with self._lock:
            if guest in self._holders:
                guest.free_since = used
                if not self._waiting or now - self._holders[guest] < SLICE_SECONDS:
                    return
                self._pass_on(guest)
            elif used - guest.free_since < FREE_SECONDS:
                return
            if len(self._holders) < self._count:
                self._holders[guest] = now
                return
            wake: real.SimpleQueue[None] = real.SimpleQueue()
            self._waiting[guest] = now + min(guest.slices * SLICE_SECONDS, _MOST_DELAY_SECONDS), wake
        self._wait(guest, wake)

    def _wait(self, guest: Contender, wake: real.SimpleQueue[None]) -> None:
        def on_stop() -> None:
            wake.put(None)

        guest.deadline.on_stop(on_stop)
        with guest.deadline.suspended():
            wake.get()
        guest.deadline.forget(on_stop)
        guest.slices += 1

    def leave(self, guest: Contender) -> None:
        self.running.discard(guest)
        if guest.has_asked:
            with self._lock:
                self._waiting.pop(guest, None)
                if guest in self._holders:
                    self._pass_on(guest)

    def _pass_on(self, holder: Contender) -> None:
        del self._holders[holder]
        if self._waiting:
            following = min(self._waiting, key=lambda guest: self._waiting[guest][0])
            self._holders[following] = time.monotonic()
            self._waiting.pop(following)[1].put(None)


cores = Cores(core_count())
forking.in_child(cores.reset)
