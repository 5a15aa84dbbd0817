from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from . import real
from .threads import tool_threads


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """Shows on stderr, with a dot a second, that a slow step is under way."""
    started = time.monotonic()
    # Held while the step is under way.
    working = real.Lock()
    working.acquire()

    def tick() -> None:
        while not working.acquire(timeout=1):
            _show(".")

    _show(f"wasm-sandbox: {activity} ")
    with suppress(RuntimeError):  # there is no thread for the dots
        tool_threads.submit(tick)
    try:
        yield
    finally:
        working.release()
        _show(f" {time.monotonic() - started:.0f} s\n")


def _show(text: str) -> None:
    if sys.stderr is not None:
        with suppress(OSError, ValueError):
            print(text, end="", file=sys.stderr, flush=True)
