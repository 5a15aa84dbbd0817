"""JSON Schemas that also name the Python type of each part, for the values that need not cross as JSON."""

from __future__ import annotations

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from . import shapes
from .arguments import PYTHON_TYPE, Schema

_NAMES = {name: name for name in ("bytes", "tuple", "set", "frozenset", "date", "time", "datetime", "timedelta")}
_NAMES |= {"decimal": "Decimal", "uuid": "UUID"}
_KEYS = _NAMES | {name: name for name in ("int", "float", "bool")}


class TypedSchemas(GenerateJsonSchema):
    """Each note is a list: the type's name, then a named tuple's name and fields, or the type of a dict's keys."""

    def generate_inner(self, schema: Any) -> Any:
        generated = super().generate_inner(schema)
        kind = schema.get("type")
        if "serialization" in schema and self.mode == "serialization":
            return generated
        if kind == "named-tuple":
            note = ["NamedTuple", schema["cls"].__name__, *schema["cls"]._fields]
        elif kind == "dict" and (keys := _KEYS.get(schema.get("keys_schema", {}).get("type"))):
            note = ["dict", keys]
        elif kind in _NAMES:
            note = [_NAMES[kind]]
        else:
            return generated
        self.resolve_ref_schema(generated)[PYTHON_TYPE] = note
        return generated


def mentions(root: Schema, schema: Any, name: str) -> bool:
    """Whether that Python type is anywhere inside."""
    waiting, seen = [schema], set()
    while waiting:
        if id(part := waiting.pop()) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, list):
            waiting += part
        elif isinstance(part, dict):
            if isinstance(note := part.get(PYTHON_TYPE), list) and note[:1] == [name]:
                return True
            waiting += part.values()
            if isinstance(part.get("$ref"), str):
                waiting.append(shapes.follow(root, part["$ref"]))
    return False
