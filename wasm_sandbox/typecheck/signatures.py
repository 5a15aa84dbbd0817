"""What the check is told of the tools that the code mentions."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any

from ..tools.catalogue import Catalogue
from ..tools.stubs import helper_description
from ..tools.tool import Tool
from ..tools.validation.signatures import SignatureArguments

# With any of these, pydantic takes more than the JSON Schema shows.
_WIDENING_TYPES = ("function-before", "function-wrap", "function-plain", "json", "chain", "generator", "complex")
_WIDENING_OPTIONS = ("validation_alias", "custom_init", "missing", "coerce_numbers_to_str", "on_error")


def mentioned_tools(catalogue: Catalogue, code: str, words: Collection[str]) -> dict[str, dict[str, Any]]:
    """By name. A tool executor's names are left out, since they take and give anything."""
    return {
        name: _signature(catalogue.tools[name])
        for helper, name in catalogue.helper_names.items()
        if (helper in words or (name != helper and name in code)) and name in catalogue.tools
    }


def _signature(tool: Tool) -> dict[str, Any]:
    spec, arguments = tool._typed_spec, tool._arguments
    helper = json.loads(helper_description(spec, "plain"))
    widenings = _widenings(arguments._adapter.core_schema) if isinstance(arguments, SignatureArguments) else set()
    return {
        "helper": helper["helper"],
        "parameters": helper["parameters"],
        "takes_more": bool(helper["rest"]),
        "first_takes_dict": helper["first_takes_dict"],
        "schema": None if widenings else spec.parameters,
        "has_aliases": "validation_alias" in widenings,
        "is_lax": isinstance(arguments, SignatureArguments),
        "returns": spec.returns,
    }


def _widenings(schema: Any) -> set[str]:
    if isinstance(schema, list | tuple):
        return set().union(*map(_widenings, schema))
    if not isinstance(schema, dict):
        return set()
    found = {option for option in _WIDENING_OPTIONS if schema.get(option)}
    if isinstance(kind := schema.get("type"), str) and kind in _WIDENING_TYPES:
        found.add(kind)
    if kind == "any" and schema.get("metadata"):
        found.add("shown as another type")
    return found | _widenings([value for key, value in schema.items() if key != "metadata"])
