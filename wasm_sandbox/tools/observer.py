"""Lets a caller see each tool call that is made on its behalf, whichever executor or toolbox holds the gate."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .._util.logs import logger
from ..errors import UsageError
from .call import ToolCall, ToolRecord

CallEnded = Callable[[ToolRecord, bytes], object]
Observer = Callable[[ToolCall], CallEnded | None]
_observer: ContextVar[Observer | None] = ContextVar("wasm_sandbox_observer", default=None)


@contextmanager
def observe_calls(observer: Observer) -> Iterator[None]:
    """Calls `observer(call)` as each tool call arrives, for the runs and toolbox calls that start inside the block.

    It may return a function, which gets the call's record and its answer, as JSON bytes, when the call ends. Either may
    be called on any thread, and must not block or change the call. An inner block hides its calls from an outer one.
    """
    if not callable(observer):
        raise UsageError(f"observer must be a function, not {observer!r}")
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def is_observed() -> bool:
    return _observer.get() is not None


def announce(call: ToolCall) -> CallEnded | None:
    """Tells the observer of a call. Call it in the tool's own copy of the context, where it then removes the observer.

    So the calls that a tool itself makes, through other gates, are not reported.
    """
    if (observer := _observer.get()) is None:
        return None
    _observer.set(None)
    try:
        return observer(call)
    except Exception:
        logger().exception("An observer of the call %s failed", call.id)
        return None
