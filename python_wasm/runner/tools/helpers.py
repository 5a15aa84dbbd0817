"""The functions through which code calls tools: one helper a tool, `callTool`, `tools` and `search_tools`."""

from __future__ import annotations

import builtins
import inspect
import json
from collections.abc import Callable
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

from .. import channel
from ..protocol import DIGEST_BYTES, MANY_TOOLS_BYTES, MAX_QUERY_CHARACTERS, SAME_TOOLS, SEARCH_TOOL
from ..values import NotData, for_arguments, incoming
from ..values.encode import flat_json, to_json
from .calls import Call, ToolError, answer_to, encode_name

tools = ModuleType("tools", "The tools that this run may call. Each is also a global function.")
# Whether this run has tools at all. If it has none, `await` and asyncio stay as strict as they normally are.
available = False
_preparers: dict[object, Callable[..., Call]] = {}
installed: dict[str, object] = {}
_described = b""


def deferred(function: Any) -> Any:
    """For a helper, its twin that returns the call unsent, to be awaited. Any other callable is returned as it is."""
    return _preparers.get(function, function) if type(function) is FunctionType else function


def callTool(name: str, arguments: Any = None, /, **keywords: Any) -> Any:
    """Calls a tool by its name. The arguments are a dict, JSON text or keywords."""
    as_json = _arguments_for(name, arguments, keywords)
    return answer_to(name, encode_name(name), as_json)


def search_tools(query: str = "") -> Any:
    """The typed stubs of the tools that best match a few words, tools' names or a group's name, as text."""
    if not isinstance(query, str):
        raise TypeError(f"search_tools() takes a few words as text, not {type(query).__name__}")
    return callTool(SEARCH_TOOL, query=query[:MAX_QUERY_CHARACTERS].encode(errors="replace").decode())


def _prepare_by_name(name: str, arguments: Any = None, /, **keywords: Any) -> Call:
    return Call(name, _arguments_for(name, arguments, keywords))


def _arguments_for(name: str, arguments: Any, keywords: dict[str, Any]) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"callTool() takes the tool's name as text, not {type(name).__name__}")
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments.removeprefix("\ufeff").strip() or "{}")
        except ValueError as error:
            raise ToolError(f"The arguments for {name} are not valid JSON: {error}") from None
    if not (arguments is None or isinstance(arguments, dict)):
        raise ToolError(f"The arguments for {name} must be a dict, JSON text or keywords")
    return _as_json(name, {**(arguments or {}), **keywords})


def _as_json(name: str, arguments: dict[str, Any]) -> bytes:
    try:
        return to_json(arguments, for_arguments(incoming.keep))
    except NotData as error:
        raise ToolError(f"The arguments for {name} cannot be sent: {error}") from None


class _Text(str):
    """Shows in a signature without quotes."""

    def __repr__(self) -> str:
        return str(self)


class _Binder:
    """Turns a helper's Python arguments into a call."""

    def __init__(self, description: dict[str, Any]) -> None:
        self._description = description
        self._name = description["name"]
        self._names = {parameter["helper"]: parameter["name"] for parameter in description["parameters"]}
        self.keeps_names = all(helper == name for helper, name in self._names.items())
        self._in_order = tuple(self._names.values())

    def __call__(self, /, *values: Any, **keywords: Any) -> Call:
        return Call(self._name, self.bind(values, keywords))

    def bind(self, values: tuple[Any, ...], keywords: dict[str, Any]) -> bytes:
        if len(values) == 1 and not keywords and isinstance(values[0], dict) and self._is_argument_set(values[0]):
            return _as_json(self._name, values[0])
        if len(values) > len(self._names):
            raise TypeError(f"too many positional arguments for {self._description['helper']}{self.__signature__}")
        arguments: dict[str, Any] = {}
        for value in values:
            arguments[self._in_order[len(arguments)]] = value
        for keyword in keywords:
            if (name := self._names.get(keyword, keyword)) in arguments:
                raise TypeError(f"{self._description['helper']}() got multiple values for argument {keyword!r}")
            arguments[name] = keywords[keyword]
        return flat_json(arguments) or _as_json(self._name, arguments)

    def _is_argument_set(self, value: dict[Any, Any]) -> bool:
        takes_dict = self._description["first_takes_dict"]
        if takes_dict is None:
            return bool(value) and value.keys() <= set(self._names.values())
        return not takes_dict

    @cached_property
    def __signature__(self) -> inspect.Signature:
        Parameter = inspect.Parameter
        parameters = [
            Parameter(
                item["helper"],
                Parameter.POSITIONAL_OR_KEYWORD,
                default=item.get("default", Parameter.empty if item["required"] else _Text("...")),
                annotation=_Text(item["type"]),
            )
            for item in self._description["parameters"]
        ]
        if rest := self._description["rest"]:
            parameters.append(Parameter(rest, Parameter.VAR_KEYWORD))
        return inspect.Signature(parameters, return_annotation=_Text(self._description["returns"]))


def _make_helper(description: dict[str, Any]) -> Callable[..., Any]:
    name, binder = description["name"], _Binder(description)

    encoded_name, keeps_names = encode_name(name), binder.keeps_names

    def helper(*values: Any, **keywords: Any) -> Any:
        arguments = flat_json(keywords) if keeps_names and not values else None
        return answer_to(name, encoded_name, arguments or binder.bind(values, keywords))

    helper.__name__ = helper.__qualname__ = description["helper"]
    helper.__doc__ = description["doc"]
    helper.__module__ = "tools"
    helper.__wrapped__ = binder  # type: ignore[attr-defined]
    _preparers[helper] = binder
    return helper


def install() -> None:
    _preparers[callTool] = _prepare_by_name
    vars(tools).update(call=callTool, ToolError=ToolError)
    vars(builtins).update(callTool=callTool, tools=tools, ToolError=ToolError, search_tools=search_tools)


def provide(descriptions: bytes, namespace: dict[str, Any], *, continues: bool = False) -> None:
    """Puts this run's helpers in place of the previous run's. A name that the code has taken stays the code's."""
    global _described
    if descriptions != _described and descriptions != SAME_TOOLS:
        for name, helper in installed.items():
            for place in (namespace, vars(tools)):
                if place.get(name) is helper:
                    del place[name]
            del _preparers[helper]
        installed.clear()
        for item in json.loads(descriptions.decode() or "[]"):
            if item["name"] != SEARCH_TOOL:
                installed[item["helper"]] = _make_helper(item)
        vars(tools).update(installed, call=callTool)
        _described = descriptions
        if continues:
            _show_digest(descriptions)
    # In a session they are mostly there already, and this is the quick way to tell.
    if not (continues and installed.keys() <= namespace.keys()):
        for name, helper in installed.items():
            namespace.setdefault(name, helper)


def _show_digest(descriptions: bytes) -> None:
    import hashlib

    is_many = len(descriptions) > MANY_TOOLS_BYTES
    channel.tools_digest[:] = hashlib.sha256(descriptions).digest() if is_many else bytes(DIGEST_BYTES)
