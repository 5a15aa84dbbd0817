"""How a caller waits for one of the library's threads, whether it is a thread, a greenlet or a task."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

from . import real


class ThreadSignal:
    """Any thread may `notify`. A notice that comes before the wait is not lost."""

    def __init__(self) -> None:
        self._notices: real.SimpleQueue[None] = real.SimpleQueue()

    def notify(self) -> None:
        self._notices.put(None)

    def wait(self) -> None:
        self._notices.get()


class GreenletSignal(ThreadSignal):
    """Lets the thread's other greenlets run during the wait."""

    _watcher: Any = None

    def notify(self) -> None:
        super().notify()
        if (watcher := self._watcher) is not None:
            with suppress(ValueError, AttributeError):  # the wait has just ended, and closed it
                watcher.send()

    def wait(self) -> None:
        hub = sys.modules["gevent"].get_hub()
        woken = sys.modules["gevent.hub"].Waiter()
        with hub.loop.async_() as watcher:
            watcher.start(woken.switch, None)
            self._watcher = watcher
            try:
                if self._notices.empty():
                    woken.get()
            finally:
                self._watcher = None
                watcher.stop()
        super().wait()


def new_signal() -> ThreadSignal:
    """For the code that calls this to wait on."""
    monkey = sys.modules.get("gevent.monkey")
    is_green = monkey is not None and monkey.is_module_patched("threading")
    return GreenletSignal() if is_green else ThreadSignal()


class TaskSignal:
    """As ThreadSignal, for a task of the running event loop."""

    def __init__(self) -> None:
        import asyncio

        self.loop = asyncio.get_running_loop()
        self._event = asyncio.Event()

    def notify(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(self._event.set)

    async def wait(self) -> None:
        await self._event.wait()
        self._event.clear()
