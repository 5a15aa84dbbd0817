"""Reads the JSON that a guest sends. A parsed value can take 50 times the room of its text, so values are counted."""

from __future__ import annotations

import json
from functools import cache
from typing import Any

from python_wasm.runner.values import EXACT, TAG_IN_JSON, NotData
from python_wasm.runner.values.decode import revive
from python_wasm.runner.values.encode import to_data

from ..limits import Limits

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


@cache
def _pydantic_core() -> Any:
    """It is slow to import, and many runs only print."""
    import pydantic_core

    return pydantic_core


def parse(data: bytes) -> Any:
    """Raises ValueError for nesting past 200, huge integers, lone surrogates and NaN. The last duplicate key wins."""
    return _pydantic_core().from_json(data, allow_inf_nan=False, cache_strings="keys")


def has_tags(data: bytes, keep: int) -> bool:
    return keep != 0 and data.find(TAG_IN_JSON) >= 0


def read(data: bytes, keep: int) -> Any:
    """As `parse`, and builds the values that `keep` allows from their tags."""
    return revive(parse(data), keep) if has_tags(data, keep) else parse(data)


def read_result(data: bytes, keep: int) -> tuple[Any, str | None]:
    """The value, and its text."""
    value = read(data, keep)
    return value, as_text(as_plain(value) if has_tags(data, keep) else value)


def narrowed(value: Any, keep: int) -> Any:
    """The value as it would arrive if only `keep` were kept. Raises NotData."""
    return revive(to_data(value, keep), keep) if keep else to_data(value)


def as_plain(value: Any) -> Any:
    """What `read` gave, as JSON data to show."""
    try:
        return to_data(value)
    except NotData:
        try:
            _encode(value)  # JSON that a guest wrote by itself can be nested more deeply
        except (TypeError, ValueError):
            return to_data(value, lenient=True)
        return value


def as_tagged(value: Any) -> Any:
    """What `read` gave, as JSON data to store."""
    try:
        return to_data(value, EXACT)
    except NotData:
        return as_plain(value)


def as_text(value: Any) -> str | None:
    """Raises ValueError for a number, such as 1e999, that was parsed as infinity."""
    if type(value) is int:
        return str(value)
    return value if value is None or isinstance(value, str) else _encode(value)


def encode(value: Any) -> bytes:
    """For what `parse` gave. Raises ValueError as `as_text` does."""
    encoded = _pydantic_core().to_json(value)
    return _encode(value).encode() if encoded.find(b"Infinity") >= 0 else encoded


def count_values(data: bytes, limit: int) -> int:
    """At least as many as parsing would make, found without making any. Exact enough only up to `limit`."""
    if (rough := _separators(data)) <= min(limit, 1000):
        return rough
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 4 * limit:
        return limit + 1
    return _separators(b"".join(unescaped.split(b'"')[::2]))


def _separators(data: bytes) -> int:
    return data.count(b",") + data.count(b"[") + data.count(b"{")


def max_argument_values(limits: Limits) -> int:
    return max(100_000, limits.payload_bytes // 160)


def max_result_values(limits: Limits) -> int:
    return max(1_000_000, limits.payload_bytes // 16)
