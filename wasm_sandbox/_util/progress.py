from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """Shows on stderr, with a dot a second, that a slow step is under way."""
    started, finished = time.monotonic(), threading.Event()

    def tick() -> None:
        while not finished.wait(1):
            _show(".")

    _show(f"wasm-sandbox: {activity} ")
    ticker = threading.Thread(target=tick, name="wasm-sandbox-progress", daemon=True)
    ticker.start()
    try:
        yield
    finally:
        finished.set()
        ticker.join()
        _show(f" {time.monotonic() - started:.0f} s\n")


def _show(text: str) -> None:
    if sys.stderr is not None:
        with suppress(OSError, ValueError):
            print(text, end="", file=sys.stderr, flush=True)
