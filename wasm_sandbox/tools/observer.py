"""Lets the agent runtimes see each call that passes any gate in their context, whichever executor made that gate."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .call import ToolCall, ToolRecord

CallEnded = Callable[[ToolRecord, bytes], object]
Observer = Callable[[ToolCall], CallEnded]
_observer: ContextVar[Observer | None] = ContextVar("wasm_sandbox_observer", default=None)


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def announce(call: ToolCall) -> CallEnded | None:
    """Call it in the tool's own copy of the context. What that tool does with other gates is its own affair."""
    if (observer := _observer.get()) is None:
        return None
    _observer.set(None)
    return observer(call)
