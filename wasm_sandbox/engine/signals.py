"""Keeps wasmtime's signal handlers in place.

A trap is a signal. Turning `faulthandler` on or off, as pytest does, replaces the handlers, and the next trap would
kill the process. wasmtime passes signals that are not its own on to the handlers that it found at its start.
"""

from __future__ import annotations

import ctypes
import signal
import sys

_SIGACTION_WORDS = 32  # larger than struct sigaction, whose first word is the handler
_Action = ctypes.c_size_t * _SIGACTION_WORDS


class TrapHandlers:
    def __init__(self) -> None:
        """Call it right after the first engine is made."""
        self._saved: dict[int, ctypes.Array[ctypes.c_size_t]] = {}
        if sys.platform != "win32":
            self._sigaction = ctypes.PyDLL(None).sigaction
            numbers = (signal.SIGSEGV, signal.SIGILL, signal.SIGFPE, signal.SIGBUS)[
                : 4 if sys.platform == "darwin" else 3
            ]
            for number in map(int, numbers):
                self._saved[number] = _Action()
                self._sigaction(number, None, self._saved[number])

    def restore(self) -> None:
        for number, action in self._saved.items():
            self._sigaction(number, action, None)
