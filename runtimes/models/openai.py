"""OpenAI's Chat Completions format, which most other servers speak too."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from wasm_sandbox import UsageError

from ..messages import AgentPrompt, FinishReason, Message, ModelResponse, ModelToolCall, TokenUsage
from .client import Endpoint, HTTPModelClient
from .wire import arguments_of, given, object_schema, wire_name, with_real_names

_OFFICIAL = "https://api.openai.com/v1"
_FINISH_REASONS: dict[str, FinishReason] = {"length": "length", "content_filter": "refused"}
# Some servers want their reasoning, or its signature, back with the calls that it led to.
_REASONING, _EXTRAS = "openai_reasoning_content", "openai_extra_content"


class OpenAIChat(HTTPModelClient):
    """Any server that speaks Chat Completions. It reads OPENAI_API_KEY and OPENAI_BASE_URL."""

    provider = "openai"

    def _find_endpoint(self, base_url: str | None, api_key: str | None) -> Endpoint:
        base_url = base_url or os.environ.get("OPENAI_BASE_URL") or _OFFICIAL
        key = (os.environ.get("OPENAI_API_KEY", "") if api_key is None else api_key).strip()
        if base_url.startswith(_OFFICIAL) and not key:
            raise UsageError("Set OPENAI_API_KEY, or pass api_key, or give the base_url of another server")
        return Endpoint(base_url, "/chat/completions", given(authorization=f"Bearer {key}" if key else None))

    def _assembler(self, prompt: AgentPrompt, on_delta: Callable[[str], object]) -> _Assembler:
        return _Assembler(prompt, on_delta)

    def _body(self, prompt: AgentPrompt) -> dict[str, Any]:
        settings = prompt.settings
        body = given(
            model=self.model, messages=_messages(prompt), temperature=settings.temperature, top_p=settings.top_p
        )
        # OpenAI's newer models refuse the older name, which is the only one that some other servers know.
        limit_name = "max_completion_tokens" if self._endpoint.base_url.startswith(_OFFICIAL) else "max_tokens"
        body |= given(**{limit_name: settings.max_tokens})
        if prompt.tools:
            functions = [
                {
                    "name": wire_name(spec.name),
                    "description": spec.description,
                    "parameters": object_schema(spec.parameters),
                }
                for spec in prompt.tools
            ]
            choice: Any = settings.tool_choice
            if choice not in (None, "auto", "none", "required"):
                choice = {"type": "function", "function": {"name": wire_name(choice)}}
            tools = [{"type": "function", "function": function} for function in functions]
            body |= given(tools=tools, tool_choice=choice, parallel_tool_calls=settings.parallel_tool_calls)
        if prompt.stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return given(**body | dict(settings.extra))


def _messages(prompt: AgentPrompt) -> list[dict[str, Any]]:
    sent: list[dict[str, Any]] = [{"role": "system", "content": prompt.system}] if prompt.system else []
    for message in map(_message, prompt.messages):
        # Many chat templates insist that roles alternate.
        if message["role"] == "user" and sent and sent[-1]["role"] == "user":
            sent[-1]["content"] += "\n\n" + message["content"]
        elif message["role"] != "assistant" or message["content"] or "tool_calls" in message:
            sent.append(message)
    return sent


def _message(message: Message) -> dict[str, Any]:
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.tool_call_id, "content": message.content}
    if message.role != "assistant":
        # A system message in mid-conversation holds program output, which must not carry the system's authority.
        return {"role": "user", "content": message.content}
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": wire_name(call.name), "arguments": json.dumps(arguments_of(call), ensure_ascii=False)},
        }
        for call in message.tool_calls
    ]
    for call, extra in zip(calls, message.provider_data.get(_EXTRAS, ()), strict=False):
        call |= given(extra_content=extra)
    reasoning = message.provider_data.get(_REASONING) if calls else None
    return {"role": "assistant", "content": message.content or None} | given(
        tool_calls=calls or None, reasoning_content=reasoning
    )


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra_content: Any = None


class _Assembler:
    def __init__(self, prompt: AgentPrompt, on_delta: Callable[[str], object]) -> None:
        self.is_complete = False
        self._prompt = prompt
        self._on_delta = on_delta
        self._text: list[str] = []
        self._calls: list[_Call] = []
        self._by_index: dict[object, _Call] = {}
        self._usage = TokenUsage()
        self._finish_reason: FinishReason = "stop"
        self._reasoning: list[str] = []

    def add_whole(self, body: Any) -> None:
        choices = [
            choice | {"delta": choice["message"], "finish_reason": choice.get("finish_reason") or "stop"}
            for choice in body["choices"][:1]
        ]
        for index, call in enumerate(choices[0]["delta"].get("tool_calls") or () if choices else ()):
            call["index"] = index
        self.add_event(body | {"choices": choices})

    def add_event(self, event: Any) -> None:
        if usage := event.get("usage"):
            self._usage = TokenUsage(int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0))
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            delta = choice.get("delta") or {}
            self._reasoning.append(delta.get("reasoning_content") or "")
            self._finish_reason = "refused" if delta.get("refusal") else self._finish_reason
            content = delta.get("content") or delta.get("refusal") or ""
            if text := content if isinstance(content, str) else "".join(part.get("text", "") for part in content):
                self._text.append(text)
                if self._prompt.stream:
                    self._on_delta(text)
            for fragment in delta.get("tool_calls") or ():
                self._add_fragment(fragment)
            if reason := choice.get("finish_reason"):
                self.is_complete = reason not in ("error", "abort")
                self._finish_reason = _FINISH_REASONS.get(reason, self._finish_reason)

    def _add_fragment(self, fragment: Any) -> None:
        index, new_id, function = fragment.get("index"), str(fragment.get("id") or ""), fragment.get("function") or {}
        call = self._by_index.get(index)
        # Some servers give every call the same index, or none.
        if call is None or (new_id and call.id and new_id != call.id and function.get("name")):
            self._calls.append(call := _Call())
            self._by_index[index] = call
        call.id, call.extra_content = call.id or new_id, call.extra_content or fragment.get("extra_content")
        if (name := function.get("name") or "") != call.name:
            call.name += name
        if arguments := function.get("arguments"):
            call.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))

    def response(self) -> ModelResponse:
        calls = (ModelToolCall(call.name, "".join(call.arguments), call.id) for call in self._calls)
        extras = [call.extra_content for call in self._calls]
        return ModelResponse(
            "".join(self._text),
            tool_calls=with_real_names(calls, self._prompt),
            usage=self._usage,
            finish_reason=self._finish_reason,
            provider_data=given(
                **{_REASONING: "".join(self._reasoning) or None, _EXTRAS: extras if any(extras) else None}
            ),
        )
