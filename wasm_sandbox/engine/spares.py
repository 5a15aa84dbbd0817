"""Instances that stand ready, each in exactly the state of its image.

Most of a new instance's cost is page faults. So after a small run that ended normally, the pages that it wrote are
copied back from the image. Memory and globals are a module's whole state: the fuser admits no change to a table.
"""

from __future__ import annotations

import weakref
from collections import deque

from .image import Image
from .instance import Instance
from .pages import written_spans
from .program import Program

MAX_SPARES = 4
MAX_REWRITTEN_BYTES = 4 << 20


class Spares:
    def __init__(self, program: Program, image: Image) -> None:
        self._program = program
        self._image = image
        self._ready: deque[Instance] = deque()
        weakref.finalize(self, _close_all, self._ready).atexit = False

    def take(self) -> Instance:
        try:
            return self._ready.pop()
        except IndexError:
            return Instance(self._program, self._image)

    def give_back(self, instance: Instance) -> None:
        if len(self._ready) < MAX_SPARES and self._restore(instance):
            self._ready.append(instance)
        else:
            instance.close()

    def _restore(self, instance: Instance) -> bool:
        memory, original = instance.memory, self._image.memory
        if instance.trapped or memory.size != len(original):
            return False
        spans = written_spans(memory.base, len(original))
        if spans is None or sum(end - start for start, end in spans) > MAX_REWRITTEN_BYTES:
            return False
        memory.copy_spans(original, spans)
        instance.set_globals(self._image.globals)
        return True


def _close_all(instances: deque[Instance]) -> None:
    while instances:
        instances.pop().close()
