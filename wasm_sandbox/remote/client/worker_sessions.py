"""`ProcessExecutor`'s sessions. Their state, and any store, stay in this process. A worker borrows it for a run."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ..._util.threads import off_loop
from ...contract import CodeExecutionResult
from ...engine.threads import on_guest_thread
from ...errors import LoadError
from ...run.mailbox import Mailbox
from ...run.plan import Plan
from ...sessions import difference
from ...sessions.attempt import ROLLED_BACK, Attempt
from ...sessions.home import LocalHome
from ...sessions.snapshot import Snapshot
from ...sessions.snapshot_state import SnapshotState
from ...sessions.state import Resumption, State
from ...tools.call import calls_note
from ..protocol.connection import Connection, Lost
from ..protocol.messages import Call, Loan
from .relay import Relay, relay_loop
from .relayed import Outcome
from .turns import RelayedTurn


class WorkerHome(LocalHome):
    def __init__(self, local: LocalHome, relay: Relay) -> None:
        super().__init__(local.environment, local.scheduler, local.stored)
        self._relay = relay

    def submit(self, plan: Plan, state: State, resumption: Resumption | None, mailbox: Mailbox) -> None:
        assert isinstance(state, SnapshotState)
        self._relay._launch(WorkerTurn(plan, state, resumption, mailbox, relay_loop.get()))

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
        mailbox: Mailbox,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        super().__init__(plan, state, resumption, mailbox, loop)
        self._attempt = Attempt(state, self._resumes)
        self._must_unpause = resumption is not None

    async def wait_for_turn(self) -> None:
        await off_loop(on_guest_thread, partial(self._attempt.begin, self.plan, self.deadline))
        self.max_change_bytes = difference.max_difference_bytes(self.state.room)

    async def follow_with(self, connection: Connection, held: Snapshot | None) -> CodeExecutionResult:
        """`held` is what the worker has of this session already."""
        change, start = await off_loop(self._messages, held)
        await connection.post_in_pieces(change)
        del change
        result = await self.follow(connection, start)
        change, self.pieces = b"".join(self.pieces), []
        try:
            self.after = await off_loop(
                difference.apply, self._attempt.before, change, self.state.user, self.state.room
            )
        except LoadError:
            raise Lost("it sent a state that no run can leave") from None
        if result.status == "paused" and self.after.paused is None:
            raise Lost("it paused with nothing to resume")
        return result

    def _messages(self, held: Snapshot | None) -> tuple[bytes, bytes]:
        before, described = self._attempt.before, None
        guest = before.guest
        assert guest is not None
        if held is None or not difference.can_follow(held, before):
            is_own = guest is self.state.environment.load(self.state.language)
            parts = {name: part.packed() for name, part in guest.parts.items() if part.packed and not is_own}
            held, described = Snapshot(guest), (guest.kind, guest.part_ids, parts)
        loan = Loan(guest=described, room=vars(self.state.room))
        return difference.difference(held, before), self.start_message(self._in_session(loan=loan))

    async def _call(self, connection: Connection, call: Call) -> None:
        if self._must_unpause:
            self._must_unpause = False
            await off_loop(self._attempt.before_calls)
        await super()._call(connection, call)

    def without_result(self, status: Any, error: str) -> CodeExecutionResult:
        """Rolling back adds the note on its calls."""
        self.after = None
        return replace(super().without_result(status, error), error=error)

    async def conclude(self, outcome: Outcome) -> Outcome:
        await super().conclude(outcome)
        return await off_loop(self._conclude, outcome)

    def _conclude(self, outcome: Outcome) -> Outcome:
        try:
            return outcome if isinstance(outcome, BaseException) or not self.has_started else self._settle(outcome)
        finally:
            self._attempt.end()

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
