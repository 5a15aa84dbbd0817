"""What a function's wrappers and annotations say about the parameters that are the host's to fill."""

from __future__ import annotations

import functools
import inspect
import re
import typing
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace, UnionType
from typing import Annotated, Any

from ..call import ToolCall


def layers(function: Any) -> list[Any]:
    """The function, and what each partial or decorator around it wraps."""
    found = [function]
    while True:
        outer = found[-1]
        inner = outer.func if isinstance(outer, functools.partial) else getattr(outer, "__wrapped__", None)
        if inner is None or inner in found:
            return found
        found.append(inner)


def fixed_keywords(function: Any) -> set[str]:
    return {name for layer in layers(function) if isinstance(layer, functools.partial) for name in layer.keywords}


def resolve(function: Any, annotation: object) -> Any:
    """One annotation at a time, so that a name which exists only for type checkers spoils no other."""
    if annotation is inspect.Parameter.empty:
        return Any
    target = layers(function)[-1]
    scope = getattr(target, "__globals__", None) or getattr(inspect.getmodule(target), "__dict__", {})
    holder = SimpleNamespace(__annotations__={"value": annotation})
    return typing.get_type_hints(holder, scope, {}, include_extras=True)["value"]


def call_parameters(function: Callable[..., Any]) -> list[str]:
    """The parameters that the host fills with the ToolCall."""
    names = []
    with suppress(ValueError):  # some built-in functions have no signature
        for parameter in inspect.signature(function).parameters.values():
            try:
                wanted = _is_call(resolve(function, parameter.annotation))
            except NameError:
                wanted = bool(re.search(r"\bToolCall\b", str(parameter.annotation)))
            if wanted:
                names.append(parameter.name)
    return names


def _is_call(annotation: Any) -> bool:
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return _is_call(inner[0])
    return any(map(_is_call, inner)) if origin in (typing.Union, UnionType) else annotation is ToolCall
