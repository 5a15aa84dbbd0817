from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack

from ..._util.threads import off_loop
from ...audit.log import AuditLog
from ...contract import CodeExecutionResult, Values
from ...engine import cache
from ...errors import UsageError
from ...limits import MIB, Limits, require_count, tighter
from ...mount import Mount
from ...precheck import Precheck
from ...sandbox import Sandbox
from ...sessions.state import State
from ...tools.gate import Approver
from ...tools.tool import ToolLike
from ..confinement.grants import Grants
from ..confinement.policy import Policy, ProcessInfo
from ..protocol.connection import Lost
from ..protocol.messages import Setup, max_result_bytes
from .relay import Relay
from .relayed import RelayedRun
from .worker_sessions import WorkerHome, WorkerTurn
from .workers import IdleWorkers, Worker

if TYPE_CHECKING:
    from ...sessions.store.store import SessionStore


class _SandboxOptions(TypedDict, total=False):
    tools: Iterable[ToolLike]
    limits: Limits | None
    mounts: Iterable[Mount]
    packages: Iterable[str | os.PathLike[str]]
    preload: Iterable[str]
    guest: Literal["default", "science"]
    approve: Approver | None
    precheck: Precheck | None
    type_check: bool
    audit: AuditLog | str | os.PathLike[str] | None
    max_concurrency: int
    values: Values
    store: SessionStore | str | os.PathLike[str] | None


class ProcessExecutor(Relay):
    """A sandbox in a pool of child processes, as a second wall. Tools, hooks and the audit log stay in this one."""

    _host = "its worker process"

    def __init__(
        self,
        *,
        workers: int | None = None,
        confinement: Literal["auto", "required", "off"] = "auto",
        **options: Unpack[_SandboxOptions],
    ) -> None:
        """On Linux, workers are confined as far as the machine allows. `required` raises unless that is all the way."""
        if sys.platform == "win32":
            raise UsageError("ProcessExecutor needs OS limits that Windows does not have")
        require_count("workers", workers := os.cpu_count() or 1 if workers is None else workers)
        self._policy = Policy(confinement, str(cache.folder()))
        self._policy.check(())
        # It checks the options, describes them and keeps the sessions. It never runs a request's code.
        self._sandbox = sandbox = Sandbox(**options)
        limits = sandbox._settings.limits
        self._workers = min(workers, options.get("max_concurrency", workers))
        # With every field set, so that a worker chooses none.
        super().__init__(replace(sandbox._settings, limits=tighter(limits, limits)), 4 * self._workers)
        self._policy.check(self._settings.mounts.values())
        self._folder = os.getcwd()
        self._setup = Setup(
            **sandbox._environment.options,
            mounts=list(self._settings.mounts.values()),
            cache=str(cache.folder()),
            room_bytes=_room(limits),
        )
        self._idle = IdleWorkers(self._setup.room_bytes)
        self._busy = 0
        self._pid: int | None = None
        # Those of the worker that was set up last.
        self._last_grants: Grants | None = None

    def describe(self) -> ProcessInfo:
        """Its `confinement` says what is in force on the workers."""
        return self._policy.describe(self._sandbox.describe(), self._settings.mounts.values())

    def _home(self) -> WorkerHome:
        return WorkerHome(self._sandbox._home(), self, self._policy)

    async def _carry_out(self, run: RelayedRun) -> CodeExecutionResult:
        self._sandbox._source.check(run.plan)
        if self._pid != os.getpid():
            self._pid, self._busy, self._places = os.getpid(), 0, asyncio.Semaphore(self._workers)
            self._idle = IdleWorkers(self._setup.room_bytes)
        if isinstance(run, WorkerTurn):
            await run.wait_for_turn()
        # A run or a session with higher limits gets a worker of its own.
        room = max(_room(run.state.room if isinstance(run, WorkerTurn) else run.plan.limits), self._setup.room_bytes)
        async with self._places:
            self._busy += 1
            try:
                return await self._on_a_worker(run, room)
            finally:
                self._busy -= 1

    async def _on_a_worker(self, run: RelayedRun, room: int) -> CodeExecutionResult:
        session = run.state.key if isinstance(run, WorkerTurn) else None
        mounts = run.plan.mounts.values()
        grants = await off_loop(self._policy.grants, mounts) if mounts else frozenset()
        while worker := self._idle.take(room, grants, session, self._workers - self._busy):
            try:
                return await self._follow(worker, run, None)
            except Lost:
                # Otherwise it died while it was idle.
                if run.has_started:
                    raise
        return await self._on_a_new_worker(run, room, grants)

    async def _on_a_new_worker(self, run: RelayedRun, room: int, grants: Grants) -> CodeExecutionResult:
        if self._sandbox._environment.may_link:
            # Here, since a worker has none of the variables that tell pip where to download from.
            await off_loop(self._sandbox._compile)
        start = partial(Worker, self._folder, await off_loop(self._policy.walls))
        if room == self._setup.room_bytes:
            # Those that are idle have other grants, and this one will stay in the place of one of them.
            self._idle.keep_at_most(self._workers - self._busy)
        mounts_vary = self._last_grants not in (None, grants)
        self._last_grants = grants

        async def set_up(worker: Worker) -> None:
            await worker.set_up(self._setup, room, grants)
            # Most of a worker's start is Python's imports, which the next can do ahead of its run.
            if mounts_vary and not self._is_closed:
                self._idle.keep_spare(start)

        if spare := self._idle.take_spare():
            try:
                return await self._follow(spare, run, set_up)
            except Lost:
                if run.has_started:
                    raise
        return await self._follow(start(), run, set_up)

    async def _follow(
        self, worker: Worker, run: RelayedRun, set_up: Callable[[Worker], Awaitable[None]] | None
    ) -> CodeExecutionResult:
        can_continue = False
        try:
            if set_up is not None:
                await set_up(worker)
            worker.link.max_bytes = run.max_message_bytes
            if isinstance(run, WorkerTurn):
                result = await run.follow_on(worker)
            else:
                result = await run.follow(worker.connection, run.start_message())
            can_continue = worker.room == self._setup.room_bytes or worker.session is not None
            return result
        finally:
            if can_continue and not worker.has_outdated_grants and not self._is_closed:
                self._idle.put(worker, self._workers - self._busy + 1)
            else:
                try:
                    await worker.connection.stop_writing()
                finally:
                    worker.kill()

    def _cancel(self, owner: object | None) -> None:
        super()._cancel(owner)
        # A stored session may well be opened again.
        if isinstance(owner, State) and owner.id is None:
            self._idle.forget(owner.key)

    def close(self) -> None:
        """Cancels the runs that are under way or queued, and ends the workers."""
        super().close()
        self._sandbox.close()
        self._idle.close()


def _room(limits: Limits) -> int:
    """What a run may add to a worker: two instances, its files and messages in several forms, and threads' stacks."""
    for_a_run = 2 * limits.memory_bytes + 4 * max_result_bytes(limits, recorded=False)
    # A session has its instance, its state before and after, and the change between them in two forms.
    return 512 * MIB + max(for_a_run, 5 * (limits.memory_bytes + limits.file_bytes))
