"""What the model is told about its conversation's session, and what the earlier messages say about it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from wasm_sandbox import ToolCall
from wasm_sandbox._support import compact, shorten

from ..contract import AgentRequest
from ..messages import Message
from ..reading.source import LANGUAGES
from .replies import Code, parse_reply

_GIVEN = "SESSION: Given with this message: "
_MAX_CHARACTERS = 2000


def given(request: AgentRequest) -> Message:
    """The system prompt names only this turn's inputs, so later turns need this."""
    variables = [f"the variable {name} ({type(item).__name__})" for name, item in (request.inputs or {}).items()]
    files = [f"the file {compact(name)}" for name in request.files or ()]
    return Message("system", _GIVEN + shorten(", ".join(variables + files), _MAX_CHARACTERS))


def lost(language: str) -> Message:
    return Message(
        "system",
        f"SESSION: The {language} session was lost. The variables and files from earlier messages are gone. "
        "Make again what you need, or ask the user for it.",
    )


def behind() -> Message:
    return Message(
        "system", "SESSION: Some of the earlier code ran in another session, so its variables and files are not here."
    )


def dropped(pending: Sequence[ToolCall]) -> Message:
    names = ", ".join(dict.fromkeys(call.name for call in pending))
    return Message(
        "system",
        f"SESSION: Earlier code waited for approval to call {names}, and was given up. That call was not made, and the "
        "code's changes to variables and files were undone. Calls that it made before then did happen.",
    )


@dataclass
class Past:
    # The languages whose sessions the model takes to hold something.
    languages: set[str] = field(default_factory=set)
    # How many steps ran code.
    steps: int = 0


def read_past(messages: Sequence[Message], first_language: str) -> Past:
    past, reply = Past(), ""
    losses = {lost(language).content: language for language in LANGUAGES.values()}
    for message in messages:
        if message.role == "assistant":
            reply = message.content
        elif message.role != "system":
            continue
        elif message.content in losses:
            past.languages.discard(losses[message.content])
        elif message.content.startswith(_GIVEN):
            past.languages.add(first_language)
        elif message.content.startswith(("CODE_RESULT: ", "CODE_ERROR: ")):
            action = parse_reply(reply)
            if isinstance(action, Code) and action.runs_as:
                past.languages.add(action.runs_as)
                past.steps += 1
    return past
