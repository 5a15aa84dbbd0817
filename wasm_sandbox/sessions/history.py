"""The turns of a session."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from python_wasm.runner.protocol import shorten

from ..errors import UsageError
from ..limits import require_count

Kind = Literal["start", "run", "write", "remove"]
MAX_TURNS = 1000
MAX_CODE_CHARACTERS = 10_000


@dataclass(frozen=True, kw_only=True)
class Turn:
    """A state that a session can go back to, and what led to it. No number is used twice in one session."""

    turn: int
    kind: Kind
    time: datetime
    # Of a run.
    code: str | None = None
    status: Literal["ok", "error"] | None = None
    # Of a file that was written or removed.
    path: str | None = None


class Event(NamedTuple):
    """What led to a turn. The order of the fields is part of the store's format."""

    kind: Kind
    seconds: float
    # The code, or the path.
    text: str = ""
    status: Literal["ok", "error"] | None = None

    def as_turn(self, number: int) -> Turn:
        code = self.text if self.kind == "run" else None
        path = self.text if self.kind in ("write", "remove") else None
        moment = datetime.fromtimestamp(self.seconds, UTC)
        return Turn(turn=number, kind=self.kind, time=moment, code=code, status=self.status, path=path)


def run_event(code: bytes, status: str) -> Event:
    text = shorten(code.decode(errors="replace"), MAX_CODE_CHARACTERS)
    return Event("run", time.time(), text, "ok" if status == "ok" else "error")


def check_history(turns: int) -> None:
    require_count("history", turns)
    if turns > MAX_TURNS:
        raise UsageError(f"history is at most {MAX_TURNS:,} turns, not {turns:,}")


def count_through(numbers: Sequence[int], turn: int | None) -> int:
    """How many of the turns remain if that one is the last. None stands for the latest."""
    if turn is None:
        return len(numbers)
    if turn not in numbers:
        kept = f"It has {len(numbers)}, from turn {numbers[0]} to turn {numbers[-1]}"
        raise UsageError(
            f"The session's history has no turn {turn}. {kept}. The option history= sets how many are kept"
        )
    return numbers.index(turn) + 1
