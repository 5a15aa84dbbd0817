"""Puts a guest's memory back as it is in its image, by copying only the pages that were written."""

from __future__ import annotations

import ctypes
import os
import sys

from .image import Image
from .memory import Memory
from .pages import Spans, page_faults, spans_in, written_pages

# A spare keeps what any of its runs wrote, and copies all that after each. A small run writes to pages all over its
# image, since it counts references there. So a large image, as one with pandas is, may keep more.
_REWRITTEN_BYTES, _LARGE_IMAGE_BYTES, _SHARE_OF_A_LARGE_IMAGE = 4 << 20, 48 << 20, 5
# Linux's IOV_MAX.
_SPANS_AT_A_TIME = 1024
# Copies many stretches in one call, without the GIL. So the run's caller goes on meanwhile.
_copy_in_kernel = getattr(ctypes.CDLL(None), "process_vm_readv", None) if sys.platform == "linux" else None


class Rewinder:
    """One for each instance. Runs write much the same pages, so it remembers them from one run to the next."""

    def __init__(self, memory: Memory, image: Image) -> None:
        self._memory = memory
        self._image = image
        size = len(image.memory)
        self._most_bytes = size // _SHARE_OF_A_LARGE_IMAGE if size > _LARGE_IMAGE_BYTES else _REWRITTEN_BYTES
        self._faults_at_last_look: tuple[int, int] | None = None
        self._written: bytes | None = None

    def rewind(self) -> bool:
        """False if it cannot be done, or a new instance would be cheaper. The memory must not have grown."""
        # The first write to a page is always a fault. So with no fault since the last look, no other page was written.
        faults = page_faults()
        if faults is None or faults != self._faults_at_last_look:
            if (written := written_pages(self._memory.base, len(self._image.memory))) is None:
                return False
            if written != self._written:
                self._plan(spans_in(written))
            self._written, self._faults_at_last_look = written, faults
        if self._size > self._most_bytes:
            return False
        if _copy_in_kernel is None or sum(_copy_in_kernel(os.getpid(), *call) for call in self._calls) != self._size:
            # A seccomp filter may refuse the call.
            for start, end in self._spans:
                self._memory.write(start, self._image.memory[start:end])
        return True

    def _plan(self, spans: Spans) -> None:
        self._spans = spans
        self._size = sum(end - start for start, end in spans)
        starts = range(0, len(spans), _SPANS_AT_A_TIME)
        self._calls = [self._arguments(spans[start : start + _SPANS_AT_A_TIME]) for start in starts]

    def _arguments(self, spans: Spans) -> tuple[object, ...]:
        def vectors(base: int) -> object:
            numbers = [number for start, end in spans for number in (base + start, end - start)]
            return (ctypes.c_size_t * len(numbers))(*numbers)

        count, no_flags = ctypes.c_ulong(len(spans)), ctypes.c_ulong(0)
        return vectors(self._memory.base), count, vectors(self._image.address), count, no_flags
