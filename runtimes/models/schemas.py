"""Rewrites the parts of a JSON Schema that providers refuse.

Each rewrite only widens: the result accepts all arguments that the original does. The gate checks the original.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from wasm_sandbox._support import shorten

Schema = dict[str, Any]

# Where a schema holds other schemas. Anything else, such as a default or a property's name, is data.
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
_UNEVALUATED = {"unevaluatedItems", "unevaluatedProperties"}
_ONE_OR_LIST = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "additionalProperties", "propertyNames"}
_ONE_OR_LIST |= {"items", "prefixItems", "additionalItems", "contains", "contentSchema", *_UNEVALUATED}
_REFUSED_AT_TOP = {"allOf", "anyOf", "oneOf", "not", "enum", "const", "$ref"}


def widened(schema: Schema) -> Schema:
    """Without alternatives at the top, and with one schema for the items of each array."""
    if _REFUSED_AT_TOP.isdisjoint(schema) and not any(map(_lacks_plain_items, _all_within(schema))):
        return schema
    return _flattened(_with_plain_items(_with_named_references(schema)))


def _mapped(schema: Schema, change: Callable[[Schema], Any]) -> Schema:
    """A copy, with `change` applied to each schema that is directly inside."""

    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return [changed(item) for item in value]
        return change(value) if isinstance(value, dict) else value

    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            copy[keyword] = {name: changed(item) for name, item in value.items()}
        elif keyword in _ONE_OR_LIST:
            copy[keyword] = changed(value)
    return copy


def _all_within(schema: Schema) -> Iterator[Schema]:
    waiting = [schema]
    while waiting:
        yield (current := waiting.pop())
        _mapped(current, waiting.append)


def _target(root: Schema, reference: object) -> Any:
    """What a pointer within the schema leads to. None for any other reference."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    found: Any = root
    try:
        for step in unquote(reference).split("/")[1:]:
            found = found[int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return None
    return found


def _with_named_references(root: Schema) -> Schema:
    """A pointer such as `#/anyOf/0` would dangle after the rewrite, so its target is copied among the definitions."""
    section = "definitions" if "definitions" in root and "$defs" not in root else "$defs"
    names: dict[str, str] = {}
    copies: Schema = {}

    def visit(schema: Schema) -> Schema:
        copy, reference = _mapped(schema, visit), schema.get("$ref", "")
        if (target := _target(root, reference)) is None or _stays_in_place(root, reference):
            return copy
        if reference not in names:
            name = f"part{len(names) + 1}"
            while name in root.get(section, ()):
                name += "_"
            names[reference] = name
            if target is root:
                target = _without(root, {"$defs", "definitions", "$id", "$schema"})
            copies[name] = visit(target) if isinstance(target, dict) else target
        return copy | {"$ref": f"#/{section}/{names[reference]}"}

    result = visit(root)
    return result | {section: result.get(section, {}) | copies} if copies else result


def _stays_in_place(root: Schema, reference: str) -> bool:
    if reference == "#":
        return root.get("type") == "object"
    return reference.rpartition("/")[0] in ("#/$defs", "#/definitions")


def _lacks_plain_items(schema: Schema) -> bool:
    is_tuple = "prefixItems" in schema or isinstance(schema.get("items"), list)
    return is_tuple or (schema.get("type") == "array" and "items" not in schema)


def _with_plain_items(schema: Schema) -> Schema:
    def may_widen(keyword: str) -> bool:
        inside = _all_within({keyword: schema[keyword]}) if keyword in schema else ()
        return any(part.keys() & {"$ref", *_UNEVALUATED} or _lacks_plain_items(part) for part in inside)

    # These count on what the rewritten keywords covered.
    dropped = set(_UNEVALUATED)
    # Under these keywords, a wider part would make the whole narrower.
    for keyword, affected in (("not", {"not"}), ("if", {"if", "then", "else"}), ("contains", {"maxContains"})):
        if may_widen(keyword):
            dropped |= affected
    result = _mapped(_without(schema, dropped), _with_plain_items)
    if may_widen("oneOf"):
        result.setdefault("anyOf", result.pop("oneOf"))
    return _as_list(result) if _lacks_plain_items(result) else result


def _as_list(schema: Schema) -> Schema:
    """Each item may be of any of the tuple's kinds. Their order is told in words."""
    if isinstance(schema.get("items"), list):
        places, rest = schema["items"], schema.get("additionalItems", True)
    else:
        places, rest = schema.get("prefixItems", []), schema.get("items", True)
    result = _without(schema, {"prefixItems", "additionalItems"})
    if rest is False:
        result["maxItems"] = min(len(places), schema.get("maxItems", len(places)))
    is_closed = result.get("maxItems", len(places) + 1) <= len(places)
    kinds = _distinct(kind for kind in (places if is_closed else [*places, rest]) if kind is not False)
    result["items"] = {} if True in kinds or not kinds else _joined("anyOf", kinds)
    if places and len(kinds) > 1:
        return _with_note(result, shorten(f"The items, in order: {json.dumps(places, ensure_ascii=False)}", 500))
    return result


class _Fields(NamedTuple):
    """What a schema asks of an object's properties."""

    # Each property fits all the schemas in its list.
    properties: dict[str, list[Any]]
    required: list[str]
    # Whether it has no other properties.
    is_closed: bool = False


def _flattened(root: Schema) -> Schema:
    if _REFUSED_AT_TOP.isdisjoint(root):
        return root
    known: dict[int, _Fields] = {}
    notes: list[str] = []

    def fields_of(schema: Any) -> _Fields:
        if not isinstance(schema, dict):
            return _Fields({}, [])
        if id(schema) in known:
            return known[id(schema)]
        known[id(schema)] = _Fields({}, [])  # ends a cycle of references
        parts = [_own_fields(schema), *map(fields_of, [_target(root, schema.get("$ref")), *schema.get("allOf", ())])]
        for keyword in ("anyOf", "oneOf"):
            if choices := [fields_of(choice) for choice in schema.get(keyword, ()) if _may_be_object(choice)]:
                parts.append(_any_of(choices))
                if len(sets := _distinct(choice.required for choice in choices)) > 1 and all(sets):
                    notes.append("Give " + ", or ".join(" and ".join(names) for names in sets) + ".")
        known[id(schema)] = _all_of(parts)
        return known[id(schema)]

    fields = fields_of(root)
    result = _without(root, _REFUSED_AT_TOP)
    result["properties"] = {name: _joined("allOf", schemas) for name, schemas in fields.properties.items()}
    if fields.required:
        result["required"] = fields.required
    if fields.is_closed:
        result["additionalProperties"] = False
    return _with_note(result, " ".join(notes)) if notes else result


def _may_be_object(schema: Any) -> bool:
    return "object" in schema.get("type", "object") if isinstance(schema, dict) else bool(schema)


def _own_fields(schema: Schema) -> _Fields:
    properties = {name: [value] for name, value in schema.get("properties", {}).items()}
    is_closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    return _Fields(properties, schema.get("required", []), is_closed)


def _all_of(parts: list[_Fields]) -> _Fields:
    properties: dict[str, list[Any]] = {}
    for part in parts:
        for name, schemas in part.properties.items():
            properties[name] = _distinct([*properties.get(name, ()), *schemas])
    required = list(dict.fromkeys(name for part in parts for name in part.required))
    return _Fields(properties, required, any(part.is_closed for part in parts))


def _any_of(choices: list[_Fields]) -> _Fields:
    properties = {}
    for name in dict.fromkeys(name for choice in choices for name in choice.properties):
        kinds = [_joined("allOf", choice.properties[name]) for choice in choices if name in choice.properties]
        if any(name not in choice.properties and not choice.is_closed for choice in choices):
            kinds.append({})  # a choice that does not name the property lets it be anything
        properties[name] = [_joined("anyOf", _distinct(kinds))]
    required = [name for name in choices[0].required if all(name in choice.required for choice in choices)]
    return _Fields(properties, required, all(choice.is_closed for choice in choices))


def _joined(keyword: str, schemas: list[Any]) -> Any:
    return schemas[0] if len(schemas) == 1 else {keyword: schemas}


def _distinct(values: Iterable[Any]) -> list[Any]:
    """Compares them as JSON, in which 1 is not true."""
    return list({json.dumps(value, sort_keys=True): value for value in values}.values())


def _without(schema: Schema, keywords: set[str]) -> Schema:
    return {keyword: value for keyword, value in schema.items() if keyword not in keywords}


def _with_note(schema: Schema, note: str) -> Schema:
    return schema | {"description": f"{schema.get('description', '')}\n{note}".lstrip()}
