"""Event loops on threads of their own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from ..errors import UsageError
from . import forking, real
from .threads import start_thread

if TYPE_CHECKING:
    import asyncio
    from collections.abc import Coroutine
    from concurrent.futures import Future

T = TypeVar("T")


class BackgroundLoop:
    """It starts when it is first needed, and again in a forked child."""

    def __init__(self) -> None:
        self._lock = forking.Lock()
        self._forget()
        forking.in_child(self._forget)

    def _forget(self) -> None:
        self.current: asyncio.AbstractEventLoop | None = None
        self.thread_id: int | None = None

    def get(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self.current is None:
                self.current = self._start()
            return self.current

    def _start(self) -> asyncio.AbstractEventLoop:
        import asyncio

        made: real.SimpleQueue[asyncio.AbstractEventLoop | Exception] = real.SimpleQueue()

        def serve() -> None:
            try:
                # Under gevent, a loop belongs to the thread that made it.
                loop = asyncio.new_event_loop()
            except Exception as error:
                return made.put(error)
            self.thread_id = real.get_ident()
            made.put(loop)
            loop.run_forever()

        start_thread(serve)
        if isinstance(loop := made.get(), Exception):
            raise loop
        return loop

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        import asyncio

        return asyncio.run_coroutine_threadsafe(coroutine, self.get())


# Where async tools run when the caller has no loop. With one for the process, a tool's connections and locks stay
# valid from call to call.
_shared = BackgroundLoop()
shared_loop = _shared.get


def refuse_to_block_shared_loop() -> None:
    if _shared.thread_id is not None and _shared.thread_id == real.get_ident():
        raise UsageError("In an async tool, use arun() or acall(). Blocking would stop every other async tool")
