"""An instance's state between two calls, as its difference from the image that it started from."""

from __future__ import annotations

import mmap
import sys
from collections.abc import Iterator
from typing import NamedTuple

from .image import Image
from .instance import Instance
from .pages import Spans, written_spans

_GRAIN_BYTES = 4096
_ZEROS = bytes(_GRAIN_BYTES)


class Checkpoint(NamedTuple):
    """It never changes, so forks share it."""

    size: int
    globals: dict[str, int]
    spans: Spans
    # The spans' bytes, end to end.
    content: memoryview

    def pieces(self) -> Iterator[tuple[int, memoryview]]:
        offset = 0
        for start, end in self.spans:
            yield start, self.content[offset : offset + end - start]
            offset += end - start

    def restore(self, instance: Instance) -> None:
        """The instance must be in the state of the image."""
        instance.grow_to(self.size)
        for start, piece in self.pieces():
            instance.memory.write(start, piece)
        instance.set_globals(self.globals)

    def trimmed(self, image: Image) -> Checkpoint:
        """Without the pages that were written to but did not change."""
        changed = [item for start, piece in self.pieces() for item in _changed(start, piece, image)]
        return _packed(self.size, self.globals, changed)


def take_checkpoint(instance: Instance, image: Image) -> Checkpoint:
    memory = instance.memory.borrow(0, instance.memory.size)
    spans = written_spans(instance.memory.base, len(memory))
    pieces = list(_changed(0, memory, image)) if spans is None else [(start, memory[start:end]) for start, end in spans]
    return _packed(len(memory), instance.get_globals(), pieces)


def _changed(start: int, content: memoryview, image: Image) -> Iterator[tuple[int, memoryview]]:
    for offset in range(0, len(content), _GRAIN_BYTES):
        page, at = content[offset : offset + _GRAIN_BYTES], start + offset
        if page.tobytes() != (image.memory[at : at + _GRAIN_BYTES].tobytes() or _ZEROS):
            yield at, page


def _packed(size: int, globals_: dict[str, int], pieces: list[tuple[int, memoryview]]) -> Checkpoint:
    buffer = new_buffer(sum(len(piece) for _, piece in pieces))
    spans: Spans = []
    for start, piece in pieces:
        buffer.write(piece)
        spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, start + len(piece)))
    return Checkpoint(size, globals_, spans, memoryview(buffer)[: buffer.tell()])


def new_buffer(size: int) -> mmap.mmap:
    """Unlike memory from malloc, it goes back to the system as soon as it is dropped."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size or 1)
    return mmap.mmap(-1, size or 1, flags=mmap.MAP_PRIVATE | getattr(mmap, "MAP_POPULATE", 0))
