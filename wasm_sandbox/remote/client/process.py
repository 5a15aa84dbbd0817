from __future__ import annotations

import asyncio
import os
import socket
import subprocess
import sys
import weakref
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, TypedDict, Unpack

from ..._util import real
from ...audit.log import AuditLog
from ...contract import CodeExecutionResult, ExecutorInfo, Values
from ...engine import cache
from ...errors import SetupError, UsageError
from ...limits import MIB, Limits, require_count, tighter
from ...mount import Mount
from ...precheck import Precheck
from ...sandbox import Sandbox
from ...tools.gate import Approver
from ...tools.tool import ToolLike
from ..protocol.connection import Connection, Lost
from ..protocol.messages import FROM_HOST, Alive, Raised, Setup, max_result_bytes
from ..protocol.sockets import SocketLink
from .relay import Relay
from .relayed import RelayedRun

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


class _Worker:
    """A child process and the connection to it. The child is killed when this is dropped."""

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
            raise (UsageError if message.is_callers_fault else SetupError)(message.message)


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
        # It checks the options and describes them. It never runs anything.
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
        self._pid: int | None = None

    def describe(self) -> ExecutorInfo:
        return self._sandbox.describe()

    async def _carry_out(self, run: RelayedRun, start: bytes) -> CodeExecutionResult:
        self._sandbox._source.check(run.plan)
        if self._pid != os.getpid():
            self._pid, self._idle, self._places = os.getpid(), [], asyncio.Semaphore(self._workers)
        # A run with higher limits gets a worker of its own.
        room = max(_room(run.plan.limits), self._setup.room_bytes)
        async with self._places:
            while self._idle and room == self._setup.room_bytes:
                try:
                    return await self._follow(self._idle.pop(), run, start, None)
                except Lost:
                    # Otherwise it died while it was idle.
                    if run.has_started:
                        raise
            setup = self._setup.model_copy(update={"room_bytes": room})
            return await self._follow(_Worker(self._folder), run, start, setup)

    async def _follow(self, worker: _Worker, run: RelayedRun, start: bytes, setup: Setup | None) -> CodeExecutionResult:
        can_continue = False
        try:
            if setup is not None:
                await worker.set_up(setup)
            worker.link.max_bytes = max_result_bytes(run.plan.limits, recorded=run.plan.is_recorded)
            result = await run.follow(worker.connection, start)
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

    def close(self) -> None:
        """Cancels the runs that are under way or queued, and ends the workers."""
        super().close()
        idle, self._idle = self._idle, []
        for worker in idle:
            worker.kill()


def _room(limits: Limits) -> int:
    """What a run may add to a worker: two instances, its files and messages in several forms, and threads' stacks."""
    return 512 * MIB + 2 * limits.memory_bytes + 4 * max_result_bytes(limits, recorded=False)
