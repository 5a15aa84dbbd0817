"""Keeps real threads that import one module at once from hanging under gevent.

Python makes a lock for each module that is being imported. Under gevent that is a green lock, which can fail to wake
a waiter on another thread. A real lock would not do either: a greenlet that waits for it stops the one that holds it.
"""

from __future__ import annotations

import _thread
import sys
import time
from functools import cache
from types import SimpleNamespace

from . import real

_POLL_SECONDS = 0.001


class _PolledLock:
    """Needs no waking, and lets other greenlets run while it waits."""

    def __init__(self) -> None:
        self._lock = real.Lock()
        self.release, self.locked = self._lock.release, self._lock.locked

    def acquire(self, blocking: bool = True) -> bool:
        while not self._lock.acquire(False):
            if not blocking:
                return False
            # `time.sleep` is gevent's. A thread without a hub has no other greenlets, and needs none made.
            has_hub = sys.modules["gevent._hub_local"].get_hub_if_exists() is not None
            (time.sleep if has_hub else real.sleep)(_POLL_SECONDS)
        return True

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()


@cache
def replace_green_import_locks() -> None:
    """Only the import system's own view of `_thread` changes."""
    for_imports = SimpleNamespace(**vars(_thread) | {"allocate_lock": _PolledLock})
    vars(sys.modules["_frozen_importlib"])["_thread"] = for_imports
