"""Images and files in a tool's answer, in the one shape in which the code gets them from every framework."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable
from typing import Any

from .answer import media_type_of

Attachment = dict[str, Any]
# Gives what the code is to get for one of a framework's objects, or None for any other value.
Reader = Callable[[Any], Any]
ATTACHMENT_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "name": {"type": ["string", "null"]},
        "media_type": {"type": "string"},
        "base64": {"type": "string"},
    },
    "required": ["name", "media_type", "base64"],
}
_DATA_URL = re.compile(r"data:([^;,]*)[^,]*;base64,")
_MAX_DEPTH = 20


def attachment(data: bytes, media_type: str | None = None, name: str | None = None) -> Attachment:
    """In base64, since the answer of a tool that has a JSON Schema is JSON."""
    media_type = media_type or media_type_of(name or "", data)
    return {"name": name, "media_type": media_type, "base64": base64.b64encode(data).decode()}


def from_base64(text: object, media_type: str | None = None, name: str | None = None) -> Attachment | None:
    """Also from a data URL. None for anything else, such as a link, which is never fetched."""
    if not isinstance(text, str):
        return None
    if start := _DATA_URL.match(text):
        text, media_type = text[start.end() :], start[1] or media_type
    try:
        return attachment(base64.b64decode("".join(text.split()), validate=True), media_type, name)
    except ValueError:
        return None


def from_data_url(url: object) -> Attachment | None:
    return from_base64(url) if isinstance(url, str) and _DATA_URL.match(url) else None


def with_attachments(value: Any, read: Reader, depth: int = 0) -> Any:
    """The value, with each file in it replaced where it stands."""
    if (found := read(value)) is not None:
        return found
    if depth < _MAX_DEPTH and type(value) in (list, tuple):
        return type(value)(with_attachments(item, read, depth + 1) for item in value)
    if depth < _MAX_DEPTH and type(value) is dict:
        return {key: with_attachments(item, read, depth + 1) for key, item in value.items()}
    return value


def found_in(value: Any, read: Reader) -> list[Any]:
    """What `with_attachments` would put into the value."""
    found = []

    def collect(item: Any) -> Any:
        if (one := read(item)) is not None:
            found.append(one)
        return one

    with_attachments(value, collect)
    return found


def beside(value: Any, extra: Any, read: Reader) -> Any:
    """For a framework that sends files next to an answer. Without any, the answer stays as it is."""
    files = found_in(extra, lambda item: attachment(item) if isinstance(item, bytes) else read(item))
    value = with_attachments(value, read)
    return {"value": value, "files": files} if files else value
