"""`ProcessExecutor`'s child processes, and the choice among those that are idle."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

from ..._util import real
from ...errors import SetupError
from ...limits import MIB
from ...sessions.snapshot import Snapshot
from ..confinement import permissions, stderr
from ..confinement.grants import Grants, writable_folders
from ..confinement.trial import Confinement
from ..protocol.connection import Connection, Lost
from ..protocol.messages import Ended, Raised, Setup, Walls
from ..protocol.sockets import SocketLink
from ..protocol.starting import FROM_STARTING, Outdated

_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from wasm_sandbox.remote.worker import main; main(int(sys.argv[1]))"


class Worker:
    """A child process and the connection to it. The child is killed when this is dropped."""

    # The session that it ran last, by its key, and the state that it holds of it.
    session: str | None = None
    holds: Snapshot | None = None
    # `set_up` decides these. A worker whose grants are outdated serves only the run that it was set up for.
    room: int
    grants: Grants
    has_outdated_grants = False

    def __init__(self, folder: str, confinement: Confinement) -> None:
        self._writable: list[str] = []
        try:
            near, far = socket.socketpair()
            with far, _walls(confinement, self._writable) as (self._walls, descriptors):
                process = real.subprocess().Popen(
                    [sys.executable, "-I", "-c", _BOOT, str(far.fileno()), *map(os.path.abspath, sys.path)],
                    env={},
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[far.fileno(), *descriptors],
                    # Ctrl-C is for the parent.
                    start_new_session=True,
                )
        except (OSError, RuntimeError) as error:
            raise SetupError(f"Cannot start a worker: {error}") from error
        self.kill = weakref.finalize(self, _kill, process, near, os.getpid())
        self.link = SocketLink(near, expects_heartbeat=True)
        self.link.max_bytes = MIB
        self.connection = Connection(self.link)

    async def set_up(self, setup: Setup, room: int, grants: Grants) -> None:
        self.room, self.grants = room, grants
        self._writable.extend(writable_folders(grants))
        walls = self._walls and self._walls.model_copy(update={"grants": list(grants)})
        self.connection.post(setup.model_copy(update={"room_bytes": room, "walls": walls}))
        try:
            while not isinstance(message := await self.connection.receive(FROM_STARTING), Ended | Raised):
                self.has_outdated_grants |= isinstance(message, Outdated)
        except Lost as loss:
            raise Lost(f"{loss} while it started") from None
        if isinstance(message, Raised):
            raise message.exception()


@contextmanager
def _walls(confinement: Confinement, writable: Collection[str]) -> Iterator[tuple[Walls | None, list[int]]]:
    """With no grants yet, and with the descriptors to start the worker with, which are closed here afterwards."""
    if not (confinement.seccomp or confinement.landlock):
        yield None, []
        return
    descriptors = [stderr.relay()]
    try:
        asks_through = None
        if confinement.seccomp:
            descriptors.append(asks_through := permissions.serve(writable))
        walls = Walls(
            seccomp=confinement.seccomp,
            landlock=confinement.landlock > 0,
            grants=[],
            stderr=descriptors[0],
            permissions=asks_through,
        )
        yield walls, descriptors
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def _kill(process: subprocess.Popen[bytes], near: socket.socket, parent: int) -> None:
    near.close()
    if os.getpid() == parent:
        process.kill()
        process.wait()
    else:
        process.returncode = 0  # a forked copy's, which has nothing to wait for


class IdleWorkers:
    """The one that has been idle longest comes first. A worker with more than the `usual_room` serves one session."""

    def __init__(self, usual_room: int) -> None:
        self._usual_room = usual_room
        self._workers: list[Worker] = []
        # At most one, which has been started but not set up. So it can still be given any grants.
        self._spares: list[Worker] = []

    def take(self, room: int, grants: Grants, session: str | None, places: int) -> Worker | None:
        """A session goes back to the worker that holds it, and pushes another out only once the pool is full.

        `places` is how many workers may be idle while this run is under way. A worker cannot be granted more files
        later, and must have no more than the run needs, so its `grants` must be the same.
        """
        fitting = [each for each in self._workers if each.room == room and each.grants == grants]
        shared = fitting if room == self._usual_room else []
        if session is None:
            suited = ([each for each in shared if each.session is None] or shared)[::-1]
        else:
            suited = [each for each in fitting if each.session == session]
            suited += [each for each in shared if each.session is None]
            suited += shared if len(self._workers) > places else []
        return next(filter(self._remove, suited), None)

    def _remove(self, worker: Worker) -> bool:
        """False if another thread was quicker."""
        try:
            self._workers.remove(worker)
        except ValueError:
            return False
        return True

    def put(self, worker: Worker, places: int) -> None:
        self._workers.append(worker)
        self.keep_at_most(places)

    def keep_at_most(self, places: int) -> None:
        self._kill(self._workers[::-1][places:])

    def take_spare(self) -> Worker | None:
        try:
            return self._spares.pop()
        except IndexError:
            return None

    def keep_spare(self, start: Callable[[], Worker]) -> None:
        if not self._spares:
            # The run that needs it will try again, and report the failure.
            with suppress(SetupError):
                self._spares.append(start())

    def forget(self, session: str) -> None:
        holders = [each for each in self._workers.copy() if each.session == session]
        for worker in holders:
            worker.session = worker.holds = None
        self._kill([each for each in holders if each.room != self._usual_room])

    def close(self) -> None:
        self._kill(self._workers.copy())
        if spare := self.take_spare():
            spare.kill()

    def _kill(self, workers: list[Worker]) -> None:
        for worker in filter(self._remove, workers):
            worker.kill()
