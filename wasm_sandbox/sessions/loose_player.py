"""Plays the first release's audit records, whose guest read the clock at other moments in threads and in SQLite."""

from __future__ import annotations

from ..run.journal import CLOCK, SLEEP, Player


class LoosePlayer(Player):
    """Gives the recorded readings while they last, and drops those left over. Calls and mounts must still match."""

    def _take(self, kind: int) -> int | None:
        is_next = self._position < len(self._journal) and self._journal[self._position] == kind
        return self._next(kind)[1] if is_next else None

    def _drop_readings(self) -> None:
        while (reading := self._take(CLOCK)) is not None:
            self.last_elapsed_ns = reading

    @property
    def is_finished(self) -> bool:
        # This is asked before every other kind of entry, which brings the two runs back in step.
        self._drop_readings()
        while self._take(SLEEP) is not None:
            self._drop_readings()
        return super().is_finished

    def elapsed_ns(self) -> int:
        if (reading := self._take(CLOCK)) is not None:
            self.last_elapsed_ns = reading
        return self.last_elapsed_ns

    def sleep(self, duration_ns: int) -> None:
        self._drop_readings()
        self._take(SLEEP)
