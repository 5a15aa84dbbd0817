"""The tools' answers, as types for ty. A type says no more than is sure: anything else is Any."""

from __future__ import annotations

from typing import Any

from .values import follow

PREFIX = "_Answer"
_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_OTHER_KEYS = ("additionalProperties", "unevaluatedProperties")
_MAX_DEPTH = 30


class AnswerTypes:
    def __init__(self) -> None:
        self.declarations: list[str] = []
        # For each class, its tool, and its keys if it has no others.
        self.classes: dict[str, tuple[str, list[str] | None]] = {}
        self._names: dict[int, str] = {}

    def name(self, tool: dict[str, Any], schema: Any, depth: int = 0) -> str:
        if not isinstance(schema, dict) or schema.keys() & {"x-python", "allOf", "if"} or depth > _MAX_DEPTH:
            return "Any"
        choices = schema.get("anyOf") or schema.get("oneOf")
        if (choices or "$ref" in schema) and "properties" in schema:
            return "Any"
        if isinstance(reference := schema.get("$ref"), str):
            return self.name(tool, follow(tool["returns"], reference), depth + 1)
        if choices:
            return " | ".join(self.name(tool, choice, depth + 1) for choice in choices)
        kinds = schema.get("type") or "any"
        return " | ".join(
            self._one(tool, schema, kind, depth + 1) for kind in ([kinds] if isinstance(kinds, str) else kinds)
        )

    def _one(self, tool: dict[str, Any], schema: dict[str, Any], kind: str, depth: int) -> str:
        if kind == "array":
            return f"list[{'Any' if 'prefixItems' in schema else self.name(tool, schema.get('items'), depth)}]"
        if kind != "object":
            return "Any" if "format" in schema else _SCALARS.get(kind, "Any")
        if "patternProperties" in schema:
            return "dict[str, Any]"
        if not schema.get("properties"):
            return f"dict[str, {self.name(tool, schema.get('additionalProperties'), depth)}]"
        if id(schema) not in self._names:
            self._declare(tool, schema, depth)
        return self._names[id(schema)]

    def _declare(self, tool: dict[str, Any], schema: dict[str, Any], depth: int) -> None:
        name = self._names[id(schema)] = f"{PREFIX}{len(self._names)}"
        # As in the stub that the model read. Few schemas trouble to say that there are no other keys.
        is_closed = all(schema[key] is False for key in _OTHER_KEYS if key in schema)
        keys = list(dict.fromkeys([*schema["properties"], *schema.get("required", ())]))
        self.classes[name] = tool["helper"], keys if is_closed else None
        fields = {key: self.name(tool, inner, depth) for key, inner in schema["properties"].items()}
        self.declarations.append(f"{name} = TypedDict({name!r}, {fields!a})")
