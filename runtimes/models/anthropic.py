"""Anthropic's Messages format."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from wasm_sandbox import UsageError

from ..messages import (
    TOOL_ERROR_PREFIX,
    AgentPrompt,
    FinishReason,
    Message,
    ModelResponse,
    ModelSettings,
    ModelToolCall,
    TokenUsage,
)
from .client import Endpoint, HTTPModelClient
from .wire import arguments_of, given, object_schema, wire_name, with_real_names

_OFFICIAL = "https://api.anthropic.com"
_VERSION = "2023-06-01"
DEFAULT_MAX_TOKENS = 4096
_THINKING = "anthropic_thinking"
_DELTA_FIELDS = {
    "text_delta": "text",
    "input_json_delta": "partial_json",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
}
_FINISH_REASONS: dict[str, FinishReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "refused",
}
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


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

    def _assembler(self, prompt: AgentPrompt, on_delta: Callable[[str], object]) -> _Assembler:
        return _Assembler(prompt, on_delta)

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
            "max_tokens": settings.max_tokens or DEFAULT_MAX_TOKENS,
            "system": prompt.system or None,
            "messages": _messages(prompt),
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "tools": tools or None,
            "tool_choice": _tool_choice(settings) if tools else None,
            "stream": prompt.stream or None,
        }
        return given(**body | dict(settings.extra))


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
    return [*(message.provider_data.get(_THINKING, ()) if calls else ()), *text, *calls]


class _Assembler:
    def __init__(self, prompt: AgentPrompt, on_delta: Callable[[str], object]) -> None:
        self.is_complete = False
        self._prompt = prompt
        self._on_delta = on_delta
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
        self._usage: dict[str, Any] = {}
        self._stop_reason = None

    def add_whole(self, body: Any) -> None:
        self._blocks = dict(enumerate(body["content"]))
        self._usage, self._stop_reason = body.get("usage") or {}, body.get("stop_reason")
        self.is_complete = True
        if self._prompt.stream and (text := self.response().text):
            self._on_delta(text)

    def add_event(self, event: Any) -> None:
        match event.get("type"):
            case "message_start":
                self._usage = event["message"].get("usage") or {}
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta" if name := _DELTA_FIELDS.get(event["delta"]["type"]):
                self._pieces[event["index"], name].append(piece := event["delta"][name])
                if name == "text" and piece:
                    self._on_delta(piece)
            case "message_delta":
                # These counts are totals so far, not increments.
                self._usage |= given(**event.get("usage") or {})
                self._stop_reason = event["delta"].get("stop_reason")
            case "message_stop":
                self.is_complete = True

    def response(self) -> ModelResponse:
        for (index, name), pieces in self._pieces.items():
            self._blocks[index][name] = self._blocks[index].get(name, "") + "".join(pieces)
        blocks = list(self._blocks.values())
        calls = (
            ModelToolCall(
                str(block["name"]), block.get("partial_json") or json.dumps(block.get("input") or {}), str(block["id"])
            )
            for block in blocks
            if block["type"] == "tool_use"
        )
        thinking = [block for block in blocks if block["type"] in ("thinking", "redacted_thinking")]
        return ModelResponse(
            "".join(block["text"] for block in blocks if block["type"] == "text"),
            tool_calls=with_real_names(calls, self._prompt),
            usage=TokenUsage(
                sum(int(self._usage.get(key) or 0) for key in _INPUT_TOKENS), int(self._usage.get("output_tokens") or 0)
            ),
            finish_reason=_FINISH_REASONS.get(self._stop_reason or "", "stop"),
            provider_data={_THINKING: thinking} if thinking else {},
        )
