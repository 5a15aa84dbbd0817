"""What the two kinds of argument validation have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from python_wasm.runner.protocol import shorten
from python_wasm.runner.values import EXACT, FLOATS, NOT_UTF8, PLAIN, NotData

from ...guests import data
from ..call import ToolCall

if TYPE_CHECKING:
    from pydantic import ValidationError

Schema = dict[str, Any]
MAX_PROBLEMS = 8
PYTHON_TYPE = "x-python"


class InvalidArguments(Exception):
    def __init__(self, problems: Iterable[tuple[Iterable[object], str]]) -> None:
        """Each problem is a path into the arguments, and what is wrong there."""
        parts = (f"{'.'.join(map(str, path)) or 'arguments'}: {message}" for path, message in problems)
        super().__init__("; ".join(shorten(part, 300) for part in parts))

    @classmethod
    def from_pydantic(cls, error: ValidationError, whole: str = "arguments") -> InvalidArguments:
        """The first few of pydantic's findings. `whole` names the place of one that has no path."""
        found = error.errors(include_url=False, include_context=False, include_input=False)[:MAX_PROBLEMS]
        return cls((item["loc"] or [whole], item["msg"]) for item in found)


class Bound(NamedTuple):
    positional: list[Any]
    keywords: dict[str, Any]
    # The arguments as the tool will see them, as JSON data.
    as_data: Callable[[], dict[str, Any]]


class Arguments(Protocol):
    schema: Schema
    returns: Schema | None
    # The same two, where each part that has a Python type of its own names it, under PYTHON_TYPE.
    typed_schemas: tuple[Schema, Schema | None] | None
    # What the return annotation asks to keep of an answer.
    answer_keeps: int
    # Whether the function is given the call, or its arguments themselves.
    shares_the_call: bool
    # Turns JSON with no tags into the function's keywords, and runs none of the caller's code. It raises ValueError
    # where `bind` would say more. None if the parameters do not allow that.
    bind_simply: Callable[[bytes], dict[str, Any]] | None

    def bind(self, call: ToolCall, as_json: bytes, keep: int) -> Bound:
        """Validates, or raises InvalidArguments. `keep` is what the run's mode keeps."""


def shown(keep: int) -> int:
    """What a ToolCall keeps. Unless values are exact, bytes show as text where they are text."""
    return keep if keep in (PLAIN, EXACT) else FLOATS | NOT_UTF8


def narrow(arguments: dict[str, Any], keep_of: Callable[[str], int]) -> dict[str, Any]:
    """Each argument with no more than its parameter asks for."""
    narrowed = {}
    for name, value in arguments.items():
        try:
            narrowed[name] = value if (keep := keep_of(name)) == EXACT else data.narrowed(value, keep)
        except NotData as error:
            raise InvalidArguments([([name], f"cannot be sent: {error}")]) from None
    return narrowed
