"""A conversation as pydantic-ai's messages."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace

from pydantic_ai import messages as ai
from pydantic_ai.models import Model

from ...messages import TOOL_ERROR_PREFIX, Message
from ..wire import arguments_of, wire_name
from .stored import stored_reply


def history_of(messages: Sequence[Message], model: Model) -> list[ai.ModelMessage]:
    history: list[ai.ModelMessage] = []
    tool_names: dict[str | None, str] = {}
    for message in messages:
        if message.role != "assistant":
            earlier = history.pop().parts if history and isinstance(history[-1], ai.ModelRequest) else ()
            history.append(ai.ModelRequest([*earlier, _request_part(message, tool_names)]))
        # Providers refuse an empty reply, and reasoning that led to nothing.
        elif message.content.strip() or message.tool_calls:
            tool_names = {call.id: wire_name(call.name) for call in message.tool_calls}
            history.append(_reply(message, model))
    return history


def encodable(text: str) -> str:
    """A program can print half of a surrogate pair, on which an SDK would fail at every later step."""
    return text.encode(errors="replace").decode()


def _request_part(message: Message, tool_names: dict[str | None, str]) -> ai.ModelRequestPart:
    content = encodable(message.content)
    if message.role == "tool" and message.tool_call_id in tool_names:
        return ai.ToolReturnPart(
            tool_names[message.tool_call_id],
            content,
            message.tool_call_id or "",
            outcome="failed" if content.startswith(TOOL_ERROR_PREFIX) else "success",
        )
    # A "system" message holds a program's output, which must not speak with the system prompt's authority.
    return ai.UserPromptPart(content)


def _reply(message: Message, model: Model) -> ai.ModelResponse:
    """The message says what was said and called. The stored reply adds reasoning, ids, signatures and their order."""
    reply = stored_reply(message.provider_data, model) or ai.ModelResponse([])
    return replace(reply, parts=_with_calls(_with_text(list(reply.parts), encodable(message.content)), message))


def _with_text(parts: list[ai.ModelResponsePart], text: str) -> list[ai.ModelResponsePart]:
    texts = [part for part in parts if isinstance(part, ai.TextPart)]
    if "".join(part.content for part in texts) == text:
        return parts
    others: list[ai.ModelResponsePart] = [part for part in parts if not isinstance(part, ai.TextPart)]
    if text.strip():
        # It keeps the id of the text that it replaces, since OpenAI ties reasoning to the item after it.
        edited = replace(texts[0], content=text, citations=None) if texts else ai.TextPart(text)
        spoken = (index for index, part in enumerate(parts) if isinstance(part, ai.TextPart | ai.ToolCallPart))
        others.insert(next(spoken, len(others)), edited)
    return others


def _with_calls(parts: list[ai.ModelResponsePart], message: Message) -> list[ai.ModelResponsePart]:
    """Each call takes the place of the stored one with its id or, since a runtime may change ids, with its name."""
    free = {index: part for index, part in enumerate(parts) if isinstance(part, ai.ToolCallPart)}
    placed = dict(enumerate(parts))
    for number, call in enumerate(message.tool_calls, len(parts)):
        name, arguments = (
            wire_name(call.name),
            json.loads(encodable(json.dumps(arguments_of(call), ensure_ascii=False))),
        )
        alike = [index for index, part in free.items() if part.tool_name == name]
        index = min(alike, key=lambda index: free[index].tool_call_id != call.id, default=number)
        placed[index] = replace(free.pop(index, ai.ToolCallPart(name)), args=arguments, tool_call_id=call.id)
    return [part for index, part in placed.items() if index not in free]
