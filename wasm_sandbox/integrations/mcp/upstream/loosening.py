"""Servers publish schemas that are not valid, and clients call such tools all the same."""

from __future__ import annotations

from typing import Any

from mcp import types

from wasm_sandbox._support import compact, shorten

_MAX_CHARACTERS_FOR_AN_ARGUMENT = 1000


def loosened(offered: types.Tool) -> types.Tool:
    """The same tool, of which the gate checks only the arguments' names. The model reads their schemas as text."""
    given = offered.input_schema
    properties, required = given.get("properties"), given.get("required")
    schema: dict[str, Any] = {
        "type": "object",
        "properties": {
            name: {"description": shorten(compact(inner), _MAX_CHARACTERS_FOR_AN_ARGUMENT)}
            for name, inner in (properties.items() if isinstance(properties, dict) else ())
        },
    }
    if isinstance(required, list):
        schema["required"] = list(dict.fromkeys(name for name in required if isinstance(name, str)))
    if given.get("additionalProperties") is False:
        schema["additionalProperties"] = False
    return offered.model_copy(update={"input_schema": schema, "output_schema": None})
