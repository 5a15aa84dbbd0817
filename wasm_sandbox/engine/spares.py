"""Instances that stand ready, each in exactly the state of its image.

Most of a new instance's cost is page faults. So after a small run that ended normally, the pages that it wrote are
copied back from the image. Memory and globals are a module's whole state: the fuser admits no change to a table.
"""

from __future__ import annotations

import weakref
from contextlib import suppress

from .._util.deadline import Deadline
from .._util.watchdog import TICK_SECONDS
from . import idle, room
from .image import Image
from .instance import Instance, open_instances
from .native import NativeError
from .program import Program
from .rewinder import Rewinder
from .threads import guest_threads

# Enough for a busy server. One takes about half a megabyte, and there are only as many as have run at once.
MAX_SPARES = 32


class Spares:
    def __init__(self, program: Program, image: Image) -> None:
        self._program = program
        self._image = image
        self._ready = idle.Shelf(MAX_SPARES)
        # Those that are still as their last run left them.
        self._used = idle.Shelf(MAX_SPARES)
        for shelf in (self._ready, self._used):
            weakref.finalize(self, shelf.close_all).atexit = False

    def take(self, deadline: Deadline | None = None) -> Instance:
        """With a deadline, a lack of room is waited out while other runs may still free some."""
        while (instance := self._ready.take_newest() or self._reset_one()) is None:
            while len(open_instances) >= room.most_instances() and idle.close_one():
                pass
            try:
                return Instance(self._program, self._image)
            except (NativeError, OSError):
                if idle.close_one():
                    continue
                if deadline is None or not open_instances:
                    raise
                deadline.sleep(TICK_SECONDS)
        return instance

    def give_back(self, instance: Instance) -> None:
        """On a guest thread. The instance is reset when the thread has nothing else to do, or when it is needed."""
        if instance.trapped or instance.memory.size != len(self._image.memory):
            return instance.close()
        self._used.put(instance, instance)
        guest_threads.when_idle(self._reset_all)

    def _reset_all(self) -> None:
        while (instance := self._reset_one()) is not None:
            self._ready.put(instance, instance)

    def _reset_one(self) -> Instance | None:
        while (instance := self._used.take_newest()) is not None:
            with suppress(OSError, MemoryError):  # a new instance will do
                instance.rewinder = instance.rewinder or Rewinder(instance.memory, self._image)
                if instance.rewinder.rewind():
                    instance.set_globals(self._image.globals)
                    return instance
            instance.close()
        return None
