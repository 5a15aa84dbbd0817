"""Puts a guest's memory back as it is in its image, by copying only the pages that were written."""

from __future__ import annotations

from .memory import Memory
from .pages import page_faults, written_spans

MAX_REWRITTEN_BYTES = 4 << 20


class Rewinder:
    """One for each instance. Runs write much the same pages, so it remembers them from one run to the next."""

    def __init__(self, memory: Memory, original: memoryview) -> None:
        self._memory = memory
        self._original = original
        self._faults_at_last_look: tuple[int, int] | None = None
        self._copies: list[tuple[memoryview, memoryview]] = []

    def rewind(self) -> bool:
        """False if it cannot be done, or a new instance would be cheaper. The memory must not have grown."""
        # The first write to a page is always a fault. So with no fault since the last look, no other page was written.
        faults = page_faults()
        if faults is None or faults != self._faults_at_last_look:
            spans = written_spans(self._memory.base, len(self._original))
            if spans is None or sum(end - start for start, end in spans) > MAX_REWRITTEN_BYTES:
                return False
            whole = self._memory.borrow(0, len(self._original))
            self._copies = [(whole[start:end], self._original[start:end]) for start, end in spans]
            self._faults_at_last_look = faults
        for target, source in self._copies:
            target[:] = source
        return True
