"""How long a client may keep the server waiting."""

from __future__ import annotations

# In bytes a second.
_LOWEST_RATE = 1 << 10
# A transfer holds a place, so one that lasts longer than this many timeouts must be faster.
_TIMEOUTS_AT_LOWEST_RATE = 6
_LOWEST_LASTING_RATE = 16 << 10
# The part of a timeout that a transfer must fall behind, before it has to give its place to another.
_STALLED_PART = 0.1


class Pace:
    """The time that one transfer has left. Waiting spends it, and each byte that crosses earns some back."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self.restart()

    def restart(self) -> None:
        # Never below zero, so that a fast start does not pay for a long stall.
        self.seconds_behind = 0.0
        self._seconds_left = self._timeout * _TIMEOUTS_AT_LOWEST_RATE

    def count(self, seconds: float, moved_bytes: int) -> None:
        self.seconds_behind = max(0.0, self.seconds_behind + seconds - moved_bytes / _LOWEST_RATE)
        self._seconds_left += moved_bytes / _LOWEST_LASTING_RATE - seconds

    @property
    def is_stalled(self) -> bool:
        return self.seconds_behind > self._timeout * _STALLED_PART

    @property
    def is_too_slow(self) -> bool:
        return self.seconds_behind > self._timeout or self._seconds_left < 0
