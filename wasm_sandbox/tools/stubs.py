"""Tools as Python declarations: typed stubs for a prompt, and the description from which the guest makes a helper."""

from __future__ import annotations

import builtins
import json
from collections.abc import Iterable
from typing import Any

from .call import ToolSpec
from .names import identifier, unused
from .validation import shapes
from .validation.arguments import PYTHON_TYPE, Schema

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_HINTS = ("format", "pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_LENGTH_HINTS = ("minLength", "maxLength", "minItems", "maxItems")


class _Types:
    """Names the types in schemas, and collects a TypedDict for each object that has properties."""

    def __init__(self, values: str) -> None:
        self._values = values
        self.declarations: list[str] = []
        self._taken = {"Any", "Literal", "NamedTuple", "NotRequired", "TypedDict"}
        self._classes: dict[str, str] = {}
        self._entered: set[int] = set()

    def name(self, root: Schema, schema: Any, label: str) -> str:
        if not isinstance(schema, dict):
            return "Any"
        if (note := schema.get(PYTHON_TYPE)) and (name := self._python_type(root, schema, label, *note)):
            return name
        if schema.get("properties"):
            return self._class(root, schema, label)
        if id(schema) in self._entered:
            return "Any"
        self._entered.add(id(schema))
        names = list(dict.fromkeys(self._alternatives(root, schema, label)))
        self._entered.remove(id(schema))
        return "Any" if not names or "Any" in names else " | ".join(names)

    def _python_type(self, root: Schema, schema: Schema, label: str, kind: str, *details: str) -> str | None:
        """None where the value crosses as JSON."""
        if self._values == "plain" or (self._values == "json" and kind not in ("bytes", "NamedTuple")):
            return None
        if kind == "NamedTuple":
            return self._named_tuple(root, schema, *details)
        if id(schema) in self._entered:
            return "Any"
        self._entered.add(id(schema))
        parts = [self.name(root, item, label) for item in schema.get("prefixItems", ())]
        if kind == "dict":
            parts = [*details, self.name(root, schema.get("additionalProperties"), label)]
        elif schema.get("items"):
            parts += [self.name(root, schema["items"], label), *["..."] * (kind == "tuple")]
        self._entered.remove(id(schema))
        return f"{kind}[{', '.join(parts)}]" if parts else kind

    def _named_tuple(self, root: Schema, schema: Schema, title: str, *fields: str) -> str:
        if (key := json.dumps(schema, sort_keys=True)) not in self._classes:
            name = self._classes[key] = unused(identifier(title), self._taken)
            pairs = zip(fields, schema.get("prefixItems", ()), strict=False)
            lines = [f"    {field}: {self.name(root, inner, field)}" for field, inner in pairs]
            self.declarations.append("\n".join([f"class {name}(NamedTuple):", *(lines or ["    ..."])]))
        return self._classes[key]

    def _alternatives(self, root: Schema, schema: Schema, label: str) -> list[str]:
        if isinstance(reference := schema.get("$ref"), str):
            return [self.name(root, shapes.follow(root, reference), reference.rpartition("/")[2])]
        if values := [schema["const"]] if "const" in schema else schema.get("enum"):
            return [f"Literal[{', '.join(map(repr, values))}]"]
        if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf", [])[:1]:
            return [self.name(root, choice, label) for choice in choices]
        kinds = schema.get("type", [])
        return [self._simple(root, schema, kind, label) for kind in ([kinds] if isinstance(kinds, str) else kinds)]

    def _simple(self, root: Schema, schema: Schema, kind: str, label: str) -> str:
        if kind == "array":
            items = schema.get("prefixItems") or [schema.get("items")]
            inner = " | ".join(dict.fromkeys(self.name(root, item, label) for item in items))
            return "list" if inner == "Any" else f"list[{inner}]"
        if kind == "object":
            inner = self.name(root, schema.get("additionalProperties"), label)
            return "dict" if inner == "Any" else f"dict[str, {inner}]"
        return _SCALARS.get(kind, "Any")

    def _class(self, root: Schema, schema: Schema, label: str) -> str:
        key = json.dumps([schema, root.get("$defs") if '"$ref"' in json.dumps(schema) else None], sort_keys=True)
        if key in self._classes:
            return self._classes[key]
        title = identifier(str(schema.get("title") or label))
        name = self._classes[key] = unused(title[:1].upper() + title[1:], self._taken)
        plain = all(identifier(field) == field for field in schema["properties"])
        lines = [f"class {name}(TypedDict):" if plain else f"{name} = TypedDict({name!r}, {{"]
        for field, inner in schema["properties"].items():
            kind = self.name(root, inner, field)
            kind = kind if field in schema.get("required", ()) else f"NotRequired[{kind}]"
            note = f"  # {text}" if (text := _note(inner)) else ""
            lines.append(f"    {field}: {kind}{note}" if plain else f"    {field!r}: {kind},{note}")
        self.declarations.append("\n".join(lines if plain else [*lines, "})"]))
        return name


def _note(schema: Any) -> str:
    if not isinstance(schema, dict):
        return ""
    parts = [part for part in shapes.parts({}, schema) if part.get(PYTHON_TYPE) != ["bytes"]]
    hints = [f"{key} {part[key]}" for part in parts for key in _HINTS + _LENGTH_HINTS if key in part]
    text = f"{schema.get('description', '')} {'(' + ', '.join(hints) + ')' if hints else ''}"
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


def _describe(spec: ToolSpec, types: _Types) -> dict[str, Any]:
    root, taken = spec.parameters, set[str]()
    required = shapes.required(root)
    ordered = sorted(shapes.properties(root).items(), key=lambda item: item[0] not in required)
    parameters, notes = [], []
    for name, schema in ordered:
        helper = unused(identifier(name), taken)
        item = {"name": name, "helper": helper, "type": types.name(root, schema, name), "required": name in required}
        if name not in required and isinstance(schema, dict) and "default" in schema:
            item["default"] = schema["default"]
        parameters.append(item)
        if note := _note(schema):
            notes.append(f"{helper}: {note}")
    return {
        "name": spec.name,
        "helper": identifier(spec.name),
        "doc": "\n\n".join(filter(None, [spec.description.strip(), "\n".join(notes)])),
        "parameters": parameters,
        "rest": unused("arguments", taken) if shapes.accepts_more(root) else None,
        "returns": types.name(spec.returns or {}, spec.returns, f"{spec.name}_result"),
        "first_takes_dict": shapes.takes_dict(root, ordered[0][1]) if ordered else False,
    }


def hides_builtin(name: str) -> bool:
    return not name.startswith("_") and hasattr(builtins, identifier(name))


def helper_description(spec: ToolSpec, values: str, **changes: str) -> bytes:
    return json.dumps(_describe(spec, _Types(values)) | changes).encode()


def render_stubs(specs: Iterable[ToolSpec], values: str) -> str:
    types = _Types(values)
    functions = [_function(_describe(spec, types)) for spec in specs]
    return "\n\n".join(types.declarations + functions)


def signature(spec: ToolSpec, values: str) -> str:
    return _signature(_describe(spec, _Types(values)))


def _signature(description: dict[str, Any]) -> str:
    parameters = [
        f"{item['helper']}: {item['type']}"
        + ("" if item["required"] else f" = {item['default']!r}" if "default" in item else " = ...")
        for item in description["parameters"]
    ]
    if description["rest"]:
        parameters.append(f"**{description['rest']}")
    return f"{description['helper']}({', '.join(parameters)}) -> {description['returns']}"


def _function(description: dict[str, Any]) -> str:
    head = f"def {_signature(description)}:"
    if hides_builtin(name := description["helper"]):
        head = f"# This tool hides Python's own {name}. For that, import builtins and use builtins.{name}\n{head}"
    import textwrap

    return f"{head}\n{textwrap.indent(_docstring(description['doc']), '    ')}" if description["doc"] else f"{head} ..."


def _docstring(text: str) -> str:
    text = "\n".join(text.splitlines()).replace("\\", "\\\\").replace('"""', '\\"\\"\\"').replace("\0", "\\0")
    return f'"""{text}\n"""' if "\n" in text or text.endswith('"') else f'"""{text}"""'
