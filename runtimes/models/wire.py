"""What both wire formats need."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

from ..messages import AgentPrompt, ModelToolCall
from ..reading.escapes import as_meant
from .schemas import widened


def wire_name(name: str) -> str:
    """Servers take only 64 ASCII letters, digits, `_` and `-` in a tool's name, and in a call's id."""
    legal = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
    if legal == name and 0 < len(name) <= 64:
        return name
    return f"{legal[:55]}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def with_real_names(calls: Iterable[ModelToolCall], prompt: AgentPrompt) -> tuple[ModelToolCall, ...]:
    names = {wire_name(spec.name): spec.name for spec in prompt.tools}
    return tuple(ModelToolCall(names.get(call.name, call.name), call.arguments or "{}", call.id) for call in calls)


def arguments_of(call: ModelToolCall) -> dict[str, Any]:
    """Servers refuse a conversation that holds a call with broken arguments, although it was their model's."""
    try:
        arguments = json.loads(as_meant(call.arguments), parse_constant=str)
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}


def object_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """A tool's parameters, in the form that providers accept. It allows all the arguments that `schema` does."""
    return {"type": "object", "properties": {}, **widened(schema)} | {"type": "object"}


def token_count(reported: Any) -> int:
    """A count below zero, as for "unknown", must not be taken off what a run has used."""
    return max(0, int(reported or 0))


def given(**fields: Any) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}
