"""A tool's result, as the data that the code gets."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from mcp import types
from pydantic import BaseModel

CONTENT_KEY = "_content"


def answer_of(result: types.CallToolResult, linked: Mapping[str, Any]) -> Any:
    """`linked` has the contents of files that the result links to, by address."""
    parts = [_as_data(block, linked) for block in result.content]
    structured = result.structured_content
    if structured is None:
        return parts[0] if len(parts) == 1 else parts or None
    if not isinstance(structured, dict) or not parts:
        return structured
    if not (more := _without_repeats(parts, structured)):
        return structured
    key = CONTENT_KEY
    while key in structured:
        key = f"_{key}"
    return {**structured, key: more}


def error_text(result: types.CallToolResult) -> str:
    text = "\n".join(block.text for block in result.content if isinstance(block, types.TextContent))
    return text or ("" if result.structured_content is None else json.dumps(result.structured_content))


def _as_data(block: types.ContentBlock, linked: Mapping[str, Any]) -> Any:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink) and block.uri in linked:
        return _dump(block) | {"resource": _dump(linked[block.uri])}
    return _dump(block)


def _dump(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def _without_repeats(parts: list[Any], structured: dict[str, Any]) -> list[Any]:
    """Servers repeat the whole as JSON, or one field's value, or each item of a list in a block of its own."""
    more = [part for part in parts if not (isinstance(part, str) and _parsed(part) == structured)]
    if not more:
        return more
    pieces = {_canonical(piece) for piece in _pieces(list(structured.values()))}
    return [part for part in more if _canonical(part) not in pieces and _canonical(_parsed(part)) not in pieces]


def _pieces(values: list[Any]) -> Iterator[Any]:
    for value in values:
        yield value
        if isinstance(value, list):
            yield from _pieces(value)


def _parsed(part: Any) -> Any:
    try:
        return json.loads(part) if isinstance(part, str) else part
    except (ValueError, RecursionError):
        return part


def _canonical(value: Any) -> str:
    """The same for 1 and 1.0, and whatever the order of keys."""
    return json.dumps(json.loads(json.dumps(value), parse_float=_whole_if_possible), sort_keys=True)


def _whole_if_possible(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number
