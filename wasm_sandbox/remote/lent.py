"""A worker's copy of the session that its parent lent it last. The parent keeps the session, and any store."""

from __future__ import annotations

from ..guests.environment import Environment
from ..limits import Limits
from ..sessions import difference
from ..sessions.memory_state import MemoryState
from ..sessions.saved import choose_guest
from ..sessions.snapshot import Snapshot
from .protocol.messages import Loan, Start


class LentSession:
    _state: MemoryState | None = None

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        # Of the change that comes ahead of the next start.
        self.pieces: list[bytes] = []

    def open(self, start: Start) -> MemoryState:
        """Call it on a guest thread."""
        assert start.session is not None and start.session.loan is not None
        loan = start.session.loan
        change, self.pieces = b"".join(self.pieces), []
        if loan.guest is not None or self._state is None:
            self._state = self._new_state(start, loan)
        self._before = difference.apply(self._state.read(), change, start.user, Limits(**loan.room))
        self._state.start_from(self._before)
        return self._state

    def _new_state(self, start: Start, loan: Loan) -> MemoryState:
        if self._state is not None:
            self._state.close()
            self._state = None
        self._before, language = Snapshot(), self._environment.language(start.language)
        assert loan.guest is not None
        kind, part_ids, parts = loan.guest
        carried = {name: memoryview(part) for name, part in parts.items()}
        guest = choose_guest(
            self._environment.load(language), kind, part_ids, carried.copy if parts else None, trusted=True
        )
        state = MemoryState(self._environment, start.user, language, Limits(), history=1)
        state.start_from(Snapshot(guest))
        return state

    def change(self) -> bytes:
        """What the run has done to it."""
        assert self._state is not None
        return difference.difference(self._before, self._state.read())
