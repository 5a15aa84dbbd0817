"""The event loop on which async tools run when the caller has none."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from .. import forking
from ..errors import UsageError

if TYPE_CHECKING:
    import asyncio

_THREAD_NAME = "wasm-sandbox-loop"
_lock = forking.Lock()
_loop: asyncio.AbstractEventLoop | None = None


def shared_loop() -> asyncio.AbstractEventLoop:
    """One for the process, so that a tool's connections and locks stay valid from call to call."""
    global _loop
    import asyncio

    with _lock:
        if _loop is None:
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name=_THREAD_NAME, daemon=True).start()
            _loop = loop
        return _loop


def refuse_to_block_shared_loop() -> None:
    if threading.current_thread().name == _THREAD_NAME:
        raise UsageError("In an async tool, use arun() or acall(). Blocking would stop every other async tool")


def _forget() -> None:
    global _loop
    _loop = None


forking.in_child(_forget)
