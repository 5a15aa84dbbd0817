"""Reads a reply in Anthropic's Messages format, whole or streamed."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ..messages import AgentPrompt, ModelResponse, ModelToolCall, TokenUsage
from .stop_reasons import finish_reason
from .wire import given, token_count, with_real_names

# The key in `provider_data` for a reply's blocks, in their order. A call's block only marks its place.
CONTENT = "anthropic_content"
THINKING_TYPES = ("thinking", "redacted_thinking")
_DELTA_FIELDS = {
    "text_delta": "text",
    "input_json_delta": "partial_json",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
}
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class AnthropicReply:
    def __init__(self, prompt: AgentPrompt, on_delta: Callable[[str], object]) -> None:
        self._prompt = prompt
        self._on_delta = on_delta
        self._blocks: list[dict[str, Any]] = []
        # For each index in a stream's events, the place of the block that began last under it.
        self._places: dict[object, int] = {}
        self._pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
        self._usage: dict[str, Any] = {}
        self._stop_reason: str | None = None
        self._has_ended = False

    @property
    def thought_and_ran_out(self) -> bool:
        thought = any(block["type"] in THINKING_TYPES for block in self._blocks)
        return self._stop_reason == "max_tokens" and (thought or not self._blocks)

    def add_whole(self, body: Any) -> None:
        self._blocks = list(body["content"])
        # A server that leaves the field out never gives reasons, and its body came whole. A null means unfinished.
        self._usage, self._stop_reason = body.get("usage") or {}, body.get("stop_reason", "end_turn")
        self._has_ended = True
        self._say(self.response().text)

    def add_event(self, event: Any) -> None:
        match event.get("type"):
            case "message_start":
                self._usage = event["message"].get("usage") or {}
            case "content_block_start":
                self._start_block(event["index"], event["content_block"])
            case "content_block_delta" if name := _DELTA_FIELDS.get(event["delta"]["type"]):
                self._add_piece(self._places[event["index"]], name, event["delta"][name])
            case "content_block_delta" if event["delta"]["type"] == "citations_delta":
                block = self._blocks[self._places[event["index"]]]
                block["citations"] = block.get("citations") or []
                block["citations"].append(event["delta"]["citation"])
            case "message_delta":
                # These counts are totals so far, not increments.
                self._usage |= given(**event.get("usage") or {})
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
            case "message_stop":
                self._has_ended = True

    def _start_block(self, index: object, block: dict[str, Any]) -> None:
        """An index that comes again begins another block, unless the whole event is a repeat."""
        if index in self._places and self._blocks[self._places[index]] == block:
            return
        self._places[index] = len(self._blocks)
        self._blocks.append(block)
        if block["type"] == "text":
            self._say(block.get("text"))

    def _add_piece(self, place: int, name: str, piece: str) -> None:
        self._pieces[place, name].append(piece)
        if name == "text" and piece:
            if self._blocks[place]["type"] != "text":
                raise ValueError("text was added to a block of another kind")
            self._say(piece)

    def _say(self, text: object) -> None:
        if self._prompt.stream and text and isinstance(text, str):
            self._on_delta(text)

    def response(self) -> ModelResponse:
        read = sum(token_count(self._usage.get(key)) for key in _INPUT_TOKENS)
        usage = TokenUsage(read, token_count(self._usage.get("output_tokens")))
        reason = finish_reason(self._stop_reason if self._has_ended else None, usage)
        blocks = self._blocks
        for (place, name), pieces in self._pieces.items():
            blocks[place][name] = (blocks[place].get(name) or "") + "".join(pieces)
        calls = (_as_call(block) for block in blocks if block["type"] == "tool_use")
        kept = [_to_keep(block) for block in blocks if reason == "stop" or _survives_a_cut(block)]
        is_plain = all(block["type"] in ("text", "tool_use") for block in kept)
        return ModelResponse(
            "".join(block["text"] for block in blocks if block["type"] == "text"),
            tool_calls=with_real_names(calls, self._prompt),
            usage=usage,
            finish_reason=reason,
            provider_data={} if is_plain else {CONTENT: kept},
        )


def _as_call(block: dict[str, Any]) -> ModelToolCall:
    if not isinstance(arguments := block.get("partial_json") or json.dumps(block.get("input") or {}), str):
        raise TypeError("a call's streamed input is not text")
    return ModelToolCall(str(block["name"]), arguments, str(block["id"]))


def _survives_a_cut(block: dict[str, Any]) -> bool:
    """The API refuses thinking that has no signature yet, and a call to a tool of its own that has no result."""
    return block["type"] in ("text", "tool_use", "redacted_thinking") or bool(block.get("signature"))


def _to_keep(block: dict[str, Any]) -> dict[str, Any]:
    if block["type"] == "tool_use":
        return {"type": "tool_use"}
    if not isinstance(block["type"], str):
        raise TypeError("a block has no type")
    kept = given(**block)
    if streamed_input := kept.pop("partial_json", None):  # of a tool that the server runs
        kept["input"] = json.loads(streamed_input)
    return kept
