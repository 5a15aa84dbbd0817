"""The caller's end of a session's run in another process. Approval stays here, with the gate."""

from __future__ import annotations

import asyncio
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from ..._util import forking
from ...contract import CodeExecutionResult
from ...errors import SetupError
from ...guests.tool_calls import RawArguments
from ...run.mailbox import Mailbox
from ...run.plan import Plan
from ...run.presence import Presence, inside, outer_runs
from ...sessions.lane import Lane
from ...sessions.saved import save_call
from ...sessions.source import require_language
from ...sessions.state import Resumption, State
from ...tools.call import ToolCall
from ...tools.dispatcher import start_on_tool_thread
from ...tools.invocation import Invocation
from ..protocol.connection import Lost
from ..protocol.messages import Held, InSession, Result, Started
from .relayed import Outcome, RelayedRun

_queues: WeakKeyDictionary[Lane, asyncio.Lock] = WeakKeyDictionary()
forking.in_child(_queues.clear)


class RelayedTurn(RelayedRun):
    def __init__(
        self, plan: Plan, state: State, resumption: Resumption | None, mailbox: Mailbox, loop: asyncio.AbstractEventLoop
    ) -> None:
        super().__init__(plan, mailbox, loop)
        self.owner = self.state = state
        self._presences = (*outer_runs(state.lane), Presence(state.lane))
        self._decided = dict(resumption.decided) if resumption else {}
        self._resumes = list(self._decided) if resumption else None
        self._may_pause = resumption is not None or plan.catalogue.may_pause(has_approver=plan.approve is not None)
        self._held: dict[str, ToolCall] = {}
        run_id = resumption.paused.id if resumption else self.facts.id
        self.facts = self.facts._replace(id=run_id, resumed=resumption is not None, session=state.audit_id)

    def in_order(self) -> AbstractAsyncContextManager[object]:
        require_language(self.state, self.plan)
        inside.set(self._presences)
        return _queues.setdefault(self.state.lane, asyncio.Lock())

    def _in_session(self, **where: Any) -> InSession:
        names = self.plan.catalogue.whitelist
        return InSession(may_pause=self._may_pause, tool_names=names, resumes=self._resumes, **where)

    def _begin(self, started: Started) -> None:
        if not started.knows_sessions:
            raise SetupError("The server is too old for sessions")
        super()._begin(started)
        assert self._gate is not None
        self._gate.continue_after(max((int(call_id.rpartition("-")[2]) for call_id in self._decided), default=0))

    def _was_held(self, number: int) -> bool:
        return f"{self.facts.id}-{number}" in self._decided

    def _is_past_budget(self, number: int) -> bool:
        return super()._is_past_budget(number) and not self._was_held(number)

    def _admit(self, number: int, name: str, arguments: RawArguments, weight: float) -> Invocation:
        """A call that was held comes again under its number. No other number can, so no approval is used twice."""
        assert self._gate is not None
        was_held = self._was_held(number)
        if not was_held:
            self._gate.continue_after(max(self._gate.calls_made, number - 1))
        return self._gate.admit(name, arguments, weight, self.mailbox.loop, number if was_held else 0)

    def _start_call(self, invocation: Invocation) -> None:
        assert self._gate is not None
        decided = self._decided.pop(invocation.call.id, None)
        # If it comes with other arguments, it is refused. Held again, it would wait under an id that was approved.
        start_on_tool_thread(self._gate, invocation, may_hold=self._may_pause and decided is None, decided=decided)

    def _answer(self, number: int, invocation: Invocation) -> None:
        if invocation.outcome is None and self._connection is not None:
            self._held[invocation.call.id] = invocation.call
            self._connection.post(Held(number=number, arguments=save_call(invocation.call, self.plan.job.values)[2]))
        super()._answer(number, invocation)

    def _pending(self, message: Result) -> tuple[ToolCall, ...]:
        if not set(message.held) <= self._held.keys():
            raise Lost("it paused for a call that was not held")
        return tuple(self._held[call_id] for call_id in dict.fromkeys(message.held))

    def _result(self, message: Result) -> CodeExecutionResult:
        result = super()._result(message)
        is_sound = self.has_started or result.status in ("rejected", "cancelled")
        if not is_sound or (message.rolled_back and result.status in ("ok", "paused")):
            raise Lost("it sent a result that no run can have")
        held = set(message.held)
        records = tuple(record for record in result.tool_calls if record.call.id not in held)
        return replace(result, tool_calls=records, rolled_back=message.rolled_back)

    async def conclude(self, outcome: Outcome) -> Outcome:
        self._presences[-1].has_ended = True
        return outcome
