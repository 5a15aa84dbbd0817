"""The event loop on which all requests to models run.

A connection belongs to one event loop, and callers' loops come and go. With a loop for requests alone, a model client
belongs to no caller's loop and needs no closing. A forked child gets a new one.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from wasm_sandbox._support import BackgroundLoop

T = TypeVar("T")
Emit = Callable[[str], object]
_loop = BackgroundLoop()


async def on_request_loop(work: Callable[[Emit], Coroutine[Any, Any, T]], on_text: Emit) -> T:
    """Gives the result of `work`. The text that it emits meanwhile goes to `on_text`, on the caller's loop."""
    caller = asyncio.get_running_loop()
    texts: asyncio.Queue[str | None] = asyncio.Queue()

    def emit(text: str | None) -> None:
        with suppress(RuntimeError):  # the caller gave up, and closed its loop
            caller.call_soon_threadsafe(texts.put_nowait, text)

    outcome = _loop.submit(work(emit))
    outcome.add_done_callback(lambda _: emit(None))
    try:
        while (text := await texts.get()) is not None:
            on_text(text)
        return outcome.result()
    finally:
        outcome.cancel()
