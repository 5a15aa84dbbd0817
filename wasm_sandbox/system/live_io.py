"""The clock and entropy of a run that is not being replayed."""

from __future__ import annotations

import hashlib
import os
import time

from .._util.deadline import Deadline
from ..limits import Limits
from .host_io import Origin, Overslept
from .layers import Info

GRAIN_NS = 100_000
SEEDED_WALL_NS = 1_735_689_600 * 10**9  # 2025-01-01T00:00:00Z
SEEDED_TICK_NS = 10_000


class LiveIO:
    """The host's own."""

    _slept_ns = 0

    def __init__(self, deadline: Deadline, limits: Limits) -> None:
        self._deadline = deadline
        self._limits = limits
        self._started_ns = time.monotonic_ns()

    def origin(self) -> Origin:
        wall_ns = time.time_ns() - (time.monotonic_ns() - self._started_ns)
        return Origin(os.urandom(32), wall_ns // GRAIN_NS * GRAIN_NS)

    def elapsed_ns(self) -> int:
        return (time.monotonic_ns() - self._started_ns) // GRAIN_NS * GRAIN_NS

    def continue_from(self, elapsed_ns: int) -> None:
        """For a paused run, whose clock stood still."""
        self._started_ns = time.monotonic_ns() - elapsed_ns

    def sleep(self, duration_ns: int) -> None:
        self._slept_ns += duration_ns
        if self._limits.timeout is None and self._slept_ns > self._limits.fuel:
            # With no timeout, fuel is the only bound, and sleeping burns none.
            raise Overslept
        self._deadline.sleep(duration_ns / 1e9)
        self.note_wait(duration_ns)

    def note_wait(self, duration_ns: int) -> None:
        """The host's clock has moved by itself."""

    def record_read(self, seen: object) -> None:
        """Only a recording needs to know."""

    def record_info(self, info: Info) -> Info:
        return info

    def record_place(self, place: str) -> str:
        return place


class SeededIO(LiveIO):
    """The same in every run with that seed. Time moves only by a fixed tick at each reading, and by waiting."""

    _elapsed_ns = 0

    def __init__(self, deadline: Deadline, limits: Limits, seed: int) -> None:
        super().__init__(deadline, limits)
        self._seed = seed

    def origin(self) -> Origin:
        return Origin(hashlib.sha256(f"{self._seed:x}".encode()).digest(), SEEDED_WALL_NS)

    def elapsed_ns(self) -> int:
        self._elapsed_ns += SEEDED_TICK_NS
        return self._elapsed_ns

    def continue_from(self, elapsed_ns: int) -> None:
        self._elapsed_ns = elapsed_ns

    def note_wait(self, duration_ns: int) -> None:
        self._elapsed_ns += duration_ns
