"""Makes pydantic stop at a collection's first bad item.

By default it lists every problem, each with its path and its input. For a small hostile document that can be gigabytes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import BaseModel, GetCoreSchemaHandler, TypeAdapter
from pydantic_core import CoreSchema, SchemaValidator, core_schema, from_json

T = TypeVar("T")
_MANY_VALUES = 10_000
_MAX_NUMBER_CHARACTERS = 20


def _make_fail_fast(schema: Any, resolve: Callable[[Any], Any]) -> None:
    """Changes a core schema, or a part of one, in place. Its types must not hold themselves."""
    if type(schema) is list:
        for item in schema:
            _make_fail_fast(item, resolve)
    elif type(schema) is dict:
        kind = schema.get("type")
        _make_fail_fast(resolve(schema) if kind == "definition-ref" else list(schema.values()), resolve)
        if kind in ("list", "tuple", "dict"):
            schema["fail_fast"] = True
        # A number can be padded to any length, and a key is copied into the path of each problem below it.
        if kind == "dict" and schema.get("keys_schema", {}).get("type") == "int":
            short = core_schema.str_schema(max_length=_MAX_NUMBER_CHARACTERS)
            schema["keys_schema"] = core_schema.chain_schema([short, schema["keys_schema"]])


class FailFastModel(BaseModel):
    """A model that holds a collection needs this base: it keeps its own validator inside any other."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler) -> CoreSchema:
        _make_fail_fast(schema := handler(source), handler.resolve_ref_schema)
        return schema


@lru_cache(maxsize=64)
def _validator(adapter: TypeAdapter[Any]) -> SchemaValidator:
    # A finished schema holds all that it refers to.
    _make_fail_fast(adapter.core_schema, lambda reference: None)
    return SchemaValidator(adapter.core_schema)


def validate_json(adapter: TypeAdapter[T], text: bytes, values: int) -> T:
    """`values` is about how many the text holds. Raises ValueError."""
    # Given JSON, pydantic copies an object for each field that it lacks. Given Python's objects, it shares them.
    # But a strict model takes bytes and other models only from JSON.
    is_direct = values <= _MANY_VALUES or adapter.core_schema.get("config", {}).get("strict")
    validator = _validator(adapter)
    valid: T = validator.validate_json(text) if is_direct else validator.validate_python(from_json(text))
    return valid
