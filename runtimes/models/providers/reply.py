"""Reads pydantic-ai's reply, and decides whether it is whole."""

from __future__ import annotations

import json

from pydantic_ai import messages as ai
from pydantic_ai.models import Model

from ...messages import AgentPrompt, FinishReason, ModelResponse, ModelToolCall, TokenUsage
from ..wire import with_real_names
from .stored import to_provider_data

# pydantic-ai's test doubles give no reason.
_DOUBLES = ("test", "function")


class UnfinishedReply(Exception):
    pass


def read_reply(reply: ai.ModelResponse, prompt: AgentPrompt, model: Model) -> ModelResponse:
    # pydantic-ai's totals include cached and reasoning tokens.
    usage = TokenUsage(reply.usage.input_tokens, reply.usage.output_tokens)
    text = "".join(part.content for part in reply.parts if isinstance(part, ai.TextPart))
    reason = _finish_reason(reply, model)
    if reason == "refused":
        return ModelResponse(
            str((reply.provider_details or {}).get("refusal") or text), usage=usage, finish_reason=reason
        )
    if reason == "length":
        # Its calls and its signatures may be incomplete.
        return ModelResponse(text, usage=usage, finish_reason=reason)
    calls = with_real_names(map(_call, reply.tool_calls), prompt)
    return ModelResponse(text, tool_calls=calls, usage=usage, provider_data=to_provider_data(reply, model))


def _call(part: ai.ToolCallPart) -> ModelToolCall:
    """Arguments that came as text stay as they came, so that the gate sees broken ones."""
    arguments = part.args if isinstance(part.args, str) else json.dumps(part.args or {}, ensure_ascii=False)
    return ModelToolCall(part.tool_name, arguments, part.tool_call_id)


def _finish_reason(reply: ai.ModelResponse, model: Model) -> FinishReason:
    given = (reply.provider_details or {}).get("finish_reason")
    match reply.finish_reason:
        case "content_filter":
            return "refused"
        case "length":
            return "length"
        # pydantic-ai also says "stop" when Anthropic only paused, to summarise the conversation.
        case "stop" | "tool_call" if reply.state == "complete" and given != "compaction":
            return "stop"
        case None if model.system in _DOUBLES:
            return "stop"
    if reason := given or reply.finish_reason:
        raise UnfinishedReply(f"the model did not finish its reply (its stop reason is {reason})")
    raise UnfinishedReply("the reply was cut short (it has no stop reason)")
