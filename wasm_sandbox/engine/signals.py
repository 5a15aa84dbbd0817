"""Keeps wasmtime's signal handlers in place.

A trap is a signal. Turning `faulthandler` on or off, as pytest does, replaces the handlers, and the next trap would
kill the process. wasmtime passes signals that are not its own on to the handlers that it found at its start.
"""

from __future__ import annotations

import ctypes
import faulthandler
import signal
import sys

_SIGACTION_WORDS = 32  # larger than struct sigaction, whose first word is the handler
_Action = ctypes.c_size_t * _SIGACTION_WORDS


class TrapHandlers:
    def __init__(self) -> None:
        """Call it right after the first engine is made."""
        self._saved: list[tuple[int, ctypes.Array[ctypes.c_size_t]]] = []
        self._faulthandler_was_on = faulthandler.is_enabled()
        if sys.platform != "win32":
            self._sigaction = ctypes.PyDLL(None).sigaction
            numbers = [signal.SIGSEGV, signal.SIGILL, signal.SIGFPE] + [signal.SIGBUS] * (sys.platform == "darwin")
            for number in map(int, numbers):
                self._sigaction(number, None, action := _Action())
                self._saved.append((number, action))

    def restore(self) -> None:
        """Before each run: puts back those that were replaced."""
        self._faulthandler_was_on = faulthandler.is_enabled()
        current = _Action()
        for number, action in self._saved:
            self._sigaction(number, None, current)
            if current[0] != action[0]:
                self._sigaction(number, action, None)

    def restore_if_toggled(self) -> None:
        """While a run is under way."""
        if faulthandler.is_enabled() != self._faulthandler_was_on:
            self.restore()
