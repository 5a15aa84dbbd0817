"""`BinaryContent` in a tool's answer, and in its declared type, as the attachment that the code gets."""

from __future__ import annotations

import base64
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_ai.messages import BinaryContent

from ..code import ATTACHMENT_SCHEMA, Attachment, attachment, found_in, with_attachments


def read_binary(value: Any) -> Any:
    """Also a model or a dataclass that holds a file, which becomes the dict that it would cross as."""
    if isinstance(value, BinaryContent):
        return attachment(value.data, value.media_type, value.identifier)
    if not _holds_file(value):
        return None
    if isinstance(value, BaseModel):
        return with_attachments(value.model_dump(mode="json", by_alias=True), _read_dumped)
    return with_attachments(_fields_of(value), read_binary)


def with_attachment_types(schema: Any) -> Any:
    """A stub, and the type check that reads it, must give the keys that the code will find."""
    if isinstance(schema, list):
        return [with_attachment_types(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    match schema.get("properties"):
        case {"kind": {"const": "binary"}, "data": _, "media_type": _, "vendor_metadata": _}:
            return {"title": schema.get("title", "File"), **ATTACHMENT_SCHEMA}
    return {key: with_attachment_types(item) for key, item in schema.items()}


def _fields_of(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseModel):
        return dict(value)
    is_record = is_dataclass(value) and not isinstance(value, type)
    return {field.name: getattr(value, field.name) for field in fields(value)} if is_record else {}


def _holds_file(record: Any) -> bool:
    if not (own := _fields_of(record)):
        return False
    seen, waiting = {id(record)}, [own]
    while waiting:
        for item in found_in(waiting.pop(), _as_record):
            if isinstance(item, BinaryContent):
                return True
            if id(item) not in seen:
                seen.add(id(item))
                waiting.append(_fields_of(item))
    return False


def _as_record(value: Any) -> Any:
    return value if isinstance(value, BaseModel) or is_dataclass(value) else None


def _read_dumped(value: Any) -> Attachment | None:
    match value:
        case {"kind": "binary", "data": str(data), "media_type": str(media_type), "vendor_metadata": _}:
            return attachment(base64.urlsafe_b64decode(data), media_type, value.get("identifier"))
    return None
