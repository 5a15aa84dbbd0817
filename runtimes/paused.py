"""A paused run of an agent, as bytes. docs/formats.md describes them."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import Any, Literal

from wasm_sandbox import LoadError, ToolCall, ToolRecord
from wasm_sandbox._support import from_stored, seal, to_stored, unseal

from .messages import Message, ModelToolCall, TokenUsage

MAGIC, FORMAT = b"WSBXAGNT", 1


@dataclass(kw_only=True)
class Waiting:
    """The step that is half done, because some of its calls wait for approval."""

    calls: list[ModelToolCall]
    pending: list[ToolCall]
    # For native calls, by the model's id: the outputs so far, and the id of the pending call that each other became.
    outputs: dict[str, tuple[str, bool]] = field(default_factory=dict)
    held: dict[str, str] = field(default_factory=dict)
    # For code: what it has printed, and its first place among the records.
    stdout: str = ""
    first_record: int = 0


@dataclass(kw_only=True)
class SessionMark:
    """Says that the code waits in a session that outlasts the run, and where that is."""

    # The conversation's, in a store or in memory, or the one that the agent was given. Only "memory" comes with a copy.
    place: Literal["store", "memory", "executor"]
    language: str
    # How many of the user's messages the conversation had. More mean that a later turn has begun.
    questions: int = 0


@dataclass(kw_only=True)
class SavedRun:
    """The header of the saved data. The names of its fields, and of the two classes above, are part of the format."""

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
    # The toolbox's position.
    gate: tuple[str, int]
    waiting: Waiting
    # The names of the attachments that follow: files that were given, files that were made, and sessions.
    attached: list[tuple[str, str]]
    primed: list[str]
    # Whether the inputs and the calls' arguments are stored with tags, for the values that JSON lacks.
    has_tags: bool = False
    # The names of the files that the code removed.
    removed: list[str] = field(default_factory=list)
    session: SessionMark | None = None


@dataclass(frozen=True)
class Resumption:
    """A paused run that was read back, with what the caller decided."""

    saved: SavedRun
    attachments: dict[str, dict[str, bytes]]
    # By the pending call's id: True, False, or the reason for a refusal.
    decisions: dict[str, bool | str]
    trusted: bool


def encode(saved: SavedRun, attachments: list[bytes], key: bytes | str | None) -> bytes:
    tagged = _converted(saved, to_stored, has_tags=True)
    header = json.dumps([asdict(tagged), list(map(len, attachments))]).encode()
    return seal(MAGIC, FORMAT, [header, b"".join(attachments)], key)


def decode(state: bytes, key: bytes | str | None) -> tuple[SavedRun, dict[str, dict[str, bytes]]]:
    parts = unseal(state, MAGIC, FORMAT, key, "paused agent run")
    attachments: dict[str, dict[str, bytes]] = {"given": {}, "made": {}, "session": {}}
    try:
        header, rest = parts
        saved, sizes = _adapter().validate_python(json.loads(bytes(header)))
        for (kind, name), size in zip(saved.attached, sizes, strict=True):
            if not 0 <= size <= len(rest) or name in attachments[kind]:
                raise ValueError
            attachments[kind][name], rest = bytes(rest[:size]), rest[size:]
        if rest:
            raise ValueError
        _check(saved)
        if saved.has_tags:
            saved = _converted(saved, from_stored, has_tags=False)
    except (ValueError, LookupError, RecursionError):
        raise LoadError("The paused agent run is damaged") from None
    return saved, attachments


def same_calls(first: Sequence[ToolCall], second: Sequence[ToolCall]) -> bool:
    """Compares them in their stored form, since NaN differs from itself."""
    return [_converted_call(call, to_stored) for call in first] == [_converted_call(call, to_stored) for call in second]


def _converted_call(call: ToolCall, convert: Callable[[Any], Any]) -> ToolCall:
    return replace(call, arguments={name: convert(value) for name, value in call.arguments.items()})


def _converted(saved: SavedRun, convert: Callable[[Any], Any], *, has_tags: bool) -> SavedRun:
    """With `convert` applied to each value that need not be JSON: the inputs, and the calls' arguments."""
    inputs = {name: convert(value) for name, value in saved.inputs.items()}
    records = [replace(record, call=_converted_call(record.call, convert)) for record in saved.records]
    waiting = replace(saved.waiting, pending=[_converted_call(call, convert) for call in saved.waiting.pending])
    return replace(saved, inputs=inputs, records=records, waiting=waiting, has_tags=has_tags)


def _check(saved: SavedRun) -> None:
    """Raises ValueError for fields that have the right types, but that no paused run can have."""
    waiting, (run_id, calls_made) = saved.waiting, saved.gate
    numbers = {call.id: int(call.id.rpartition("-")[2]) for call in waiting.pending}
    counts = (saved.step, saved.stored, saved.failures, calls_made, waiting.first_record, *numbers.values())
    if min(counts) < 0 or not waiting.calls:
        raise ValueError
    if saved.session and (not numbers or (saved.conversation is None and saved.session.place != "executor")):
        raise ValueError
    made_by_toolbox = {f"{run_id}-{number}" for number in numbers.values() if 0 < number <= calls_made}
    if not set(waiting.held.values()) <= made_by_toolbox & numbers.keys():
        raise ValueError


@cache
def _adapter() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(tuple[SavedRun, list[int]])
