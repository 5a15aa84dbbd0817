"""What each executor does for its sessions: it opens their states, and carries out their runs."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ..contract import ExecutorInfo
from ..engine.threads import on_guest_thread
from ..errors import UsageError
from ..guests.environment import Environment
from ..guests.job import Rejected
from ..limits import Limits
from ..run.mailbox import Mailbox
from ..run.plan import Plan, Settings
from ..run.run import Run
from ..run.scheduler import Scheduler
from .memory_state import NEEDS_A_STORE, USUAL_HISTORY, MemoryState
from .snapshot_state import SnapshotState
from .source import SessionSource
from .state import Resumption, State

if TYPE_CHECKING:
    from .blob import Blob
    from .store.state import StoredSessions


class Wanted(NamedTuple):
    """The session that a caller asks for. None leaves a field to the session that is found, or to the default."""

    id: str | None
    user: str | None
    language: str | None
    limits: Limits
    history: int | None = None


class Home(Protocol):
    def open(self, wanted: Wanted) -> State: ...

    def load(self, wanted: Wanted, blob: Blob, *, trusted: bool) -> State: ...

    def submit(self, plan: Plan, state: State, resumption: Resumption | None, mailbox: Mailbox) -> None: ...

    def cancel(self, state: State) -> None:
        """Stops the runs that were submitted with this state, and waits for them."""

    def describe(self, settings: Settings) -> ExecutorInfo: ...


class LocalHome:
    """Both the state and the runs are in this process."""

    def __init__(self, environment: Environment, scheduler: Scheduler, stored: StoredSessions | None) -> None:
        self.environment = environment
        self.scheduler = scheduler
        self.stored = stored

    def language(self, name: str | None) -> str:
        try:
            return self.environment.language(name)
        except Rejected as rejection:
            raise UsageError(str(rejection)) from None

    def open(self, wanted: Wanted) -> SnapshotState:
        if wanted.id is None:
            return self._in_memory(wanted)
        if self.stored is None:
            raise UsageError(NEEDS_A_STORE)
        return self.stored.open(
            wanted.id, wanted.user, wanted.language and self.language(wanted.language), wanted.limits
        )

    def _in_memory(self, wanted: Wanted) -> MemoryState:
        language, history = self.language(wanted.language), wanted.history or USUAL_HISTORY
        return MemoryState(self.environment, wanted.user, language, wanted.limits, history=history, stored=self.stored)

    def load(self, wanted: Wanted, blob: Blob, *, trusted: bool) -> MemoryState:
        state = self._in_memory(wanted)
        state.start_from(
            on_guest_thread(lambda: blob.open(self.environment.load(state.language), wanted.limits, trusted=trusted))
        )
        return state

    def submit(self, plan: Plan, state: State, resumption: Resumption | None, mailbox: Mailbox) -> None:
        assert isinstance(state, SnapshotState)
        source = SessionSource(state, resumption.decided, resumption.decided) if resumption else SessionSource(state)
        Run(plan, source, self.scheduler, mailbox).submit()

    def cancel(self, state: State) -> None:
        self.scheduler.close(state)

    def describe(self, settings: Settings) -> ExecutorInfo:
        return replace(settings.describe(self.environment), sessions="memory" if self.stored is None else "stored")
