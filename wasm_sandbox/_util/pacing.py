"""Long work in small steps. Python keeps the GIL through a whole copy, and every other run would wait for its end."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from time import monotonic
from typing import TypeVar

from . import real

PIECE_BYTES = 1 << 18
_TURN_SECONDS = 0.001
T = TypeVar("T")
# Raises to stop the work.
Check = Callable[[], object]


def never_stop() -> None:
    """The check for work that must finish."""


def give_way() -> None:
    """Lets a thread that waits for the GIL have it. Without a real sleep, this one would take it straight back."""
    real.sleep(1e-6)


def paced(items: Iterable[T], check: Check = never_stop) -> Iterator[T]:
    """Calls `check` and gives way each millisecond, so a short loop does neither."""
    turn_ends = monotonic() + _TURN_SECONDS
    for item in items:
        if monotonic() > turn_ends:
            check()
            give_way()
            turn_ends = monotonic() + _TURN_SECONDS
        yield item


def pieces(size: int, check: Check = never_stop) -> Iterator[slice]:
    """Paced slices that cover that many bytes."""
    return paced((slice(start, min(start + PIECE_BYTES, size)) for start in range(0, size, PIECE_BYTES)), check)


def to_bytes(data: bytes | bytearray) -> bytes:
    if isinstance(data, bytes) or len(data) <= PIECE_BYTES:
        return bytes(data)
    copy = BytesIO()
    for piece in pieces(len(data)):
        copy.write(data[piece])
    return copy.getvalue()  # hands over its buffer, and does not copy it again
