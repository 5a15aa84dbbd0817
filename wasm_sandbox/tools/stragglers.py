"""Counts the threads that are still inside a tool which nobody waits for. Python cannot end them."""

from __future__ import annotations

import threading
from collections import Counter

from .. import forking

# For each user's use of one tool, so that one tenant cannot take the tool from the others; and for the process.
MAX_FOR_ONE_NAME = 32
MAX_IN_ALL = 512


class Stragglers:
    def __init__(self) -> None:
        self._reset()
        forking.in_child(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._counts = Counter[str]()

    def change(self, qualified_name: str, by: int) -> None:
        with self._lock:
            self._counts[qualified_name] += by
            if self._counts[qualified_name] <= 0:
                del self._counts[qualified_name]

    def too_many(self, qualified_name: str) -> bool:
        with self._lock:
            return self._counts[qualified_name] >= MAX_FOR_ONE_NAME or self._counts.total() >= MAX_IN_ALL


stragglers = Stragglers()
