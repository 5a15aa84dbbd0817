"""The instance that a session last ran in, which spares its next run the restoring."""

from __future__ import annotations

import weakref

from ..engine.checkpoint import UNCHANGED, Checkpoint, take_checkpoint
from ..engine.idle import close_one, warm_sessions
from ..engine.instance import Instance
from ..errors import SetupError
from ..run.execution import Execution
from .snapshot import Snapshot


class WarmInstance:
    """The instance lies on a shelf that all sessions share, and may be closed at any time to make room."""

    # The state that the instance is in.
    _memory: Checkpoint | None = None

    def __init__(self) -> None:
        self.key = object()
        weakref.finalize(self, warm_sessions.close, self.key).atexit = False

    def put(self, instance: Instance, memory: Checkpoint | None) -> None:
        self.close()
        self._memory = memory
        warm_sessions.put(self.key, instance)

    def take(self, memory: Checkpoint | None) -> Instance | None:
        """None unless there is one in that very state."""
        instance = warm_sessions.take(self.key) if memory is self._memory else None
        self.close()
        return instance

    def close(self) -> None:
        self._memory = None
        warm_sessions.close(self.key)


def snapshot_after(execution: Execution, before: Snapshot) -> Snapshot:
    guest, instance = execution.start.guest, execution.start.instance
    while True:
        try:
            memory = take_checkpoint(instance, guest.image, before.memory or UNCHANGED)
            return Snapshot(guest, memory, *execution.world.final_state())
        except (OSError, MemoryError) as error:
            if not close_one():
                raise SetupError("The host has no room to copy the session's state. Close other sessions") from error
