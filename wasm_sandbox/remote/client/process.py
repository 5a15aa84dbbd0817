from __future__ import annotations

import asyncio
import os
import socket
import subprocess
import sys
import weakref
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack

from ..._util import real
from ...audit.log import AuditLog
from ...contract import CodeExecutionResult, ExecutorInfo, Values
from ...engine import cache
from ...errors import SetupError, UsageError
from ...limits import MIB, Limits, require_count, tighter
from ...mount import Mount
from ...precheck import Precheck
from ...sandbox import Sandbox
from ...sessions.snapshot import Snapshot
from ...sessions.state import State
from ...tools.gate import Approver
from ...tools.tool import ToolLike
from ..protocol.connection import Connection, Lost
from ..protocol.messages import FROM_HOST, Alive, Raised, Setup, max_result_bytes
from ..protocol.sockets import SocketLink
from .relay import Relay
from .relayed import RelayedRun
from .worker_sessions import WorkerHome, WorkerTurn

if TYPE_CHECKING:
    from ...sessions.store.store import SessionStore

_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from wasm_sandbox.remote.worker import main; main(int(sys.argv[1]))"


class _SandboxOptions(TypedDict, total=False):
    tools: Iterable[ToolLike]
    limits: Limits | None
    mounts: Iterable[Mount]
    packages: Iterable[str | os.PathLike[str]]
    preload: Iterable[str]
    guest: Literal["default", "science"]
    approve: Approver | None
    precheck: Precheck | None
    audit: AuditLog | str | os.PathLike[str] | None
    max_concurrency: int
    values: Values
    store: SessionStore | str | os.PathLike[str] | None


class _Worker:
    """A child process and the connection to it. The child is killed when this is dropped."""

    # The session that it ran last, by its name, and the state that it holds of it.
    session: object | None = None
    holds: Snapshot | None = None

    def __init__(self, folder: str) -> None:
        try:
            near, far = socket.socketpair()
            with far:
                process = real.subprocess().Popen(
                    [sys.executable, "-I", "-c", _BOOT, str(far.fileno()), *map(os.path.abspath, sys.path)],
                    env={},
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[far.fileno()],
                    # Ctrl-C is for the parent.
                    start_new_session=True,
                )
        except OSError as error:
            raise SetupError(f"Cannot start a worker: {error}") from error
        self.kill = weakref.finalize(self, _kill, process, near, os.getpid())
        self.link = SocketLink(near, expects_heartbeat=True)
        self.link.max_bytes = MIB
        self.connection = Connection(self.link)

    async def set_up(self, setup: Setup) -> None:
        self.connection.post(setup)
        try:
            while isinstance(message := await self.connection.receive(FROM_HOST), Alive):
                pass
        except Lost as loss:
            raise Lost(f"{loss} while it started") from None
        if isinstance(message, Raised):
            raise message.exception()


def _kill(process: subprocess.Popen[bytes], near: socket.socket, parent: int) -> None:
    near.close()
    if os.getpid() == parent:
        process.kill()
        process.wait()
    else:
        process.returncode = 0  # a forked copy's, which has nothing to wait for


class ProcessExecutor(Relay):
    """A sandbox in a pool of child processes, as a second wall. Tools, hooks and the audit log stay in this one."""

    _host = "its worker process"

    def __init__(self, *, workers: int | None = None, **options: Unpack[_SandboxOptions]) -> None:
        if sys.platform == "win32":
            raise UsageError("ProcessExecutor needs OS limits that Windows does not have")
        require_count("workers", workers := os.cpu_count() or 1 if workers is None else workers)
        # It checks the options, describes them and keeps the sessions. It never runs a request's code.
        self._sandbox = sandbox = Sandbox(**options)
        limits = sandbox._settings.limits
        self._workers = min(workers, options.get("max_concurrency", workers))
        # With every field set, so that a worker chooses none.
        super().__init__(replace(sandbox._settings, limits=tighter(limits, limits)), 4 * self._workers)
        self._folder = os.getcwd()
        self._setup = Setup(
            **sandbox._environment.options,
            mounts=list(self._settings.mounts.values()),
            cache=str(cache.folder()),
            room_bytes=_room(limits),
        )
        self._idle: list[_Worker] = []
        self._busy = 0
        self._pid: int | None = None

    def describe(self) -> ExecutorInfo:
        return self._sandbox.describe()

    def _home(self) -> WorkerHome:
        return WorkerHome(self._sandbox._home(), self)

    async def _carry_out(self, run: RelayedRun) -> CodeExecutionResult:
        self._sandbox._source.check(run.plan)
        if self._pid != os.getpid():
            self._pid, self._idle, self._busy, self._places = os.getpid(), [], 0, asyncio.Semaphore(self._workers)
        if isinstance(run, WorkerTurn):
            await run.wait_for_turn()
        # A run with higher limits gets a worker of its own.
        room = max(_room(run.state.room if isinstance(run, WorkerTurn) else run.plan.limits), self._setup.room_bytes)
        async with self._places:
            self._busy += 1
            try:
                return await self._on_a_worker(run, room)
            finally:
                self._busy -= 1

    async def _on_a_worker(self, run: RelayedRun, room: int) -> CodeExecutionResult:
        while room == self._setup.room_bytes and (worker := self._take_idle(run)):
            try:
                return await self._follow(worker, run, None)
            except Lost:
                # Otherwise it died while it was idle.
                if run.has_started:
                    raise
        return await self._follow(_Worker(self._folder), run, self._setup.model_copy(update={"room_bytes": room}))

    def _take_idle(self, run: RelayedRun) -> _Worker | None:
        """A session goes back to the worker that holds it, and pushes another out only once the pool is full."""
        if not isinstance(run, WorkerTurn):
            return self._idle.pop() if self._idle else None
        is_full = len(self._idle) + self._busy > self._workers
        suited = [each for session in (run.state.key, None) for each in self._idle if each.session == session]
        if worker := next(iter(suited or self._idle * is_full), None):
            self._idle.remove(worker)
        return worker

    async def _follow(self, worker: _Worker, run: RelayedRun, setup: Setup | None) -> CodeExecutionResult:
        can_continue = False
        try:
            if setup is not None:
                await worker.set_up(setup)
            worker.link.max_bytes = max_result_bytes(run.plan.limits, recorded=run.plan.is_recorded)
            if isinstance(run, WorkerTurn):
                held = worker.holds if worker.session == run.state.key else None
                result = await run.follow_with(worker.connection, held)
                worker.session, worker.holds = run.state.key, run.after
            else:
                result = await run.follow(worker.connection, run.start_message())
            can_continue = True
            return result
        finally:
            if can_continue and setup in (None, self._setup) and not self._is_closed:
                self._idle.append(worker)
            else:
                try:
                    await worker.connection.stop_writing()
                finally:
                    worker.kill()

    def _cancel(self, owner: object | None) -> None:
        super()._cancel(owner)
        if isinstance(owner, State) and owner.id is None:
            for worker in self._idle.copy():
                if worker.session == owner.key:
                    worker.session = worker.holds = None

    def close(self) -> None:
        """Cancels the runs that are under way or queued, and ends the workers."""
        super().close()
        self._sandbox.close()
        idle, self._idle = self._idle, []
        for worker in idle:
            worker.kill()


def _room(limits: Limits) -> int:
    """What a run may add to a worker: two instances, its files and messages in several forms, and threads' stacks."""
    for_a_run = 2 * limits.memory_bytes + 4 * max_result_bytes(limits, recorded=False)
    # A session has its instance, its state before and after, and the change between them in two forms.
    return 512 * MIB + max(for_a_run, 5 * (limits.memory_bytes + limits.file_bytes))
