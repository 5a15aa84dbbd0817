"""The event loop on which async tools run when the caller has none."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any, TypeVar

from ..errors import UsageError
from . import forking

if TYPE_CHECKING:
    import asyncio
    from collections.abc import Coroutine
    from concurrent.futures import Future

T = TypeVar("T")
_THREAD_NAME = "wasm-sandbox-loop"


class BackgroundLoop:
    def __init__(self, name: str) -> None:
        self.current: asyncio.AbstractEventLoop | None = None
        self._name = name
        self._lock = forking.Lock()
        forking.in_child(lambda: setattr(self, "current", None))

    def get(self) -> asyncio.AbstractEventLoop:
        import asyncio

        with self._lock:
            if self.current is None:
                loop = asyncio.new_event_loop()
                threading.Thread(target=loop.run_forever, name=self._name, daemon=True).start()
                self.current = loop
            return self.current

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        import asyncio

        return asyncio.run_coroutine_threadsafe(coroutine, self.get())


# One for the process, so that a tool's connections and locks stay valid from call to call.
shared_loop = BackgroundLoop(_THREAD_NAME).get


def refuse_to_block_shared_loop() -> None:
    if threading.current_thread().name == _THREAD_NAME:
        raise UsageError("In an async tool, use arun() or acall(). Blocking would stop every other async tool")
