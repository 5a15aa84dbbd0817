"""A paused run of an agent, as bytes. docs/formats.md describes them."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import Any

from python_wasm.runner.values import EXACT
from python_wasm.runner.values.decode import revive
from python_wasm.runner.values.encode import to_data
from wasm_sandbox import LoadError, ToolCall, ToolRecord
from wasm_sandbox._util import envelope
from wasm_sandbox.tools.approval import Decided

from .messages import Message, ModelToolCall, TokenUsage

MAGIC, FORMAT = b"WSBXAGNT", 1


@dataclass(kw_only=True)
class Waiting:
    """The step that is half done."""

    calls: list[ModelToolCall]
    pending: list[ToolCall]
    # For native calls, by the model's id: the outputs so far, and the id of the pending call that each other became.
    outputs: dict[str, tuple[str, bool]] = field(default_factory=dict)
    held: dict[str, str] = field(default_factory=dict)
    # For code: what it has printed, and its first place among the records.
    stdout: str = ""
    first_record: int = 0


@dataclass(kw_only=True)
class SavedRun:
    runtime: str
    input: str
    user: str | None
    conversation: str | None
    tool_names: list[str] | None
    inputs: dict[str, Any]
    step: int
    usage: TokenUsage
    messages: list[Message]
    stored: int
    records: list[ToolRecord]
    last_output: str
    failures: int
    gate: tuple[str, int]
    waiting: Waiting
    # The names of the attachments that follow: files that were given, files that were made, and sessions.
    attached: list[tuple[str, str]]
    primed: list[str]
    # Whether the inputs and the calls' arguments are stored with tags, for the values that JSON lacks.
    has_tags: bool = False


@dataclass(frozen=True)
class Resumption:
    saved: SavedRun
    attachments: dict[str, dict[str, bytes]]
    decided: dict[str, Decided]
    trusted: bool


def encode(saved: SavedRun, attachments: list[bytes], key: bytes | str | None) -> bytes:
    tagged = _converted(saved, lambda values: to_data(values, EXACT, lenient=True), has_tags=True)
    header = json.dumps([asdict(tagged), list(map(len, attachments))]).encode()
    return envelope.seal(MAGIC, FORMAT, [header, b"".join(attachments)], key)


def decode(state: bytes, key: bytes | str | None) -> tuple[SavedRun, dict[str, dict[str, bytes]]]:
    parts = envelope.unseal(state, MAGIC, FORMAT, key, "paused agent run")
    attachments: dict[str, dict[str, bytes]] = {"given": {}, "made": {}, "session": {}}
    try:
        header, rest = parts
        saved, sizes = _adapter().validate_python(json.loads(bytes(header)))
        for (kind, name), size in zip(saved.attached, sizes, strict=True):
            attachments[kind][name], rest = bytes(rest[:size]), rest[size:]
        _check(saved)
        if saved.has_tags:
            saved = _converted(saved, lambda values: revive(values, EXACT), has_tags=False)
    except (ValueError, LookupError, RecursionError):
        raise LoadError("The paused agent run is damaged") from None
    return saved, attachments


def _converted(saved: SavedRun, convert: Callable[[Any], Any], *, has_tags: bool) -> SavedRun:
    def values(named: dict[str, Any]) -> dict[str, Any]:
        return {name: convert(value) for name, value in named.items()}

    def call(old: ToolCall) -> ToolCall:
        return replace(old, arguments=values(old.arguments))

    records = [replace(record, call=call(record.call)) for record in saved.records]
    waiting = replace(saved.waiting, pending=list(map(call, saved.waiting.pending)))
    return replace(saved, inputs=values(saved.inputs), records=records, waiting=waiting, has_tags=has_tags)


def _check(saved: SavedRun) -> None:
    waiting = saved.waiting
    numbers = {call.id: int(call.id.rpartition("-")[2]) for call in waiting.pending}
    counts = (saved.step, saved.stored, saved.failures, saved.gate[1], waiting.first_record, *numbers.values())
    if min(counts) < 0 or not waiting.calls or not set(waiting.held.values()) <= numbers.keys():
        raise ValueError


@cache
def _adapter() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(tuple[SavedRun, list[int]])
