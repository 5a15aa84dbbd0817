"""Gives freed memory back to the system. glibc keeps small blocks, such as a session's pages, unless it is asked."""

from __future__ import annotations

import ctypes
import sys

# Asking walks the whole heap, so it waits until it is worth that.
_WORTHWHILE_BYTES = 16 << 20
_freed_bytes = 0


def note_freed(size: int) -> None:
    global _freed_bytes
    _freed_bytes += size
    if _freed_bytes >= _WORTHWHILE_BYTES and sys.platform == "linux":
        _freed_bytes = 0
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)
