"""What an adapter keeps beside a conversation, out of its code's reach. A store may hold it, so it has a version."""

from __future__ import annotations

import hashlib
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from wasm_sandbox import LoadError, Session
from wasm_sandbox._support import Conversation, as_bytes

from .call import Files

NoteType = TypeVar("NoteType", bound="_Note")


class _Note(BaseModel):
    version: Literal[1] = 1


class Pause(_Note):
    """Ties a paused run to the framework's call that started it."""

    call: str
    reply: str | None
    language: str
    pending: list[str]
    earlier_pauses: int
    report: dict[str, Any]
    memo: dict[str, Any] = {}


class Given(_Note):
    """The hash of what the application last gave under each name."""

    digests: dict[str, str]


def read_note(conversation: Conversation, name: str, kind: type[NoteType]) -> NoteType | None:
    try:
        return None if (saved := conversation.note(name)) is None else kind.model_validate_json(saved)
    except ValidationError:
        raise LoadError("A note on the conversation is damaged, or is from a later release") from None


def write_note(conversation: Conversation, name: str, note: _Note) -> None:
    conversation.set_note(name, note.model_dump_json().encode())


def give_files(
    conversation: Conversation, language: str, session: Session, files: Files, *, is_new: bool
) -> dict[str, bytes]:
    """Writes those that are new or have changed, and returns them. So what the code did to the others lasts."""
    note = None if is_new else read_note(conversation, f"given-{language}", Given)
    known = note.digests if note else {}
    contents = {name: as_bytes(f"files[{name!r}]", content) for name, content in files.items()}
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    changed = {name: content for name, content in contents.items() if known.get(name) != digests[name]}
    for name, content in changed.items():
        session.files.write(name, content)
    # Also where nothing has changed, or a store would let the note expire before the session.
    write_note(conversation, f"given-{language}", Given(digests=known | digests))
    return changed
