"""What this process remembers of the stored sessions that it used last. It only saves reading, so any of it may go."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple
from weakref import WeakValueDictionary

from ..._util import forking
from ...engine.idle import MAX_WARM_SESSIONS
from ...guests.guest import Guest
from ..lane import Lane
from ..warm import WarmInstance
from .contents import NO_FILES, NO_PAUSE, StoredFiles, StoredPause
from .pages import NO_MEMORY, StoredMemory


class Parts(NamedTuple):
    """Each has its digest, which tells whether the store still has the same."""

    memory: StoredMemory = NO_MEMORY
    files: StoredFiles = NO_FILES
    pause: StoredPause = NO_PAUSE
    guest: Guest | None = None


class Cached:
    def __init__(self) -> None:
        self.parts = Parts()
        self.warm = WarmInstance()


_lock = forking.Lock()


class Cache:
    """By each session's serial."""

    def __init__(self) -> None:
        self._recent: dict[str, Cached] = {}
        self._lanes: WeakValueDictionary[str, Lane] = WeakValueDictionary()

    def lane(self, serial: str) -> Lane:
        with _lock:
            return self._lanes.setdefault(serial, Lane())

    def peek(self, serial: str) -> Parts:
        return cached.parts if (cached := self._recent.get(serial)) else Parts()

    def get(self, serial: str) -> Cached:
        with _lock:
            self._recent[serial] = cached = self._recent.pop(serial, None) or Cached()
            oldest = next(iter(self._recent)) if len(self._recent) > MAX_WARM_SESSIONS else None
        if oldest is not None:
            self.forget(oldest)
        return cached

    def forget(self, serial: str) -> None:
        with suppress(KeyError):
            with _lock:
                cached = self._recent.pop(serial)
            cached.warm.close()

    def clear(self) -> None:
        for serial in list(self._recent):
            self.forget(serial)
