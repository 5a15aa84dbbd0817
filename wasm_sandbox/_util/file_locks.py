"""Locks on open files. The system frees one when its process dies, so a free lock tells that its owner is gone."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Literal

if sys.platform != "win32":
    import fcntl


def try_lock(descriptor: int) -> Literal["taken", "busy", "unsupported"]:
    if sys.platform == "win32":
        return "unsupported"
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return "busy"
    except OSError:
        return "unsupported"
    return "taken"


def unlock(descriptor: int) -> None:
    """Closing is not enough: a child that was forked meanwhile would keep the lock."""
    if sys.platform != "win32":
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
