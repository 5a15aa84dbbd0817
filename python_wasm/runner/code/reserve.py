"""Memory that is held back, so that a full interpreter has room to say so, or to compile the code that frees some."""

from __future__ import annotations

_BYTES = 1 << 19
_held: list[bytes] = []


def take() -> None:
    if not _held:
        try:
            _held.append(bytes(_BYTES))
        except MemoryError:
            return


def give_back() -> bool:
    """False if there was none."""
    had_some = bool(_held)
    _held.clear()
    return had_some
