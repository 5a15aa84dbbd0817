from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

CallOutcome = Literal["ok", "failed", "refused", "abandoned"]


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    """One call, as the gate sees it. Annotate a tool's parameter with this class to be given it."""

    name: str
    qualified_name: str
    user: str | None
    arguments: dict[str, Any]
    id: str


@dataclass(frozen=True, kw_only=True)
class ToolRecord:
    """What became of a call. An `abandoned` one was no longer waited for, and may still have taken effect."""

    call: ToolCall
    outcome: CallOutcome
    error: str | None = None
    seconds: float = 0.0
