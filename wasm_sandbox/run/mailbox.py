"""Carries a run's output and its end to the caller, which waits either on its thread or on its event loop."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING, Generic, TypeVar

from ..contract import OutputListener
from ..errors import UsageError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")
_MAX_BACKLOG = 64


class Mailbox(Generic[T]):
    def __init__(self, loop: AbstractEventLoop | None = None) -> None:
        self.loop = loop
        self._lock = threading.Lock()
        self._output: list[tuple[str, str]] = []
        self._ended: list[T | BaseException] = []
        self._wake: Callable[[], object]
        if loop is None:
            self._signals: SimpleQueue[None] = SimpleQueue()
            signals = self._signals
            self._wake = lambda: signals.put(None)
        else:
            import asyncio

            self._event = event = asyncio.Event()
            self._wake = lambda: loop.call_soon_threadsafe(event.set)

    def put_output(self, stream: str, text: str) -> None:
        with self._lock:
            self._output.append((stream, text))
            first = len(self._output) == 1
        if first:
            self._signal()

    def end(self, outcome: T | BaseException) -> None:
        with self._lock:
            self._ended.append(outcome)
        self._signal()

    def _signal(self) -> None:
        with suppress(RuntimeError):  # the caller's loop has closed
            self._wake()

    def _take(self) -> tuple[list[tuple[str, str]], bool]:
        with self._lock:
            output, self._output, ended = self._output, [], bool(self._ended)
        if len(output) > _MAX_BACKLOG:
            # A guest can print faster than a listener listens, and must not hold the caller up by that.
            joined = {name: "".join(text for stream, text in output if stream == name) for name in ("stdout", "stderr")}
            output = [(stream, text) for stream, text in joined.items() if text]
        return output, ended

    def _outcome(self) -> T:
        if isinstance(self._ended[0], BaseException):
            raise self._ended.pop(0)  # type: ignore[misc]
        return self._ended[0]

    def wait(self, on_output: OutputListener | None = None) -> T:
        while True:
            self._signals.get()
            output, ended = self._take()
            for stream, text in output:
                if on_output and inspect.iscoroutine(pending := on_output(stream, text)):
                    pending.close()
                    raise UsageError("An async on_output needs arun() or aexecute()")
            if ended:
                return self._outcome()

    async def await_end(self, on_output: OutputListener | None = None) -> T:
        while True:
            await self._event.wait()
            self._event.clear()
            output, ended = self._take()
            for stream, text in output:
                if on_output and inspect.isawaitable(pending := on_output(stream, text)):
                    await pending
            if ended:
                return self._outcome()
