"""Validates arguments against a function's annotations, with pydantic."""

from __future__ import annotations

import inspect
import json
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import Parameter
from typing import Annotated, Any, NotRequired

import pydantic
from pydantic.fields import FieldInfo
from pydantic_core import SchemaValidator, from_json, to_json
from typing_extensions import TypedDict

from python_wasm.runner.values import BYTES, EXACT, FLOATS, NAMED_TUPLES, NotData, for_arguments
from python_wasm.runner.values.encode import to_data
from python_wasm.runner.values.foreign import from_pydantic

from ...errors import UsageError
from ...guests import data
from ..call import ToolCall
from .arguments import Bound, InvalidArguments, Schema, narrow, shown
from .functions import call_parameters, fixed_keywords, resolve
from .python_types import TypedSchemas, mentions

_COLLECTIONS = ("list", "tuple", "set", "frozenset", "dict")
_SCALARS = ("any", "none", "bool", "int", "float", "str", "literal")
_BUILT_IN = (*_SCALARS, "list", "dict", "typed-dict", "typed-dict-field", "nullable", "union", "default")
_NOT_SCHEMAS = ("default", "expected", "members", "metadata", "config", "serialization")


class SignatureArguments:
    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            self._read(function)
        except (NameError, TypeError, ValueError, pydantic.PydanticUserError) as error:
            advice = "Use types that JSON can fill, defined at module level, or pass schema="
            raise UsageError(f"Cannot validate the arguments of {function!r}: {error}. {advice}") from error

    def _read(self, function: Callable[..., Any]) -> None:
        signature = inspect.signature(function)
        self._call_parameters = call_parameters(function)
        self.shares_the_call = bool(self._call_parameters)
        # A partial's keywords are the host's choice, so the guest may not set them.
        self._fixed = {*self._call_parameters, *fixed_keywords(function)}
        self._positional = [item for item in signature.parameters.values() if item.kind is Parameter.POSITIONAL_ONLY]
        offered = [item for item in signature.parameters.values() if item.name not in self._fixed]
        named = [item for item in offered if item.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)]
        if not named and any(item.kind is Parameter.VAR_POSITIONAL for item in offered):
            raise TypeError("arguments are passed by name, so *args can never be filled")
        rest = [resolve(function, item.annotation) for item in offered if item.kind is Parameter.VAR_KEYWORD]
        fields = {item.name: _field(resolve(function, item.annotation), item.default) for item in named}
        make: Any = TypedDict
        shape = make("Arguments", fields, extra_items=rest[0]) if rest else make("Arguments", fields)
        self._adapter = pydantic.TypeAdapter(shape if rest else pydantic.with_config(extra="forbid")(shape))
        self._validator = SchemaValidator(_failing_fast(self._adapter.core_schema), _use_prebuilt=False)
        is_simple = not (self._fixed or self._positional) and _is_built_in(self._adapter.core_schema)
        self.bind_simply: Callable[[bytes], dict[str, Any]] | None = (
            partial(_bind_simply, self._validator) if is_simple else None
        )
        self.schema: Schema = self._adapter.json_schema()
        self.schema.pop("title", None)
        typed = self._adapter.json_schema(schema_generator=TypedSchemas)
        self._takes_bytes = {name: mentions(typed, part, "bytes") for name, part in typed.get("properties", {}).items()}
        self._rest_takes_bytes = mentions(typed, typed.get("additionalProperties"), "bytes")
        self._defaults: dict[str, Any] = {}
        for item, (key, described) in zip(named, self.schema.get("properties", {}).items(), strict=True):
            if item.default is not Parameter.empty:
                with suppress(NotData):
                    self._defaults[key] = described.setdefault("default", to_data(item.default))
                    typed["properties"][key]["default"] = self._defaults[key]
        self.returns: Schema | None = None
        typed_returns = None
        with suppress(NameError, TypeError, pydantic.PydanticUserError):
            returned = function if isinstance(function, type) else resolve(function, signature.return_annotation)
            adapter = pydantic.TypeAdapter(returned)
            self.returns = adapter.json_schema(mode="serialization") or None
            typed_returns = adapter.json_schema(mode="serialization", schema_generator=TypedSchemas) or None
        self.typed_schemas: tuple[Schema, Schema | None] | None = typed, typed_returns
        asked = (("bytes", BYTES), ("NamedTuple", NAMED_TUPLES))
        self.answer_keeps = sum(
            bit for name, bit in asked if typed_returns and mentions(typed_returns, typed_returns, name)
        )

    def bind(self, call: ToolCall, as_json: bytes, keep: int) -> Bound:
        if fixed := self._fixed and sorted(self._fixed & call.arguments.keys()):
            raise InvalidArguments(([name], "Extra inputs are not permitted") for name in fixed)
        has_tags = data.has_tags(as_json, keep)
        try:
            valid = self._validate_tagged(as_json, keep) if has_tags else self._validator.validate_json(as_json)
        except pydantic.ValidationError as error:
            if error.error_count() > 10_000:
                raise InvalidArguments([((), f"{error.error_count()} values are invalid")]) from None
            raise InvalidArguments.from_pydantic(error) from None
        keywords, positional = valid, []
        if self._call_parameters or self._positional:
            keywords = valid | dict.fromkeys(self._call_parameters, call)
            positional = [keywords.pop(item.name, item.default) for item in self._positional]
        return Bound(
            positional, keywords, lambda: self._defaults | self._as_data(valid, shown(keep) if has_tags else 0)
        )

    def _validate_tagged(self, as_json: bytes, keep: int) -> Any:
        given = data.read(as_json, for_arguments(keep))
        if keep == EXACT:
            return self._validator.validate_python(given)
        takes_bytes = {name for name in given if self._takes_bytes.get(name, self._rest_takes_bytes)}
        narrowed = narrow(given, lambda name: FLOATS | BYTES * (name in takes_bytes))
        if takes_bytes:
            try:
                return self._validator.validate_python(narrowed)
            except pydantic.ValidationError as error:
                # A strict model takes a dict only from JSON, which serves if the bytes are text.
                try:
                    narrowed = data.narrowed(narrowed, FLOATS)
                except NotData:
                    raise error from None
        return self._validator.validate_json(json.dumps(narrowed))

    def _as_data(self, valid: dict[str, Any], keep: int) -> dict[str, Any]:
        return dict(data.narrowed(from_pydantic(partial(self._adapter.dump_python, valid), keep), keep))


def _bind_simply(validator: SchemaValidator, as_json: bytes) -> Any:
    # Only text that can be read in one way, so that the record shows what was validated.
    if to_json(from_json(as_json, allow_inf_nan=False)) != as_json:
        raise ValueError
    return validator.validate_json(as_json)


def _is_built_in(schema: Any) -> bool:
    """Whether validating runs no Python code."""
    if isinstance(schema, list | tuple):
        return all(map(_is_built_in, schema))
    if not isinstance(schema, dict):
        return True
    if not isinstance(kind := schema.get("type"), str):
        return all(map(_is_built_in, schema.values()))
    # A pattern could be one of Python's, and a default is copied.
    is_simple = not schema.keys() & {"pattern", "default_factory", "copy_default", "discriminator"}
    inner = [value for key, value in schema.items() if key not in _NOT_SCHEMAS]
    return kind in _BUILT_IN and is_simple and _is_built_in(inner)


def _failing_fast(schema: Any) -> Any:
    """A copy in which a collection stops at its first bad item. A report on each of them can take gigabytes."""
    if isinstance(schema, list | tuple):
        return type(schema)(map(_failing_fast, schema))
    if not isinstance(schema, dict):
        return schema
    if schema.get("cls") is ToolCall:
        raise TypeError("a ToolCall inside another type would come from the code, which could forge it")
    is_schema = isinstance(schema.get("type"), str)
    copied = {
        key: value if is_schema and key in _NOT_SCHEMAS else _failing_fast(value) for key, value in schema.items()
    }
    return copied | {"fail_fast": True} if is_schema and schema["type"] in _COLLECTIONS else copied


def _field(annotation: Any, default: object) -> Any:
    if isinstance(default, FieldInfo):
        annotation = Annotated[annotation, default]
        return annotation if default.is_required() else NotRequired[annotation]
    if default is None and annotation is not Any:
        # `limit: int = None` is common, and the stub shows None as a value to pass.
        return NotRequired[typing.Optional[annotation]]  # noqa: UP045
    return annotation if default is Parameter.empty else NotRequired[annotation]
