"""Instances that no run is using. They only save time, so any of them may be closed to make room.

Each step here is one atomic operation and takes no lock, since the garbage collector drops sessions at any moment.
"""

from __future__ import annotations

from collections.abc import Callable
from weakref import WeakSet

from .._util.threads import Pool
from .._util.watchdog import watchdog
from .instance import Instance, open_instances
from .room import places

MAX_WARM_SESSIONS = 16


class Shelf:
    """Holds up to a number of instances, each under a key. One more pushes the oldest out."""

    def __init__(self, size: int) -> None:
        self.instances: dict[object, Instance] = {}
        self._size = size
        _shelves.add(self)

    def put(self, key: object, instance: Instance) -> None:
        self.instances[key] = instance
        if len(self.instances) > self._size:
            self.close_oldest()

    def take(self, key: object) -> Instance | None:
        return self.instances.pop(key, None)

    def take_newest(self) -> Instance | None:
        try:
            return self.instances.popitem()[1] if self.instances else None
        except KeyError:
            return None

    def close(self, key: object) -> bool:
        if (instance := self.take(key)) is not None:
            instance.close()
        return instance is not None

    def close_oldest(self) -> bool:
        return any(map(self.close, list(self.instances)))

    def close_all(self) -> None:
        while self.close_oldest():
            pass


_shelves: WeakSet[Shelf] = WeakSet()
# Of the sessions that ran last. Any other session is only its snapshot, and restores that to run.
warm_sessions = Shelf(MAX_WARM_SESSIONS)


def start_when_there_is_room(task: Callable[[], object], pool: Pool) -> None:
    """As `pool.submit`. Under a limit on address space, it makes room for the thread, or waits while runs free some."""
    while True:
        try:
            return pool.submit(task)
        except RuntimeError:
            if not places.are_limited or not open_instances:
                raise
            if not close_one():
                return watchdog.hand_off(task, pool)


def close_one() -> bool:
    """False if none is idle."""
    return warm_sessions.close_oldest() or any(shelf.close_oldest() for shelf in list(_shelves))
