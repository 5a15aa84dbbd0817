"""Asks the person whether a call may be made, through elicitation."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from mcp import MCPError, types
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from wasm_sandbox import ToolCall
from wasm_sandbox._support import as_plain

from .identity import Context

# A form with no field is accepted unseen by some clients.
_FORM: dict[str, Any] = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Make this call"}},
    "required": ["approve"],
}
_MAX_QUESTION_CHARACTERS = 100_000
_CANNOT_ASK = "this MCP client cannot ask the user for approval, since it lacks elicitation"
_TOO_LONG = f"its arguments are too long to show for approval, at over {_MAX_QUESTION_CHARACTERS:,} characters"


async def decide(
    context: Context, pending: tuple[ToolCall, ...], responses: Mapping[str, object]
) -> tuple[dict[str, bool | str], dict[str, types.InputRequest]]:
    """The decisions so far, and the questions to send back. Under the stateless protocol, the client then repeats its
    request with `responses`. Under the older one, the server asks while the request is open."""
    decisions: dict[str, bool | str] = {}
    questions: dict[str, types.InputRequest] = {}
    for call in pending:
        message = _question(call)
        if not _can_ask(context):
            decisions[call.id] = _CANNOT_ASK
        elif len(message) > _MAX_QUESTION_CHARACTERS:
            decisions[call.id] = _TOO_LONG
        elif context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            decisions[call.id] = await _ask_now(context, message)
        else:
            form = types.ElicitRequestFormParams(message=message, requested_schema=_FORM)
            questions[call.id] = types.ElicitRequest(params=form)
    # Nothing is kept between rounds, so where one answer is missing, all are asked for again.
    if questions.keys() <= responses.keys():
        return decisions | {key: _decision(responses[key]) for key in questions}, {}
    return decisions, questions


def _can_ask(context: Context) -> bool:
    capabilities = context.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    # A client that names no mode has forms.
    return modes is not None and (modes.form is not None or modes.url is None)


async def _ask_now(context: Context, message: str) -> bool | str:
    try:
        return _decision(await context.session.elicit_form(message, _FORM, related_request_id=context.request_id))
    except (MCPError, ValidationError):
        return "the MCP client failed to ask the user for approval"


def _question(call: ToolCall) -> str:
    arguments = json.dumps(as_plain(call.arguments), ensure_ascii=False, indent=2)
    # Code could hide or reorder what the person reads with invisible characters.
    shown = "".join(char if char.isprintable() or char == "\n" else json.dumps(char)[1:-1] for char in arguments)
    return f"The code wants to call {call.name} with these arguments:\n{shown}"


def _decision(response: object) -> bool | str:
    if not isinstance(response, types.ElicitResult) or response.action == "cancel":
        return "the user closed the question without an answer"
    return (response.action == "accept" and (response.content or {}).get("approve") is True) or "the user declined"
