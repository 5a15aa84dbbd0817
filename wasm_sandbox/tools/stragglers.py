"""Counts the threads that are still inside a tool which nobody waits for. Python cannot end them."""

from __future__ import annotations

from collections import Counter

from .._util import forking, real
from .call import ToolCall

# One hung tool must leave a user its other tools, and one user must leave the others theirs.
MAX_FOR_ONE_TOOL = 64
MAX_FOR_ONE_USER = 128
MAX_IN_ALL = 1024


class Stragglers:
    def __init__(self) -> None:
        self._reset()
        forking.in_child(self._reset)

    def _reset(self) -> None:
        self._lock = real.Lock()
        self.counts = Counter[tuple[str | None, ...]]()

    def change(self, call: ToolCall, by: int) -> None:
        with self._lock:
            for key in _limits(call):
                self.counts[key] += by
                if self.counts[key] <= 0:
                    del self.counts[key]

    def too_many(self, call: ToolCall) -> bool:
        if not self.counts:
            return False
        with self._lock:
            return any(self.counts[key] >= most for key, most in _limits(call).items())


def _limits(call: ToolCall) -> dict[tuple[str | None, ...], int]:
    return {(call.user, call.name): MAX_FOR_ONE_TOOL, (call.user,): MAX_FOR_ONE_USER, (): MAX_IN_ALL}


stragglers = Stragglers()
