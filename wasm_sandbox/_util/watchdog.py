"""The one thread that keeps every deadline. Nothing slow may run on it, and none of the caller's code."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from . import forking, real
from .logs import logger
from .threads import Pool, start_thread, tool_threads

Check = Callable[[], object]
TICK_SECONDS = 0.01
_IDLE_TICKS = 100


class Watchdog:
    """Calls each watched function every tick."""

    def __init__(self) -> None:
        self._reset()
        forking.in_child(self._reset)

    def _reset(self) -> None:
        self._lock = real.Lock()
        self._watched: set[Check] = set()
        self._is_running = False
        # A check that fails is likely to fail at every tick.
        self._has_reported = False

    def watch(self, check: Check) -> None:
        """Raises RuntimeError if there is no thread to watch with."""
        with self._lock:
            if not self._is_running:
                start_thread(self._keep_ticking)
                self._is_running = True
            self._watched.add(check)

    def forget(self, check: Check) -> None:
        self._watched.discard(check)

    def hand_off(self, task: Callable[[], object], pool: Pool = tool_threads) -> None:
        """How a check starts what may be slow. While the system has no thread to give, each tick tries again."""

        def try_again() -> None:
            self.forget(try_again)
            self.hand_off(task, pool)

        try:
            pool.submit(task)
        except RuntimeError:
            self.watch(try_again)

    def tick(self) -> None:
        for check in list(self._watched):
            try:
                check()
            except BaseException as error:
                if not self._has_reported:
                    self._has_reported = True
                    self.hand_off(partial(_report, error))

    def _keep_ticking(self) -> None:
        idle_ticks = 0
        while True:
            real.sleep(TICK_SECONDS)
            with self._lock:
                idle_ticks = 0 if self._watched else idle_ticks + 1
                if idle_ticks > _IDLE_TICKS:
                    self._is_running = self._has_reported = False
                    return
            self.tick()


def _report(error: BaseException) -> None:
    logger().error("A deadline's check failed", exc_info=error)


watchdog = Watchdog()
