"""Lets Cython code read int64 where it asks for `intp`, and the other way round, as it can where they are one type."""

from __future__ import annotations

import sys
from typing import Any

from ..code.failures import LIBRARY
from . import memory, switches

_WRITABLE = 1
_END_OF_C_STACK = 1 << 24


def install() -> None:
    memory.write(switches.BUFFER_HOOK, id(_fitted))


def _fitted(array: Any) -> Any:
    """A copy in the other width. None, or an error, leaves Cython to refuse the array."""
    numpy = sys.modules["numpy"]
    place, flags = memory.read(switches.LAST_BUFFER), memory.read(switches.LAST_BUFFER_FLAGS)
    # Writes would go to the copy.
    if not isinstance(array, numpy.ndarray) or flags & _WRITABLE:
        return None
    # A buffer on the stack is of Cython's older syntax, which can also reach the array's own data. pandas doesn't.
    if place < _END_OF_C_STACK and not sys._getframe(1).f_code.co_filename.startswith(f"{LIBRARY}/pandas/"):
        return None
    other = {numpy.int64: numpy.intp, numpy.intp: numpy.int64}.get(array.dtype.type)
    return other and numpy.asarray(array).astype(other)
