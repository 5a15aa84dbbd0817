"""Whether an argument surely fails validation, from as much as is known of it."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any, NamedTuple

from .findings import listed, suggestion

UNKNOWN = object()
KINDS = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "NoneType": "null", "None": "null"}
KINDS |= {"list": "array", "tuple": "array", "set": "array", "dict": "object"}
_SHOWN = {kind: name for name, kind in reversed(KINDS.items())} | {"null": "None"}
_NUMBERS = {"integer", "number", "boolean"}
_MAX_DEPTH = 30


class Value(NamedTuple):
    # The JSON types that it may have. Empty if nothing is known.
    kinds: frozenset[str] = frozenset()
    constant: object = UNKNOWN
    items: tuple[Value, ...] = ()
    fields: Mapping[str, Value] = {}
    has_other_fields: bool = True


def value_of(node: ast.expr, inferred: Mapping[ast.AST, frozenset[str]]) -> Value:
    match node:
        case ast.Constant(constant) if kind := KINDS.get(type(constant).__name__):
            return Value(frozenset([kind]), constant)
        case ast.JoinedStr():
            return Value(frozenset(["string"]))
        case ast.List(items) | ast.Tuple(items):
            return Value(frozenset(["array"]), items=tuple(value_of(item, inferred) for item in items))
        case ast.Dict():
            fields, is_whole = written_fields(node)
            known = {key: value_of(item, inferred) for key, item in fields.items()}
            return Value(frozenset(["object"]), fields=known, has_other_fields=not is_whole)
    return Value(inferred.get(node, frozenset()))


def written_fields(node: ast.Dict) -> tuple[dict[str, ast.expr], bool]:
    """The fields that the dict surely has, and whether they are all."""
    fields, is_whole = {}, True
    for key, value in zip(node.keys, node.values, strict=True):
        if isinstance(key, ast.Constant) and isinstance(key.value, str):
            fields[key.value] = value
        else:
            # This may replace any field before it.
            fields, is_whole = dict.fromkeys(fields, ast.Name("_")), False
    return fields, is_whole


def follow(root: Any, reference: str) -> Any:
    target = root if reference.partition("/")[0] == "#" else None
    for step in reference.split("/")[1:]:
        target = target.get(step) if isinstance(target, dict) else None
    return target


class Judge:
    def __init__(self, root: Any, *, is_lax: bool) -> None:
        self._root = root
        self._is_lax = is_lax

    def problem(self, schema: Any, value: Value, path: str, depth: int = 0) -> str | None:
        # A type that JSON lacks, such as a date or a named tuple, is made from values of several kinds.
        if not isinstance(schema, dict) or not value.kinds or "x-python" in schema or depth > _MAX_DEPTH:
            return None
        if isinstance(reference := schema.get("$ref"), str):
            return self.problem(follow(self._root, reference), value, path, depth + 1)
        for choices in filter(None, (schema.get("anyOf"), schema.get("oneOf"))):
            problems = [self.problem(choice, value, path, depth + 1) for choice in choices]
            if all(problems):
                # What is wrong inside a choice of the right kind says the most.
                inside = [problem for problem in problems if problem and not problem.startswith(f"{path} must be ")]
                return inside[0] if inside else self._none_of(choices, problems[0], value, path)
        types = _types(schema)
        if types and not any(
            self._fits(kind, value.constant, wanted, schema) for kind in value.kinds for wanted in types
        ):
            return f"{path} must be {_shown(types)}, not {_shown(value.kinds)}."
        options = [schema["const"]] if "const" in schema else schema.get("enum")
        is_text = isinstance(value.constant, str) and options and all(isinstance(item, str) for item in options)
        if is_text and options and value.constant not in options:
            return f"{path} takes one of {listed(map(repr, options))}, not {value.constant!r:.100}."
        return self._inside(schema, value, path, depth + 1)

    def _none_of(self, choices: list[Any], first: str | None, value: Value, path: str) -> str | None:
        types = [_types(follow(self._root, item["$ref"]) if "$ref" in item else item) for item in choices]
        wanted = [kind for group in types for kind in group]
        return f"{path} must be {_shown(wanted)}, not {_shown(value.kinds)}." if all(types) else first

    def _inside(self, schema: dict[str, Any], value: Value, path: str, depth: int) -> str | None:
        properties = schema.get("properties", {})
        if schema.get("additionalProperties") is False and "patternProperties" not in schema:
            for key in value.fields:
                if key not in properties:
                    return f"{path} has no key {key!r:.100}.{suggestion(key, properties)}"
        required = schema.get("required", ())
        if not value.has_other_fields and (missing := [key for key in required if key not in value.fields]):
            return f"{path} lacks {listed(map(repr, missing))}."
        parts = [(properties.get(key), item, f"{path}[{key!r}]") for key, item in value.fields.items()]
        if "prefixItems" not in schema:
            parts += [(schema.get("items"), item, f"an item of {path}") for item in value.items]
        return next(filter(None, (self.problem(*part, depth) for part in parts)), None)

    def _fits(self, kind: str, constant: object, wanted: str, schema: dict[str, Any]) -> bool:
        if kind == wanted or (kind, wanted) == ("integer", "number"):
            return True
        if (kind, wanted) == ("number", "integer"):
            return not isinstance(constant, float) or constant.is_integer()
        if not self._is_lax:
            return False
        if kind == "string" and wanted in ("integer", "number"):
            return not isinstance(constant, str) or _could_be_a_number(constant)
        if wanted in _NUMBERS:
            return kind in _NUMBERS or kind == "string"
        return wanted == "string" and "format" in schema and kind != "null"


def _could_be_a_number(text: str) -> bool:
    return any(map(str.isdigit, text)) or text.strip().lower().lstrip("+-") in ("nan", "inf", "infinity")


def _types(schema: Any) -> list[str]:
    types = schema.get("type", []) if isinstance(schema, dict) else []
    return [types] if isinstance(types, str) else types


def _shown(kinds: Any) -> str:
    return " or ".join(sorted({_SHOWN.get(kind, kind) for kind in kinds}, key=str.swapcase))
