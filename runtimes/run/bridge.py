"""Runs the async core for a sync caller, on the loop that also serves the sandbox's async tools."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeVar

from wasm_sandbox._support import new_signal, refuse_to_block_shared_loop, shared_loop

E = TypeVar("E")
T = TypeVar("T")
_UNWIND_SECONDS = 5.0


def drive(start: Callable[[Callable[[E], None]], Coroutine[Any, Any, T]]) -> Generator[E, None, T]:
    """Yields what the coroutine sends, and returns its value. Closing the generator, or Ctrl-C, cancels it."""
    refuse_to_block_shared_loop()
    items: deque[list[E]] = deque()
    # Under gevent, the standard queue cannot be woken from the loop's thread.
    arrived, unwound = new_signal(), threading.Event()

    def put(batch: list[E]) -> None:
        items.append(batch)
        arrived.notify()

    def get() -> list[E]:
        arrived.wait()
        return items.popleft()

    async def main() -> T:
        try:
            return await start(lambda item: put([item]))
        finally:
            unwound.set()

    future = asyncio.run_coroutine_threadsafe(main(), shared_loop())
    future.add_done_callback(lambda _: put([]))
    try:
        while batch := get():
            yield batch[0]
        return future.result()
    finally:
        if future.cancel():
            unwound.wait(_UNWIND_SECONDS)


def finish(generator: Generator[Any, None, T]) -> T:
    """Runs the generator to its end, and gives what it returns."""
    try:
        while True:
            next(generator)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        generator.close()
