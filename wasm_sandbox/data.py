"""Reads the JSON that a guest sends."""

from __future__ import annotations

import json
from typing import Any

from pydantic_core import from_json


def parse(data: bytes) -> Any:
    """Raises ValueError for nesting past 200, huge integers, lone surrogates and NaN. The last duplicate key wins."""
    return from_json(data, allow_inf_nan=False, cache_strings="keys")


def as_text(value: Any) -> str | None:
    """Raises ValueError for a number, such as 1e999, that was parsed as infinity."""
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False, allow_nan=False)
