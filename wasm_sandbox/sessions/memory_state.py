"""A session that lives only in this process."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, Protocol

from .._util import forking, heap, real
from .._util.deadline import Deadline
from ..errors import UsageError
from ..guests.environment import Environment
from ..limits import Limits
from ..run.execution import Execution
from .history import Event, Turn, count_through
from .lane import Lane, keep_trying
from .snapshot import Snapshot
from .snapshot_state import SnapshotState
from .state import State
from .warm import WarmInstance, snapshot_after

# Enough to take back the last turn. Each further one can hold as much again as the session.
USUAL_HISTORY = 2
NEEDS_A_STORE = "A session's id names it in a store. Pass store=SessionStore(...) to the sandbox, or leave out id"


class Kept(NamedTuple):
    number: int
    event: Event
    snapshot: Snapshot


class Storing(Protocol):
    def add(self, id: str, origin: SnapshotState, turns: list[Kept]) -> State:
        """Stores a copy of a session, under an id that is new."""


class MemoryState(SnapshotState):
    """The snapshot of a run's turn is taken after the caller has its result, by whichever thread needs it first."""

    def __init__(
        self,
        environment: Environment,
        user: str | None,
        language: str,
        limits: Limits,
        *,
        turns: Iterable[Kept] = (),
        history: int = USUAL_HISTORY,
        stored: Storing | None = None,
    ) -> None:
        super().__init__(environment, user, language, limits, Lane())
        self._warm = WarmInstance()
        self._history = history
        self._stored = stored
        self._turns = deque(turns or [Kept(0, Event("start", time.time()), Snapshot())], history)
        # The last turn's, with the paused run.
        self._snapshot = self._turns[-1].snapshot
        self._last_number = self._turns[-1].number
        # The last turn, until its snapshot is taken.
        self._unsaved: tuple[Event, Execution] | None = None
        self._lock = real.RLock()
        self._note_guest()

    @property
    def warm(self) -> WarmInstance:
        return self._warm

    def _note_guest(self) -> None:
        self.has_plain_values = (guest := self._snapshot.guest) is not None and guest.image.addresses is None

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # A forked child would find the lock taken for ever, and the state half changed.
        with forking.postponed(), self._lock:
            yield

    @contextmanager
    def _settled(self) -> Iterator[None]:
        with self._locked():
            self.settle()
            self.require_open()
            yield

    def begin(self, deadline: Deadline | None, on_loss: Callable[[Exception], object] | None = None) -> None:
        keep_trying(self.lane.try_to_take, deadline)

    def end(self) -> None:
        self.lane.give_back()

    def read(self, *, with_memory: bool = True, to_change: bool = False) -> Snapshot:
        with self._settled():
            return self._snapshot

    def start_from(self, snapshot: Snapshot) -> None:
        """Forgets its turns, and goes on from a snapshot that was made elsewhere."""
        with self._settled():
            self._turns.clear()
            self._turns.append(Kept(0, Event("start", time.time()), replace(snapshot, paused=None)))
            self._snapshot = snapshot
            self._note_guest()

    def add_turn(self, event: Event, snapshot: Snapshot) -> None:
        with self._locked():
            if not self.is_closed:
                self._last_number += 1
                self._turns.append(Kept(self._last_number, event, snapshot))
                self._snapshot = snapshot

    def keep(self, event: Event, execution: Execution, before: Snapshot) -> None:
        with self._locked():
            self._unsaved = event, execution

    def settle(self) -> None:
        """If taking the snapshot fails, it can be tried again."""
        if self._unsaved is None:
            return
        with self._locked():
            if self._unsaved is None:
                return
            event, execution = self._unsaved
            if self.is_closed:
                execution.start.instance.close()
            else:
                self.add_turn(event, snapshot_after(execution, self._snapshot))
                self.warm.put(execution.start.instance, self._snapshot.memory)
            self._unsaved = None

    def set_pause(self, snapshot: Snapshot) -> None:
        with self._locked():
            if not self.is_closed:
                self._snapshot = snapshot

    def history(self) -> list[Turn]:
        with self._settled():
            return [kept.event.as_turn(kept.number) for kept in self._turns]

    def turns_through(self, turn: int | None) -> list[Kept]:
        with self._settled():
            return list(self._turns)[: count_through([kept.number for kept in self._turns], turn)]

    def go_back(self, turn: int) -> None:
        with self._settled():
            self._turns = deque(self.turns_through(turn), self._history)
            self._snapshot = self._turns[-1].snapshot

    def fork(self, id: str | None, turn: int | None) -> State:
        with self._settled():
            if self._snapshot.paused and id is None and turn is None:
                advice = "To fork from the turn before the run, pass turn=session.history()[-1].turn"
                raise UsageError(
                    f"A paused session cannot be forked, since both could make the approved calls. {advice}"
                )
            turns = self.turns_through(turn)
        if id is None:
            origin = self.environment, self.user, self.language, self.limits
            twin = MemoryState(*origin, turns=turns, history=self._history, stored=self._stored)
            twin.room = self.room
            return twin
        if self._stored is None:
            raise UsageError(NEEDS_A_STORE)
        return self._stored.add(id, self, turns)

    def close(self) -> None:
        with self._locked():
            super().close()
            self.settle()
            size = self._snapshot.memory.most_bytes if self._snapshot.memory else 0
            self._turns.clear()
            self._snapshot = Snapshot()
            self.warm.close()
        heap.note_freed(size)

    def delete(self) -> None:
        """Closing it leaves nothing."""
