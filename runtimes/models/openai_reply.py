"""Reads a Chat Completions reply, whole or streamed."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..messages import AgentPrompt, ModelResponse, ModelToolCall, TokenUsage
from .stop_reasons import finish_reason, is_known_failure, is_success
from .wire import given, token_count, with_real_names

# The fields of a message that servers want back, each with its key in `provider_data`.
REASONING_KEYS = {
    "reasoning_content": "openai_reasoning_content",
    "reasoning": "openai_reasoning",
    "reasoning_details": "openai_reasoning_details",
    "extra_content": "openai_message_extra_content",
}
# Each call's `extra_content`, which holds Gemini's thought signature.
CALL_EXTRAS = "openai_extra_content"
# The kinds of reasoning detail that are streamed in pieces, and the field that grows.
_GROWING_FIELDS = {"reasoning.text": "text", "reasoning.summary": "summary"}


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra_content: Any = None


class OpenAIReply:
    def __init__(self, prompt: AgentPrompt, on_delta: Callable[[str], object]) -> None:
        self._prompt = prompt
        self._on_delta = on_delta
        self._text: list[str] = []
        self._calls: list[_Call] = []
        self._by_index: dict[object, _Call] = {}
        self._usage = TokenUsage()
        self._stop_reason: str | None = None
        self._is_refusal = False
        self._reasoning = _Reasoning()

    def add_whole(self, body: Any) -> None:
        # A server that leaves the field out never gives reasons, and its body came whole. A null means unfinished.
        choices = [{"finish_reason": "stop"} | choice | {"delta": choice["message"]} for choice in body["choices"][:1]]
        for index, call in enumerate(choices[0]["delta"].get("tool_calls") or () if choices else ()):
            call["index"] = index
        self._reasoning.is_whole = True
        self.add_event(body | {"choices": choices})

    def add_event(self, event: Any) -> None:
        if usage := event.get("usage"):
            self._usage = _usage(usage)
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                self._add_delta(choice.get("delta") or {})
                self._add_stop_reason(choice)

    def _add_delta(self, delta: Any) -> None:
        self._reasoning.add(delta)
        self._is_refusal = self._is_refusal or bool(delta.get("refusal"))
        content = delta.get("content") or delta.get("refusal") or ""
        if text := content if isinstance(content, str) else "".join(part.get("text", "") for part in content):
            self._text.append(text)
            if self._prompt.stream:
                self._on_delta(text)
        if fragments := delta.get("tool_calls"):
            for fragment in fragments:
                self._add_fragment(fragment)
        elif (function := delta.get("function_call")) and any(function.values()):  # the older form of a call
            self._add_fragment({"function": function})

    def _add_stop_reason(self, choice: Any) -> None:
        reason, native = choice.get("finish_reason"), choice.get("native_finish_reason")
        # A gateway may say "stop" for a failure of the provider's, or add a last event that does.
        if isinstance(native, str) and is_known_failure(native) and is_success(reason or "stop"):
            reason = native
        if reason and is_success(self._stop_reason or "stop"):
            self._stop_reason = reason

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
        reason = finish_reason(self._stop_reason, self._usage)
        calls = (ModelToolCall(call.name, "".join(call.arguments), call.id) for call in self._calls)
        extras = [call.extra_content for call in self._calls]
        return ModelResponse(
            "".join(self._text),
            tool_calls=with_real_names(calls, self._prompt),
            usage=self._usage,
            finish_reason="refused" if self._is_refusal else reason,
            provider_data=self._reasoning.data() | ({CALL_EXTRAS: extras} if any(extras) else {}),
        )


class _Reasoning:
    """Puts streamed reasoning together as a whole reply would have had it. A signature covers the whole text."""

    def __init__(self) -> None:
        self.is_whole = False
        self._texts: dict[str, list[str]] = {}
        # Each detail, with the pieces of its growing field.
        self._details: list[tuple[dict[str, Any], list[str]]] = []
        self._newest: dict[tuple[str, object], tuple[dict[str, Any], list[str]]] = {}
        self._extra_content = None

    def add(self, delta: Any) -> None:
        for name in ("reasoning_content", "reasoning"):
            if isinstance(text := delta.get(name), str):
                self._texts.setdefault(name, []).append(text)
        for fragment in delta.get("reasoning_details") or ():
            self._add_detail(fragment)
        self._extra_content = delta.get("extra_content") or self._extra_content

    def _add_detail(self, fragment: Any) -> None:
        growing = None if self.is_whole else _GROWING_FIELDS.get(fragment.get("type"))
        if growing is None:
            self._details.append((fragment, []))
            # Some servers give each detail the same index, so text after this one is a new detail.
            self._newest = {key: entry for key, entry in self._newest.items() if key[1] != fragment.get("index")}
            return
        key = growing, fragment.get("index")
        if key not in self._newest or _begins_another(self._newest[key][0], fragment, growing):
            self._newest[key] = dict(fragment), []
            self._details.append(self._newest[key])
        detail, pieces = self._newest[key]
        detail |= {name: value for name, value in fragment.items() if value}
        pieces.append(fragment.get(growing) or "")

    def data(self) -> dict[str, Any]:
        details = [
            detail | {_GROWING_FIELDS[detail["type"]]: "".join(pieces)} if any(pieces) else detail
            for detail, pieces in self._details
        ]
        fields: dict[str, Any] = {name: "".join(pieces) for name, pieces in self._texts.items()}
        fields |= given(reasoning_details=details or None, extra_content=self._extra_content)
        return {REASONING_KEYS[name]: value for name, value in fields.items()}


def _begins_another(detail: dict[str, Any], fragment: dict[str, Any], growing: str) -> bool:
    """A signature ends a detail, unless the server repeats it with each piece."""
    if detail.get("signature") and fragment.get(growing) and not fragment.get("signature"):
        return True
    return any(detail.get(name) and fragment.get(name) not in (None, "", detail[name]) for name in ("id", "signature"))


def _usage(usage: Any) -> TokenUsage:
    """OpenAI counts reasoning within the output, and cached tokens within the input. Others count them apart."""

    def count(name: str, within: str | None = None) -> int:
        return token_count(((usage.get(within) or {}) if within else usage).get(name))

    read, written = count("prompt_tokens"), count("completion_tokens")
    thought = count("reasoning_tokens", "completion_tokens_details") or count("reasoning_tokens")
    cached = count("cached_tokens", "prompt_tokens_details") or count("cache_read_input_tokens")
    cached += count("cache_creation_input_tokens")
    # The total tells how many were counted apart. Without one, a part that exceeds its whole cannot be within it.
    apart = max(0, count("total_tokens") - read - written)
    if cached > read or (apart != thought and apart == cached + thought) or (apart == cached != thought):
        read, apart = read + cached, max(0, apart - cached)
    return TokenUsage(read, written + (apart or (thought if thought > written else 0)))
