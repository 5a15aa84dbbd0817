"""One call, from its start to its single outcome."""

from __future__ import annotations

import inspect
import threading
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from .._util.deadline import watchdog
from .._util.loop import shared_loop
from .call import CallOutcome, ToolCall
from .stragglers import stragglers

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from concurrent.futures import Future

_PLAIN = frozenset({dict, list, str, int, float, bool, type(None)})


class Abandoned(Exception):
    """Nobody waits for the call any more, so its remaining steps are skipped."""


class Invocation:
    def __init__(
        self, call: ToolCall, on_end: Callable[[Invocation], object], loop: AbstractEventLoop | None, weight: float
    ) -> None:
        self.call = call
        self.weight = weight
        self.outcome: CallOutcome | None = None
        self.is_held = False
        self.answer = b""
        self.error: str | None = None
        self.started: float | None = None
        self.seconds = 0.0
        self._on_end: Callable[[Invocation], object] | None = on_end
        self._loop = loop
        self._lock = threading.Lock()
        self._has_thread = self._straggling = False
        self._awaited: Future[Any] | None = None

    @property
    def holds_arguments(self) -> bool:
        return self.outcome is None or (self._straggling and self._has_thread)

    def hold(self) -> None:
        """It is valid, and waits for a decision that only a later run can bring."""
        self.is_held = True
        if (on_change := self._on_end) is not None:
            on_change(self)

    def end(self, outcome: CallOutcome, *, answer: bytes = b"", error: str | None = None) -> None:
        """Only the first outcome counts. A call that never reached its tool was refused, however it ends."""
        with self._lock:
            on_end, self._on_end = self._on_end, None
            if on_end is None:
                return
            self.seconds = 0.0 if self.started is None else time.monotonic() - self.started
            self.answer, self.error, self.outcome = answer, error, "refused" if self.started is None else outcome
            awaited = self._awaited
            if outcome == "abandoned" and self._has_thread and awaited is None and not self.is_held:
                self._straggling = True
                stragglers.change(self.call, +1)
        if awaited is not None:
            awaited.cancel()
        on_end(self)

    def __enter__(self) -> None:
        """Entered by the thread that carries the call out."""
        with self._lock:
            self._has_thread = True

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._has_thread = False
            if self._straggling:
                stragglers.change(self.call, -1)

    def dispatch(
        self, timeout: float | None, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]
    ) -> Any:
        with self._lock:
            started = self.started = time.monotonic()
        if timeout is None:
            return self.invoke(function, *args, **kwargs)

        def poll() -> None:
            if time.monotonic() - started > timeout:
                self.end("abandoned", error=f"{self.call.name} did not answer within its limit of {timeout:g} s")

        watchdog.watch(poll)
        try:
            return self.invoke(function, *args, **kwargs)
        finally:
            watchdog.forget(poll)

    def invoke(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls a sync or async function from a tool thread, and waits for its value."""
        if self.outcome is not None:
            raise Abandoned
        value = function(*args, **kwargs)
        return self._wait_for(value) if type(value) not in _PLAIN and inspect.isawaitable(value) else value

    def _wait_for(self, value: Awaitable[Any]) -> Any:
        import asyncio
        from concurrent.futures import CancelledError

        async def settle() -> tuple[Any, BaseException | None]:
            try:
                return await value, None
            except (SystemExit, KeyboardInterrupt) as error:  # these would stop the whole loop
                return None, error

        coroutine = settle()
        try:
            with self._lock:
                if self.outcome is not None:
                    raise Abandoned
                self._awaited = asyncio.run_coroutine_threadsafe(coroutine, self._loop or shared_loop())
        except (Abandoned, RuntimeError):
            for unstarted in (coroutine, value):
                if inspect.iscoroutine(unstarted):
                    unstarted.close()
            raise
        try:
            result, error = self._awaited.result()
        except CancelledError:
            if self.outcome is None:
                raise
            raise Abandoned from None
        finally:
            self._awaited = None
        if error is not None:
            raise error
        return result


class HeldArguments:
    """Parsed arguments take far more room than their JSON, so a run's large calls take turns."""

    _MAX_WEIGHT = 2

    def __init__(self) -> None:
        self._calls: list[Invocation] = []

    def add(self, call: Invocation) -> None:
        self._calls.append(call)

    def has_room_for(self, weight: float) -> bool:
        self._calls = [call for call in self._calls if call.holds_arguments]
        held = sum(call.weight for call in self._calls) if self._calls else 0
        return held + min(weight, 1) <= self._MAX_WEIGHT
