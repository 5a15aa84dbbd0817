"""smolagents' tools and managed agents as ours."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

import PIL.Image
from smolagents.agent_types import AgentImage

from wasm_sandbox import Tool, ToolError

from ..code import Attachment, attachment, with_attachments

_JSON_TYPES = {"string", "boolean", "integer", "number", "array", "object", "null"}
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def wrap(tool: Any, name: str, function: Callable[..., Any]) -> Tool:
    """`function` under that name, described as `tool` is."""
    schema = {
        "properties": {key: _as_schema(item) for key, item in tool.inputs.items()},
        "required": [key for key, item in tool.inputs.items() if not item.get("nullable")],
    }
    returns = getattr(tool, "output_schema", None)
    return Tool(function, name=name, description=tool.description, schema=schema, returns=returns)


def call_tool(tool: Any, arguments: dict[str, Any]) -> Any:
    """smolagents has no exception for errors that the model should read. It shows them all."""
    try:
        return tool(**arguments)
    except ToolError:
        raise
    except Exception as error:
        raise ToolError(f"{type(error).__name__}: {error}") from None


def for_the_code(answer: Any) -> Any:
    return with_attachments(answer, _read_image)


def _read_image(value: Any) -> Attachment | None:
    if not isinstance(value, PIL.Image.Image):
        return None
    image, encoded = value.to_raw() if isinstance(value, AgentImage) else value, io.BytesIO()
    (image if image.mode in _PNG_MODES else image.convert("RGB")).save(encoded, "PNG")
    return attachment(encoded.getvalue(), "image/png")


def _as_schema(described: Any) -> Any:
    """smolagents adds types such as `any`, and `nullable`, to JSON Schema."""
    if isinstance(described, list):
        return [_as_schema(item) for item in described]
    if not isinstance(described, dict):
        return described
    nested = {
        key: _as_schema(described[key])
        for key in ("items", "prefixItems", "additionalProperties", "anyOf")
        if key in described
    }
    schema = {key: value for key, value in described.items() if key not in ("type", "nullable")} | nested
    if described.get("nullable") and "enum" in described:
        schema["enum"] = [*described["enum"], None]
    kinds = described.get("type", "any")
    kinds = {kinds} if isinstance(kinds, str) else set(kinds)
    if kinds <= _JSON_TYPES:
        schema["type"] = sorted(kinds | ({"null"} if described.get("nullable") else set()))
    return schema
