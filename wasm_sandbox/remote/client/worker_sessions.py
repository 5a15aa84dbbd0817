"""`ProcessExecutor`'s sessions. Their state, and any store, stay in this process. A worker borrows it for a run."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ..._util import real
from ..._util.threads import off_loop, tool_threads
from ...contract import CodeExecutionResult
from ...engine.threads import on_guest_thread
from ...errors import LoadError
from ...guests.foreign import foreign_guest
from ...mount import Mount
from ...run.mailbox import Mailbox
from ...run.plan import Plan, RunInfo, Settings
from ...sessions import difference
from ...sessions.attempt import ROLLED_BACK, Attempt
from ...sessions.home import LocalHome
from ...sessions.snapshot import Snapshot
from ...sessions.snapshot_state import SnapshotState
from ...sessions.state import Resumption, State
from ...tools.call import calls_note
from ..confinement.policy import Policy, ProcessInfo
from ..protocol import connection as connections
from ..protocol.connection import Connection, Lost
from ..protocol.messages import Call, Loan
from .relay import Relay, relay_loop
from .relayed import Outcome
from .turns import RelayedTurn
from .workers import Worker


class WorkerHome(LocalHome):
    def __init__(self, local: LocalHome, relay: Relay, policy: Policy) -> None:
        super().__init__(local.environment, local.scheduler, local.stored)
        self._relay = relay
        self._policy = policy

    def describe(self, settings: Settings) -> ProcessInfo:
        return self._policy.describe(super().describe(settings), settings.mounts.values())

    def submit(self, plan: Plan, state: State, resumption: Resumption | None, mailbox: Mailbox) -> None:
        assert isinstance(state, SnapshotState)
        # A worker has the executor's mounts, and gets a run's with the run.
        known = [*self._relay._settings.mounts.values(), *plan.own_mounts]
        mounts = [mount for mount in plan.mounts.values() if mount not in known]
        self._relay._launch(WorkerTurn(plan, state, resumption, mounts, mailbox, relay_loop.get()))

    def cancel(self, state: State) -> None:
        self._relay._cancel(state)


class WorkerTurn(RelayedTurn):
    state: SnapshotState
    # What the worker says that the run has left.
    after: Snapshot | None = None

    def __init__(
        self,
        plan: Plan,
        state: SnapshotState,
        resumption: Resumption | None,
        mounts: list[Mount],
        mailbox: Mailbox,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        super().__init__(plan, state, resumption, mailbox, loop)
        self._attempt = Attempt(state, self._resumes)
        self._must_unpause = resumption is not None
        self._mounts = mounts
        # Held through each step of the attempt. A cancel ends the wait for a step, but not its thread.
        self._stepping = real.Lock()

    def _step(self, step: Callable[..., object], *arguments: object) -> None:
        with self._stepping:
            step(*arguments)

    async def wait_for_turn(self) -> None:
        await off_loop(on_guest_thread, partial(self._step, self._attempt.begin, self.plan, self.deadline))
        self.max_change_bytes = difference.max_difference_bytes(self.state.room)

    async def follow_on(self, worker: Worker) -> CodeExecutionResult:
        held = worker.holds if worker.session == self.state.key else None
        try:
            result = await self._lend_and_follow(worker.connection, held, sends_guest=False)
        except LoadError:
            if self.has_started:
                raise
            # The worker's guest differs from this process's if a package has changed since either started.
            result = await self._lend_and_follow(worker.connection, None, sends_guest=True)
        change, self.pieces = b"".join(self.pieces), []
        try:
            after = await off_loop(difference.apply, self._attempt.before, change, self.state.user, self.state.room)
        except LoadError:
            raise Lost("it sent a state that no run can leave") from None
        if result.status == "paused" and after.paused is None:
            raise Lost("it paused with nothing to resume")
        self.after = worker.holds = after
        worker.session = self.state.key
        return result

    async def _lend_and_follow(
        self, connection: Connection, held: Snapshot | None, *, sends_guest: bool
    ) -> CodeExecutionResult:
        """`held` is what the worker has of this session already."""
        change, start = await off_loop(self._messages, held, sends_guest)
        await connection.post_in_pieces(change, connections.SILENCE_SECONDS)
        del change
        return await self.follow(connection, start)

    def _messages(self, held: Snapshot | None, sends_guest: bool) -> tuple[bytes, bytes]:
        before, described = self._attempt.before, None
        guest = before.guest
        assert guest is not None
        if held is None or not difference.can_follow(held, before):
            own = on_guest_thread(partial(self.state.environment.load, self.state.language))
            sends_guest |= guest is not own
            parts = {name: part.packed() for name, part in guest.parts.items() if part.packed and sends_guest}
            if parts:
                # This puts them into the cache, which a confined worker can only read.
                carried = {name: memoryview(part) for name, part in parts.items()}
                on_guest_thread(partial(foreign_guest, own, guest.part_ids, carried))
            held, described = Snapshot(guest), (guest.kind, guest.part_ids, parts)
        loan = Loan(guest=described, room=vars(self.state.room), mounts=self._mounts)
        return difference.difference(held, before), self.start_message(self._in_session(loan=loan))

    async def _call(self, connection: Connection, call: Call) -> None:
        if self._must_unpause:
            self._must_unpause = False
            await off_loop(self._step, self._attempt.before_calls)
        await super()._call(connection, call)

    def without_result(self, status: Any, error: str) -> CodeExecutionResult:
        """Rolling back adds the note on its calls."""
        self.after = None
        return replace(super().without_result(status, error), error=error)

    async def conclude(self, outcome: Outcome) -> Outcome:
        await super().conclude(outcome)
        try:
            if self.has_started or not self._stepping.locked():
                return await off_loop(self._conclude, outcome)
            # A cancel does not wait for a store or a compile.
            tool_threads.submit(partial(self._step, self._attempt.end))
            return outcome
        except RuntimeError:
            # With no thread to be had, the session must still be given back.
            self._attempt.end()
            raise

    def _conclude(self, outcome: Outcome) -> Outcome:
        with self._stepping:
            try:
                return outcome if isinstance(outcome, BaseException) or not self.has_started else self._settle(outcome)
            finally:
                self._attempt.end()

    def audit_facts(self) -> RunInfo:
        if not self.plan.is_recorded or self.facts.recording is None:
            return self.facts
        return self.facts._replace(recording=self.facts.recording | {"start": self._attempt.recorded_start()})

    def _settle(self, result: CodeExecutionResult) -> CodeExecutionResult:
        attempt, plan, after = self._attempt, self.plan, self.after
        if after is not None and result.rolled_back:
            attempt.give_up(f"{ROLLED_BACK}. {calls_note(result.tool_calls)}")
            return result
        if after is not None and after.paused is not None and result.status == "paused":
            # What bounds the run, and what is to be approved, is for this end to say.
            bounds: dict[str, Any] = {"limits": plan.limits, "tool_names": plan.catalogue.whitelist}
            own = after.paused._replace(id=self.facts.id, job=plan.job, pending=tuple(result.pending), **bounds)
            return attempt.pause(result, own._replace(mounts=tuple(plan.mounts)), plan)
        if after is not None and result.status in ("ok", "error"):
            add_turn: Callable[..., None] = partial(self.state.add_turn, snapshot=replace(after, paused=None))
            return attempt.keep(result, plan.job.code, add_turn)
        return result if result.status == "rejected" else attempt.roll_back(result)
