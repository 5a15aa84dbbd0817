"""What the two kinds of argument validation have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

from python_wasm.runner.protocol import shorten

from .call import ToolCall

Schema = dict[str, Any]
MAX_PROBLEMS = 8


class InvalidArguments(Exception):
    def __init__(self, problems: Iterable[tuple[Iterable[object], str]]) -> None:
        """Each problem is a path into the arguments, and what is wrong there."""
        parts = (f"{'.'.join(map(str, path)) or 'arguments'}: {message}" for path, message in problems)
        super().__init__("; ".join(shorten(part, 300) for part in parts))


class Bound(NamedTuple):
    positional: list[Any]
    keywords: dict[str, Any]
    # The arguments as the tool will see them, as JSON data.
    as_data: Callable[[], dict[str, Any]]


class Arguments(Protocol):
    schema: Schema
    returns: Schema | None
    # Whether the function is given the call, or its arguments themselves.
    shares_the_call: bool

    def bind(self, call: ToolCall, as_json: bytes) -> Bound:
        """Validates, or raises InvalidArguments."""
