"""For turning a framework's tools into ours."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from pydantic import ValidationError

from wasm_sandbox import ToolError, UsageError
from wasm_sandbox._support import InvalidArguments

T = TypeVar("T")


@contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Tools are made once, and learn from a context variable which call they are serving."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def guarded(needs_approval: bool | Iterable[str], names: Iterable[str]) -> set[str]:
    """The names of the tools that need approval: all, none, or those listed."""
    if isinstance(needs_approval, bool):
        return set(names) if needs_approval else set()
    listed = {needs_approval} if isinstance(needs_approval, str) else set(needs_approval)
    if unknown := listed.difference(names):
        raise UsageError(f"needs_approval names {min(unknown)!r}, which is not one of the tools")
    return listed


def invalid_arguments(error: ValidationError) -> ToolError:
    """A framework's refusal of a call's arguments, in the words that the gate uses for its own."""
    return ToolError(str(InvalidArguments.from_pydantic(error)))
