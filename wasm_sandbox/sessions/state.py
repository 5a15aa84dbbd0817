"""What a `Session` needs of the place where its state is kept: this process, a store, or a server."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from ..errors import ClosedError, UsageError
from ..limits import Limits
from ..run import presence
from ..run.plan import Plan
from ..run.start import Paused
from ..tools.approval import Decided
from .history import Turn
from .lane import Lane


class Resumption(NamedTuple):
    """The paused run as the caller saw it, and the decision on each of its calls."""

    paused: Paused
    decided: Mapping[str, Decided]
    # False if one bool stands for whatever is pending.
    names_its_calls: bool


class State(ABC):
    """One for each `Session` object. Paths are relative to /work, and are checked already."""

    # What the user calls it in a store.
    id: str | None = None
    is_closed = False
    # Whether its guest is of the first release, and so knows only plain JSON.
    has_plain_values = False
    # The id and the plan of the run that paused, if that was made through this object.
    paused_plan: tuple[str, Plan] | None = None

    def __init__(self, user: str | None, language: str, limits: Limits, lane: Lane) -> None:
        self.user = user
        self.language = language
        self.limits = limits
        self.lane = lane
        # The same for all objects of one session, and different for any other session.
        self.key = os.urandom(12).hex()

    @property
    def audit_id(self) -> str:
        return self.id or self.key

    def require_open(self) -> None:
        if self.is_closed:
            raise ClosedError("The session is closed")

    def require_outside_its_run(self) -> None:
        if presence.is_in_lane(self.lane):
            raise UsageError("A session's tool or hook cannot change that same session. Return the data instead")

    def close(self) -> None:
        self.is_closed, self.paused_plan = True, None

    @abstractmethod
    def delete(self) -> None: ...

    @abstractmethod
    def paused(self) -> Paused | None: ...

    @abstractmethod
    def drop(self) -> None:
        """Gives up the paused run."""

    @abstractmethod
    def history(self) -> list[Turn]: ...

    @abstractmethod
    def rewind(self, turn: int) -> None: ...

    @abstractmethod
    def fork(self, id: str | None, turn: int | None) -> State: ...

    @abstractmethod
    def save(self, compact: bool, key: bytes | str | None) -> bytes: ...

    @abstractmethod
    def file_sizes(self) -> dict[str, int]: ...

    @abstractmethod
    def read_file(self, path: str) -> bytes: ...

    @abstractmethod
    def write_file(self, path: str, content: bytes) -> None: ...

    @abstractmethod
    def remove_file(self, path: str) -> None: ...
