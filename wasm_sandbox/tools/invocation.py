"""One call, from its start to its single outcome."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, copy_context
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from .._util import real
from .._util.logs import logger
from .._util.loop import shared_loop
from .._util.watchdog import watchdog
from .call import CallOutcome, ToolCall, ToolRecord
from .observer import announce
from .stragglers import stragglers

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from concurrent.futures import Future

    from .tool import Tool

JSON_TYPES = frozenset({dict, list, str, int, float, bool, type(None)})


class Abandoned(Exception):
    """Nobody waits for the call any more, so its remaining steps are skipped."""


class Invocation:
    """Any thread may end it. Only the first outcome counts."""

    outcome: CallOutcome | None = None
    answer = b""
    error: str | None = None
    seconds = 0.0
    # It is valid, and waits for a decision that only a later run can bring.
    is_held = False
    _started: float | None = None
    _has_thread = _is_straggling = False
    _listener: Callable[[Invocation], object] | None = None
    _awaited: Future[Any] | None = None

    def __init__(
        self,
        ordinal: int,
        call: ToolCall,
        tool: Tool | None,
        as_json: bytes,
        weight: float,
        loop: AbstractEventLoop | None,
        record: Callable[[Invocation], ToolRecord] | None,
        context: Context | None = None,
    ) -> None:
        """`ordinal` is its place among the run's calls, from 1. An async tool runs on `loop`, or on a shared one."""
        self.ordinal = ordinal
        self.call = call
        self.tool = tool
        self.as_json = as_json
        self.weight = weight
        self.context = copy_context() if context is None else context
        self._loop = loop
        self._record = record
        self._lock = real.Lock()
        self._observer = self.context.run(announce, call) if record else None

    @property
    def holds_arguments(self) -> bool:
        return self.outcome is None or (self._is_straggling and self._has_thread)

    def watch(self, listener: Callable[[Invocation], object]) -> None:
        """Tells the listener when the call is held, and when it ends. Call it before another thread has the call."""
        if self.outcome is None:
            self._listener = listener
        else:
            listener(self)

    def hold(self) -> None:
        # Where another process decides, the call counted as begun until now.
        self.is_held, self._started = True, None
        if (listener := self._listener) is not None:
            listener(self)

    def end(self, outcome: CallOutcome, *, answer: bytes = b"", error: str | None = None) -> None:
        """A call that never reached its tool was refused, however it ends."""
        with self._lock:
            if self.outcome is not None:
                return
            self.answer, self.error = answer, error
            if self._started is None:
                self.outcome = "refused"
            else:
                self.seconds = monotonic() - self._started
                self.outcome = outcome
            awaited = self._awaited
            if outcome == "abandoned" and self._has_thread and awaited is None and not self.is_held:
                self._is_straggling = True
                stragglers.change(self.call, +1)
            # Under the lock, so that whoever finds the call ended also finds its record.
            record = self._record and self._record(self)
        if awaited is not None:
            awaited.cancel()
        if self._observer is not None and record is not None:
            try:
                self._observer(record, answer)
            except Exception:
                logger().exception("An observer of the call %s failed", self.call.id)
        listener, self._listener = self._listener, None
        if listener is not None:
            listener(self)

    # The rest is for the thread that carries the call out.

    def __enter__(self) -> None:
        self._has_thread = True

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._has_thread = False
            if self._is_straggling:
                stragglers.change(self.call, -1)

    def check(self) -> None:
        if self.outcome is not None:
            raise Abandoned

    def begin(self, since: float | None = None) -> None:
        """From here on, or since that time, the call may have an effect."""
        with self._lock:
            self.check()
            self._started = since or monotonic()

    @contextmanager
    def time_limit(self, seconds: float) -> Iterator[None]:
        due = monotonic() + seconds

        def poll() -> None:
            if monotonic() > due:
                watchdog.forget(poll)
                error = f"{self.call.name} did not answer within its limit of {seconds:g} s"
                watchdog.hand_off(partial(self.end, "abandoned", error=error))

        watchdog.watch(poll)
        try:
            yield
        finally:
            watchdog.forget(poll)

    def value_of(self, returned: Any) -> Any:
        """What a sync function returned, or what an async one gives in the end."""
        is_awaitable = type(returned) not in JSON_TYPES and inspect.isawaitable(returned)
        return self._wait_for(returned) if is_awaitable else returned

    def _wait_for(self, value: Awaitable[Any]) -> Any:
        import asyncio

        async def settle() -> tuple[Any, BaseException | None]:
            try:
                return await value, None
            except (SystemExit, KeyboardInterrupt) as error:  # these would stop the whole loop
                return None, error

        coroutine = settle()
        try:
            loop = self._loop or shared_loop()
            with self._lock:
                self.check()
                awaited = self._awaited = asyncio.run_coroutine_threadsafe(coroutine, loop)
        except (Abandoned, RuntimeError):
            for unstarted in (coroutine, value):
                if inspect.iscoroutine(unstarted):
                    unstarted.close()
            raise
        done: real.SimpleQueue[object] = real.SimpleQueue()
        awaited.add_done_callback(done.put)
        done.get()
        self._awaited = None
        if awaited.cancelled():
            self.check()
        result, error = awaited.result()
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
        return sum(call.weight for call in self._calls) + min(weight, 1) <= self._MAX_WEIGHT
