"""What the channel needs of whoever serves a guest's tool calls."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from ..engine.faults import GuestFault

# A call's arguments as JSON, or only their size when that is past the limit.
RawArguments = bytes | int
WARM_UP_TOOL = "warm up"


class Answer(NamedTuple):
    number: int
    ok: bool
    # JSON, or the text of an error.
    body: bytes
    was_refused: bool = False


class Pause(Exception):
    """The run waits only for calls that somebody has yet to approve."""


class ToolCalls(Protocol):
    """The guest numbers its calls."""

    def submit(self, number: int, name: str, arguments: RawArguments) -> None: ...

    def next_answer(self, timeout_ns: int | None) -> Answer | None:
        """The answers come in their order of completion."""

    def call(self, number: int, name: str, arguments: RawArguments) -> Answer | None:
        """As `submit`, and then `next_answer` with no timeout."""

    def abandon(self, number: int) -> None: ...


class NoTools:
    """For preparing an image. Only a call of WARM_UP_TOOL succeeds."""

    def call(self, number: int, name: str, arguments: RawArguments) -> Answer:
        return Answer(number, True, b"1") if name == WARM_UP_TOOL else Answer(number, False, b"There are no tools here")

    def submit(self, number: int, name: str, arguments: RawArguments) -> None:
        raise GuestFault("it called a tool while it was being prepared")

    def next_answer(self, timeout_ns: int | None) -> Answer | None:
        raise GuestFault("it waited for an answer with no call in flight")

    def abandon(self, number: int) -> None:
        pass
