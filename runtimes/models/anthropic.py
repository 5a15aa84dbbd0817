"""Anthropic's Messages format."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from wasm_sandbox import UsageError

from ..messages import TOOL_ERROR_PREFIX, AgentPrompt, Message, ModelError, ModelResponse, ModelSettings
from .anthropic_limit import KnownLimits, OutputLimit, TextOnce
from .anthropic_reply import CONTENT, THINKING_TYPES, AnthropicReply
from .client import Endpoint, HTTPModelClient
from .wire import arguments_of, given, object_schema, wire_name

_OFFICIAL = "https://api.anthropic.com"
_VERSION = "2023-06-01"
# A longer reply may take over ten minutes, and networks drop a connection that is silent for so long.
_MOST_TOKENS_UNSTREAMED = 21_333
# Keys in `provider_data`. Stored conversations may have the first, which holds thinking blocks without their places.
_THINKING, _DROPS_STALE = "anthropic_thinking", "anthropic_drop_block"
_STALE = "bound to a different conversation"
_BINDING_BETA = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
_BINDING_REFUSED = re.compile("block_binding|anthropic-beta|adaptive")


class AnthropicMessages(HTTPModelClient):
    """Anthropic's Messages API. It reads ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN and ANTHROPIC_BASE_URL."""

    provider = "anthropic"

    def _find_endpoint(self, base_url: str | None, api_key: str | None) -> Endpoint:
        base_url = base_url or os.environ.get("ANTHROPIC_BASE_URL") or _OFFICIAL
        key = (os.environ.get("ANTHROPIC_API_KEY", "") if api_key is None else api_key).strip()
        token = "" if key or api_key is not None else os.environ.get("ANTHROPIC_AUTH_TOKEN", "").strip()
        if base_url.startswith(_OFFICIAL) and not (key or token):
            raise UsageError("Set ANTHROPIC_API_KEY, or pass api_key")
        headers = {
            "anthropic-version": _VERSION,
            "x-api-key": key or None,
            "authorization": f"Bearer {token}" if token else None,
        }
        return Endpoint(base_url.strip().rstrip("/").removesuffix("/v1"), "/v1/messages", given(**headers))

    def _prepare(self) -> None:
        self._known_limits = KnownLimits()

    def _may_drop_reasoning(self, prompt: AgentPrompt, error: ModelError) -> bool:
        if _STALE in str(error) and "block_binding" in _thinking(prompt):
            return False  # the user asked for this error
        return super()._may_drop_reasoning(prompt, error)

    async def _ask(self, prompt: AgentPrompt, on_delta: Callable[[str], object]) -> ModelResponse:
        """Once a thinking block no longer fits, this and each later request asks the API to drop such blocks."""
        thinking = _thinking(prompt)
        # The API has that option only for adaptive thinking, which is the default of the models that check.
        if thinking.get("type", "adaptive") != "adaptive" or "block_binding" in thinking:
            return await self._ask_with_room(prompt, on_delta)
        last_reply = next((message for message in reversed(prompt.messages) if message.role == "assistant"), None)
        if last_reply is None or not last_reply.provider_data.get(_DROPS_STALE):
            try:
                return await self._ask_with_room(prompt, on_delta)
            except ModelError as error:
                if error.status_code != 400 or _STALE not in str(error):
                    raise
        try:
            response = await self._ask_with_room(prompt, on_delta, drop_stale=True)
        except ModelError as error:
            if error.status_code != 400 or not _BINDING_REFUSED.search(str(error)):
                raise
            # A gateway, or another model, lacks the option. If this fails too, `complete` removes the blocks itself.
            return await self._ask_with_room(prompt, on_delta)
        return replace(response, provider_data={**response.provider_data, _DROPS_STALE: True})

    async def _ask_with_room(
        self, prompt: AgentPrompt, on_delta: Callable[[str], object], *, drop_stale: bool = False
    ) -> ModelResponse:
        """Asks again with a higher limit, if one that the user did not choose cut off a model that thought."""
        body, say = self._body(prompt), TextOnce(on_delta)
        if drop_stale:
            binding = {"prefix_mismatch_behavior": "drop_block"}
            body["thinking"] = {"type": "adaptive", **_thinking(prompt), "block_binding": binding}
        replies: list[AnthropicReply] = []

        def new_reply(emit: Callable[[str], object]) -> AnthropicReply:
            replies.append(AnthropicReply(prompt, emit))
            return replies[-1]

        headers = _BINDING_BETA if drop_stale else None
        if prompt.settings.max_tokens or "max_tokens" in prompt.settings.extra:
            return await self._transport.post(body, new_reply, say, headers)
        limit = OutputLimit(self._known_limits, _thinking(prompt))
        best, too_few = ModelResponse(), 0
        while (tokens := limit.tokens) > too_few:
            added = given(max_tokens=tokens, stream=tokens > _MOST_TOKENS_UNSTREAMED or None)
            say.start_again()
            try:
                response = await self._transport.post(added | body, new_reply, say, headers)
            except ModelError as error:
                if not limit.shrink_for(error):
                    raise
                continue
            best, too_few = replace(response, usage=best.usage + response.usage), tokens
            if not replies[-1].thought_and_ran_out:
                break
            limit.grow()
        return best

    def _body(self, prompt: AgentPrompt) -> dict[str, Any]:
        settings = prompt.settings
        tools = [
            {
                "name": wire_name(spec.name),
                "description": spec.description,
                "input_schema": object_schema(spec.parameters),
            }
            for spec in prompt.tools
        ]
        body = {
            "model": self.model,
            "max_tokens": settings.max_tokens or None,
            "system": prompt.system or None,
            "messages": _messages(prompt),
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "tools": tools or None,
            "tool_choice": _tool_choice(settings) if tools else None,
            "stream": prompt.stream or None,
        }
        return given(**body | dict(settings.extra))


def _thinking(prompt: AgentPrompt) -> Mapping[str, Any]:
    thinking = prompt.settings.extra.get("thinking")
    return thinking if isinstance(thinking, Mapping) else {}


def _tool_choice(settings: ModelSettings) -> dict[str, Any] | None:
    choice, serial = settings.tool_choice, settings.parallel_tool_calls is False
    if choice == "none" or (choice is None and not serial):
        return {"type": "none"} if choice else None
    kind = {None: "auto", "auto": "auto", "required": "any"}.get(choice, "tool")
    return given(
        type=kind,
        name=wire_name(choice) if choice and kind == "tool" else None,
        disable_parallel_tool_use=serial or None,
    )


def _messages(prompt: AgentPrompt) -> list[dict[str, Any]]:
    sent: list[dict[str, Any]] = []
    for message in prompt.messages:
        role, blocks = "assistant" if message.role == "assistant" else "user", _blocks(message)
        if sent and sent[-1]["role"] == role:
            sent[-1]["content"] += blocks
        elif blocks:
            sent.append({"role": role, "content": blocks})
    return sent


def _blocks(message: Message) -> list[Any]:
    if message.role == "tool":
        failed = message.content.startswith(TOOL_ERROR_PREFIX) or None
        return [
            given(
                type="tool_result",
                tool_use_id=wire_name(message.tool_call_id or ""),
                content=message.content or None,
                is_error=failed,
            )
        ]
    # The API refuses a text block that is blank.
    text = [{"type": "text", "text": message.content}] if message.content.strip() else []
    calls = [
        {"type": "tool_use", "id": wire_name(call.id), "name": wire_name(call.name), "input": arguments_of(call)}
        for call in message.tool_calls
    ]
    if not text and not calls:
        return []  # it also refuses a message that is only thinking
    if (blocks := message.provider_data.get(CONTENT)) is None:
        return [*(message.provider_data.get(_THINKING, ()) if calls else ()), *text, *calls]
    said = "".join(block["text"] for block in blocks if block["type"] == "text")
    if said != message.content or sum(block["type"] == "tool_use" for block in blocks) != len(calls):
        # A runtime or a memory has changed the message, and that is what counts.
        return [*(block for block in blocks if block["type"] in THINKING_TYPES), *text, *calls]
    next_call = iter(calls)
    ordered = [
        next(next_call) if block["type"] == "tool_use" else block
        for block in blocks
        if block["type"] != "text" or block["text"].strip()
    ]
    while ordered[-1]["type"] in THINKING_TYPES:  # or one that ends in thinking
        ordered.pop()
    return ordered
