"""Makes guests that compute take turns at the cores, so that a run's time limit measures its own work.

While more guests compute than there are cores, each one is interrupted every tick and calls `take_turn`.
A run that is short, or that mostly waits for tools, never has to queue.
"""

from __future__ import annotations

import math
import os
import time
from contextlib import suppress

from .._util import forking, real
from .._util.deadline import Deadline

# How long a guest keeps a core that others wait for.
TURN_SECONDS = 0.05
# The processor time that a guest may use without a turn.
FREE_SECONDS = 0.002
# A guest that has had fewer turns goes first, but overtakes by no more than this.
_MOST_DELAY_SECONDS = 1.0


def core_count() -> int:
    """The cores that this process may use, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as file:
        quota, period = map(int, file.read().split())
        count = min(count, math.ceil(quota / period))
    return count


class Runner:
    """A running guest, as the cores see it."""

    is_in_host_call = False
    has_asked = False
    turns = 0
    # The processor time of its thread when its last turn was over.
    free_since = 0.0

    def __init__(self, deadline: Deadline) -> None:
        self.deadline = deadline


class Cores:
    def __init__(self, count: int) -> None:
        self._count = count
        self.reset()

    def reset(self) -> None:
        self.running: set[Runner] = set()
        self._lock = real.Lock()
        # Each with the time at which its turn began.
        self._holders: dict[Runner, float] = {}
        # Each with its place in the order, and the queue on which it sleeps.
        self._waiting: dict[Runner, tuple[float, real.SimpleQueue[None]]] = {}

    def need_sharing(self, runner: Runner) -> bool:
        """Whether to interrupt this guest. Asked every tick, which is when one that waits for a tool loses its core."""
        if runner.is_in_host_call:
            with self._lock:
                if runner in self._holders:
                    self._pass_on(runner)
            return False
        if self._waiting:
            return runner not in self._waiting
        if len(self.running) <= self._count:
            return False
        return sum(not each.is_in_host_call for each in list(self.running)) > self._count

    def take_turn(self, runner: Runner) -> None:
        """Called on the guest's thread. It returns when the guest may go on, or its run is stopped."""
        used, now = time.thread_time(), time.monotonic()
        if not runner.has_asked:
            runner.has_asked = True
            runner.free_since = used
        with self._lock:
            if runner in self._holders:
                runner.free_since = used
                if not self._waiting or now - self._holders[runner] < TURN_SECONDS:
                    return
                self._pass_on(runner)
            elif used - runner.free_since < FREE_SECONDS:
                return
            if len(self._holders) < self._count:
                self._holders[runner] = now
                return
            wake: real.SimpleQueue[None] = real.SimpleQueue()
            self._waiting[runner] = now + min(runner.turns * TURN_SECONDS, _MOST_DELAY_SECONDS), wake
        self._wait(runner, wake)

    def _wait(self, runner: Runner, wake: real.SimpleQueue[None]) -> None:
        def on_stop() -> None:
            wake.put(None)

        runner.deadline.on_stop(on_stop)
        with runner.deadline.suspended():
            wake.get()
        runner.deadline.forget(on_stop)
        runner.turns += 1

    def leave(self, runner: Runner) -> None:
        self.running.discard(runner)
        if runner.has_asked:
            with self._lock:
                self._waiting.pop(runner, None)
                if runner in self._holders:
                    self._pass_on(runner)

    def _pass_on(self, holder: Runner) -> None:
        del self._holders[holder]
        if self._waiting:
            following = min(self._waiting, key=lambda runner: self._waiting[runner][0])
            self._holders[following] = time.monotonic()
            self._waiting.pop(following)[1].put(None)


cores = Cores(core_count())
forking.in_child(cores.reset)
