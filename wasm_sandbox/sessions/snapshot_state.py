"""A state whose snapshot this process has or can read. The subclasses say where its turns are kept."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from .._util.deadline import Deadline
from ..engine.threads import on_guest_thread
from ..errors import SessionPaused, UsageError
from ..guests.environment import Environment
from ..limits import Limits
from ..run.execution import Execution
from ..run.start import Paused
from .history import Event, Kind
from .lane import Lane
from .snapshot import Snapshot
from .state import State
from .warm import WarmInstance

PAUSED = "The session is paused. Call resume(), or drop() to give the run up"


class SnapshotState(State):
    """Each change comes between `begin` and `end`, where nothing else can change the session."""

    def __init__(self, environment: Environment, user: str | None, language: str, limits: Limits, lane: Lane) -> None:
        super().__init__(user, language, limits, lane)
        self.environment = environment
        # The highest limits that its runs have had. What it holds must fit in them.
        self.room = limits

    @property
    @abstractmethod
    def warm(self) -> WarmInstance: ...

    @abstractmethod
    def begin(self, deadline: Deadline | None, on_loss: Callable[[Exception], object] | None = None) -> None:
        """Waits for its turn. `on_loss` is called, on another thread, if another process takes the session over."""

    @abstractmethod
    def end(self) -> None:
        """It must not raise."""

    @abstractmethod
    def read(self, *, with_memory: bool, to_change: bool = False) -> Snapshot:
        """The last turn, with the paused run. Without memory, it may lack the guest too. With it, call it on a guest
        thread. `to_change` is for the one that has begun a change."""

    @abstractmethod
    def add_turn(self, event: Event, snapshot: Snapshot) -> None:
        """A snapshot that was read without memory leaves the memory as it is."""

    @abstractmethod
    def keep(self, event: Event, execution: Execution, before: Snapshot) -> None:
        """Adds the turn that a run has left. Unless this raises, the run's instance is the state's from here on."""

    @abstractmethod
    def set_pause(self, snapshot: Snapshot) -> None:
        """Takes over the snapshot's paused run, or its lack of one."""

    @abstractmethod
    def go_back(self, turn: int) -> None: ...

    def settle(self) -> None:
        """Does what `keep` has put off."""

    @contextmanager
    def _changing(self) -> Iterator[None]:
        self.require_outside_its_run()
        self.begin(None)
        try:
            yield
        finally:
            self.end()

    def paused(self) -> Paused | None:
        return self.read(with_memory=False).paused

    def drop(self) -> None:
        with self._changing():
            if (snapshot := self.read(with_memory=False, to_change=True)).paused is None:
                raise UsageError("The session is not paused")
            self.set_pause(replace(snapshot, paused=None))
            self.paused_plan = None

    def rewind(self, turn: int) -> None:
        with self._changing():
            self.go_back(turn)
            self.paused_plan = None

    def with_guest(self, snapshot: Snapshot) -> Snapshot:
        """Call it on a guest thread."""
        return snapshot if snapshot.guest else replace(snapshot, guest=self.environment.load(self.language))

    def save(self, compact: bool, key: bytes | str | None) -> bytes:
        from .blob import encode

        snapshot = on_guest_thread(lambda: self.with_guest(self.read(with_memory=True)))
        return encode(snapshot, self.user, compact=compact, key=key)

    def _files(self) -> dict[str, bytes]:
        from .work import files_in

        return files_in(self.read(with_memory=False))

    def file_sizes(self) -> dict[str, int]:
        return {path: len(content) for path, content in sorted(self._files().items())}

    def read_file(self, path: str) -> bytes:
        from .work import no_such_file

        if (content := self._files().get(path)) is None:
            raise no_such_file(path)
        return content

    def write_file(self, path: str, content: bytes) -> None:
        self._change_file("write", path, content)

    def remove_file(self, path: str) -> None:
        self._change_file("remove", path, None)

    def _change_file(self, kind: Kind, path: str, content: bytes | None) -> None:
        from .work import with_file

        with self._changing():
            if (before := self.read(with_memory=False, to_change=True)).paused:
                raise SessionPaused(PAUSED)
            self.add_turn(Event(kind, time.time(), path), with_file(before, path, content, self.room))
