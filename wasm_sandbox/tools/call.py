from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

CallOutcome = Literal["ok", "failed", "refused", "abandoned"]


@dataclass(frozen=True, kw_only=True)
class ToolSpec:
    """A tool as a model is told of it. `parameters` and `returns` are JSON Schemas."""

    name: str
    description: str
    parameters: dict[str, Any]
    returns: dict[str, Any] | None = None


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


def calls_note(records: Iterable[ToolRecord], earlier: Iterable[str] = ()) -> str:
    """For a run whose work is lost, so that a second try does not repeat what has had its effect."""
    calls = Counter([*earlier, *(record.call.name for record in records if record.outcome != "refused")])
    listed = ", ".join(name if count == 1 else f"{name} ({count} times)" for name, count in calls.most_common(50))
    return f"These tool calls did happen: {listed}" if calls else "It made no tool calls"
