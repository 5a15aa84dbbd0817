"""Questions about a JSON Schema's shape, asked through its references and alternatives."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from .arguments import Schema


def follow(root: Schema, reference: str) -> Any:
    target: Any = root if reference == "#" or reference.startswith("#/") else None
    for step in reference.split("/")[1:]:
        target = target.get(unquote(step).replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
    return target


def parts(root: Schema, schema: Any, *, through: tuple[str, ...] = ("allOf", "anyOf", "oneOf")) -> Iterator[Schema]:
    """The schema, and each other that applies to the same value."""
    waiting, seen = [schema], set()
    while waiting:
        part = waiting.pop(0)
        if isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            yield part
            waiting += [inner for key in through for inner in part.get(key, ())]
            if "anyOf" in through:
                waiting += [part.get("then"), part.get("else")]
            if isinstance(part.get("$ref"), str):
                waiting.append(follow(root, part["$ref"]))


def required(root: Schema) -> list[str]:
    return [name for part in parts(root, root, through=("allOf",)) for name in part.get("required", ())]


def properties(root: Schema) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for part in parts(root, root):
        for name, schema in part.get("properties", {}).items():
            found.setdefault(name, schema)
    return found | {name: {} for name in required(root) if name not in found}


def accepts_more(root: Schema) -> bool:
    """Whether the schema says that it takes arguments which it does not name."""
    keys = ("additionalProperties", "unevaluatedProperties", "patternProperties")
    return any(part.get(key, False) is not False for part in parts(root, root) for key in keys)


def takes_dict(root: Schema, schema: Any) -> bool | None:
    """None when the schema does not say."""
    types: list[str] = []
    for part in parts(root, schema):
        declared = part.get("type", "object" if "properties" in part else [])
        types += [declared] if isinstance(declared, str) else declared
    return "object" in types if types else None
