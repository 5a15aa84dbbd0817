"""All that is not deterministic reaches a run through this one interface. Recording it is enough to replay the run."""

from __future__ import annotations

from typing import NamedTuple, Protocol


class Origin(NamedTuple):
    entropy_seed: bytes
    wall_ns: int


class Answer(NamedTuple):
    number: int
    ok: bool
    body: bytes
    was_refused: bool = False


class Pause(Exception):
    """The run waits only for calls that somebody has yet to approve."""


class HostIO(Protocol):
    def origin(self) -> Origin:
        """Asked once, when the run starts."""

    def elapsed_ns(self) -> int:
        """Since the run started. Coarse."""

    def sleep(self, duration_ns: int) -> None: ...

    def record_read(self, seen: object) -> None:
        """Is shown each thing that is read from a mount, so that a replay can tell whether it has changed."""

    def submit(self, number: int, name: str, arguments: bytes | int) -> None:
        """Starts a tool call. For arguments past the size limit, `arguments` is only their size."""

    def abandon(self, number: int) -> None: ...

    def next_answer(self, timeout_ns: int | None) -> Answer | None:
        """The answers come in their order of completion."""
