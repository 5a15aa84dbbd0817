"""Validates arguments against a JSON Schema. No reference is fetched, and no pattern can backtrack without bound."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import jsonschema_rs

from python_wasm.runner.values import FLOATS

from ...errors import UsageError
from ...guests import data
from ..call import ToolCall
from .arguments import Bound, InvalidArguments, Schema, narrow
from .functions import call_parameters, fixed_keywords
from .shapes import accepts_more, properties

_BEYOND_FLOATS = Decimal("9" * 310 + ".5")
_ONLY_NOTES = {"title", "description", "default", "examples"}


class SchemaArguments:
    bind_simply: Callable[[bytes], dict[str, Any]] | None = None
    returns: Schema | None = None
    typed_schemas: tuple[Schema, Schema | None] | None = None
    answer_keeps = 0
    shares_the_call = True

    def __init__(self, function: Callable[..., Any], schema: Schema) -> None:
        if not isinstance(schema, dict) or schema.get("type", "object") != "object":
            raise UsageError("schema must be a JSON Schema for an object, as a dict")
        self.schema = copy.deepcopy(schema)
        try:
            self._validator = jsonschema_rs.validator_for(self.schema, offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise UsageError(f"schema is not a usable JSON Schema: {str(error).splitlines()[0]}") from error
        self._known = None if accepts_more(self.schema) else set(properties(self.schema))
        self._call_parameters = call_parameters(function)
        self._fixed = {*self._call_parameters, *fixed_keywords(function)}

    def bind(self, call: ToolCall, as_json: bytes, keep: int) -> Bound:
        for name in call.arguments:
            if name in self._fixed or (self._known is not None and name not in self._known):
                raise InvalidArguments([([name], "Extra inputs are not permitted")])
        arguments, checked = call.arguments, [call.arguments]
        if data.has_tags(as_json, keep):
            arguments = narrow(arguments, lambda name: keep if self._takes_anything(name) else FLOATS)
            checked = [_for_the_validator(arguments, nan) for nan in (_BEYOND_FLOATS, _BEYOND_FLOATS.copy_negate())]
        try:
            for instance in checked:
                self._validator.validate(instance)
        except jsonschema_rs.ValidationError as error:
            raise InvalidArguments(
                [(error.instance_path, error.message.replace(str(_BEYOND_FLOATS), "Infinity"))]
            ) from None
        return Bound([], arguments | dict.fromkeys(self._call_parameters, call), lambda: arguments)

    def _takes_anything(self, name: str) -> bool:
        """A schema speaks of JSON, so an argument that it describes is given as JSON even where values are exact."""
        described = properties(self.schema).get(name, self.schema.get("additionalProperties", True))
        return described is True or (isinstance(described, dict) and described.keys() <= _ONLY_NOTES)


def _for_the_validator(value: Any, nan: Decimal) -> Any:
    """It would read NaN and the infinities as null. NaN is tried as both extremes, so it passes no bound."""
    if isinstance(value, float) and not math.isfinite(value):
        return nan if math.isnan(value) else _BEYOND_FLOATS.copy_sign(Decimal(value))
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _for_the_validator(item, nan) for key, item in value.items()}
    return [_for_the_validator(item, nan) for item in value] if isinstance(value, list) else data.as_plain(value)
