"""Validates arguments against a JSON Schema. No reference is fetched, and no pattern can backtrack without bound."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import jsonschema_rs

from ..errors import UsageError
from .arguments import Bound, InvalidArguments, Schema
from .call import ToolCall
from .functions import call_parameters, fixed_keywords
from .shapes import accepts_more, properties


class SchemaArguments:
    returns: Schema | None = None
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

    def bind(self, call: ToolCall, as_json: bytes) -> Bound:
        for name in call.arguments:
            if name in self._fixed or (self._known is not None and name not in self._known):
                raise InvalidArguments([([name], "Extra inputs are not permitted")])
        try:
            self._validator.validate(call.arguments)
        except jsonschema_rs.ValidationError as error:
            raise InvalidArguments([(error.instance_path, error.message)]) from None
        return Bound([], call.arguments | dict.fromkeys(self._call_parameters, call), lambda: call.arguments)
