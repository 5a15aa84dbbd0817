"""Validates arguments against a function's annotations, with pydantic."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any, NotRequired

import pydantic
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from python_wasm.runner.values import NotData, to_data

from ..errors import UsageError
from .arguments import MAX_PROBLEMS, InvalidArguments, Schema
from .call import ToolCall


def underlying(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.unwrap(function)


def _resolve(function: Any, annotation: object) -> Any:
    """One annotation at a time, so that a name which exists only for type checkers spoils no other."""
    if annotation is Parameter.empty:
        return Any
    target = underlying(function)
    scope = getattr(target, "__globals__", None) or getattr(inspect.getmodule(target), "__dict__", {})
    holder = SimpleNamespace(__annotations__={"value": annotation})
    return typing.get_type_hints(holder, scope, {}, include_extras=True)["value"]


def call_parameters(function: Callable[..., Any]) -> list[str]:
    """The parameters that the host fills with the ToolCall."""
    names = []
    with suppress(ValueError):  # some built-in functions have no signature
        for parameter in inspect.signature(function).parameters.values():
            with suppress(NameError):
                if _resolve(function, parameter.annotation) in (ToolCall, ToolCall | None):
                    names.append(parameter.name)
    return names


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
        # A partial's keywords are the host's choice, so the guest may not set them.
        self._fixed = {*self._call_parameters, *getattr(function, "keywords", ())}
        self._positional = [item for item in signature.parameters.values() if item.kind is Parameter.POSITIONAL_ONLY]
        offered = [item for item in signature.parameters.values() if item.name not in self._fixed]
        named = [item for item in offered if item.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)]
        rest = [_resolve(function, item.annotation) for item in offered if item.kind is Parameter.VAR_KEYWORD]
        fields = {item.name: _field(_resolve(function, item.annotation), item.default) for item in named}
        make: Any = TypedDict
        shape = make("Arguments", fields, extra_items=rest[0]) if rest else make("Arguments", fields)
        self._adapter = pydantic.TypeAdapter(shape if rest else pydantic.with_config(extra="forbid")(shape))
        self.schema: Schema = self._adapter.json_schema()
        self.schema.pop("title", None)
        for item in named:
            if item.default is not Parameter.empty:
                with suppress(NotData):
                    self.schema["properties"][item.name].setdefault("default", to_data(item.default))
        self.returns: Schema | None = None
        with suppress(NameError, TypeError, pydantic.PydanticUserError):
            adapter = pydantic.TypeAdapter(_resolve(function, signature.return_annotation))
            self.returns = adapter.json_schema(mode="serialization") or None

    def bind(self, call: ToolCall, as_json: bytes) -> tuple[list[Any], dict[str, Any]]:
        if fixed := sorted(self._fixed & call.arguments.keys()):
            raise InvalidArguments(([name], "Extra inputs are not permitted") for name in fixed)
        try:
            keywords: dict[str, Any] = self._adapter.validate_json(as_json)
        except pydantic.ValidationError as error:
            if error.error_count() > 10_000:
                raise InvalidArguments([((), f"{error.error_count()} values are invalid")]) from None
            found = error.errors(include_url=False, include_context=False, include_input=False)[:MAX_PROBLEMS]
            raise InvalidArguments((item["loc"], item["msg"]) for item in found) from None
        keywords.update(dict.fromkeys(self._call_parameters, call))
        return [keywords.pop(item.name, item.default) for item in self._positional], keywords


def _field(annotation: Any, default: object) -> Any:
    if isinstance(default, FieldInfo):
        annotation = Annotated[annotation, default]
        return annotation if default.is_required() else NotRequired[annotation]
    if default is None and annotation is not Any:
        # `limit: int = None` is common, and the stub shows None as a value to pass.
        return NotRequired[typing.Optional[annotation]]  # noqa: UP045
    return annotation if default is Parameter.empty else NotRequired[annotation]
