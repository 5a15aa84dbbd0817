"""A server stores every session. Those that have no id of the caller's are deleted once nobody can use them."""

from __future__ import annotations

import os
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ...errors import SandboxError


def temporary_name() -> str:
    return f"~{os.urandom(16).hex()}"


class Temporaries:
    """If the server cannot be reached, a session expires there."""

    def __init__(self) -> None:
        # By name: the process that made it, since a forked child must leave it to the parent, and how to delete it.
        self._known: dict[str, tuple[int, Callable[[], object]]] = {}
        self._dropped: deque[str] = deque()

    def add(self, name: str, holder: object, delete: Callable[[], object]) -> None:
        """It also deletes those whose holders were collected. A finalizer is no place for a request."""
        self._known[name] = os.getpid(), delete
        weakref.finalize(holder, self._dropped.append, name).atexit = False
        with suppress(IndexError):
            while self.delete(self._dropped.popleft()):
                pass

    def delete(self, name: str) -> bool:
        """False if the server failed."""
        try:
            if (known := self._known.pop(name, None)) and known[0] == os.getpid():
                known[1]()
        except SandboxError:
            return False
        return True

    def delete_all(self) -> None:
        for name in list(self._known):
            if not self.delete(name):
                return
