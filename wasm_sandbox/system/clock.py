from __future__ import annotations

from .host_io import HostIO

STEP_NS = 1000
_MAX_NS = 2**63 - 1


class Clock:
    """Never goes back, and never gives the same reading twice, so that no measured duration is zero."""

    def __init__(self, io: HostIO, *, start_ns: int, wall_ns: int) -> None:
        self._io = io
        self._start_ns = self.last_ns = start_ns
        self._wall_offset_ns = wall_ns - start_ns

    def monotonic_ns(self) -> int:
        self.last_ns = max(self.last_ns + STEP_NS, self._start_ns + self._io.elapsed_ns())
        return self.last_ns

    def wall_ns(self) -> int:
        return self.monotonic_ns() + self._wall_offset_ns

    @property
    def last_wall_ns(self) -> int:
        return self.last_ns + self._wall_offset_ns

    def sleep_until(self, instant_ns: int) -> None:
        instant_ns = min(instant_ns, _MAX_NS)
        if (duration_ns := instant_ns - self.monotonic_ns()) > 0:
            self._io.sleep(duration_ns)
            self.last_ns = instant_ns
