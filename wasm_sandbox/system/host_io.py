"""Time, entropy and mounted files reach a run through this one interface, so that they can be recorded and replayed."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from .layers import Info


class Origin(NamedTuple):
    entropy_seed: bytes
    wall_ns: int


class Diverged(Exception):
    """A run that is being replayed did something else than before."""


class Overslept(Exception):
    """A run with no timeout has slept for as long as its fuel would last."""


class HostIO(Protocol):
    def origin(self) -> Origin:
        """How things stood when the run started. Asked at most once."""

    def elapsed_ns(self) -> int:
        """Since the run started. Coarse."""

    def sleep(self, duration_ns: int) -> None: ...

    def note_wait(self, duration_ns: int) -> None:
        """Is told that a wait for a tool lasted as long as the guest allowed."""

    def record_read(self, seen: object) -> None:
        """Is shown each thing that is read from a mount, so that a replay can tell whether it has changed."""

    def record_info(self, info: Info) -> Info:
        """Is shown each file or folder that is found in a mount. A replay gives it its recorded time and version."""

    def record_place(self, place: str) -> str:
        """Is shown each mount's `MountKind.place`, before the guest runs. A replay gives the recorded one."""
