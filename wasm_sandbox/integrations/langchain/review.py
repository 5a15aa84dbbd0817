"""Requests and decisions, in the shapes of LangChain's HumanInTheLoopMiddleware."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from wasm_sandbox import ToolCall, UsageError
from wasm_sandbox._support import as_plain

_FORMS = 'Resume with True, False, or {"decisions": [...]} with {"type": "approve"} or {"type": "reject"} for each call'


def review_request(calls: Sequence[ToolCall]) -> dict[str, Any]:
    return {
        "action_requests": [
            {"name": call.name, "args": as_plain(call.arguments), "description": f"The code wants to call {call.name}"}
            for call in calls
        ],
        "review_configs": [{"action_name": call.name, "allowed_decisions": ["approve", "reject"]} for call in calls],
    }


def read_decisions(calls: Sequence[ToolCall], answer: object) -> dict[str, bool | str]:
    if isinstance(answer, bool):
        return {call.id: answer for call in calls}
    decisions = answer.get("decisions") if isinstance(answer, Mapping) else None
    if not isinstance(decisions, list | tuple) or len(decisions) != len(calls):
        raise UsageError(f"{_FORMS}. There are {len(calls)} to decide")
    return {call.id: _read(decision) for call, decision in zip(calls, decisions, strict=True)}


def _read(decision: object) -> bool | str:
    match decision:
        case {"type": "approve"}:
            return True
        case {"type": "reject", "message": str(reason)}:
            return reason
        case {"type": "reject"}:
            return False
    raise UsageError(f"{_FORMS}, not {decision!r:.100}")
