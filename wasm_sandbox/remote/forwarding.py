"""The far end's dispatcher, which sends each tool call back to the caller's gate."""

from __future__ import annotations

from .._util import real
from .._util.deadline import Deadline
from .._util.watchdog import TICK_SECONDS
from ..guests.tool_calls import RawArguments
from ..run.plan import Plan
from ..sessions.saved import read_call
from ..tools.dispatcher import Dispatcher
from ..tools.gate import Gate
from ..tools.invocation import Invocation
from .protocol.connection import Connection, Lost
from .protocol.messages import Abandon, Alive, Answer, Asking, Call, Held, Start, max_answer_bytes


class _OpenGate(Gate):
    """Keeps records, and leaves every decision to the caller's gate."""

    def _refusal(self, invocation: Invocation, problem: str | None) -> str | None:
        # The caller records the first call past the budget, and need not hear of the rest.
        return super()._refusal(invocation, problem) if invocation.ordinal > self._limits.tool_calls + 1 else None


class Forwarder(Dispatcher):
    def __init__(self, plan: Plan, deadline: Deadline, connection: Connection, start: Start) -> None:
        gate = _OpenGate(plan.catalogue, plan.limits, None, deadline, plan.job.values, start.id)
        super().__init__(gate, deadline, None, may_hold=start.session is not None and start.session.may_pause)
        self._connection = connection
        self._limits, self._values = plan.limits, plan.job.values
        self._unanswered: dict[int, Invocation] = {}
        self._reported_wait = 0.0
        self._held_bytes = 0

    def hand_over(self, invocation: Invocation, arguments: RawArguments) -> None:
        while self._connection.is_congested and self._deadline.reason is None:
            real.sleep(TICK_SECONDS)
        if invocation.outcome is None and self._deadline.reason is None:
            invocation.begin()
            self._unanswered[invocation.ordinal] = invocation
            content, size = (b"", arguments) if isinstance(arguments, int) else (arguments, None)
            self._connection.post(
                Call(number=invocation.ordinal, name=invocation.call.name, arguments=content, size=size)
            )

    def give_up(self, invocation: Invocation, reason: str) -> None:
        if self._unanswered.pop(invocation.ordinal, None):
            self._connection.post(Abandon(number=invocation.ordinal, error=reason))
        super().give_up(invocation, reason)

    def hear(self, message: Answer | Held | Asking) -> None:
        if isinstance(message, Asking):
            self._deadline.set_asking("the caller", message.is_asking)
        elif isinstance(message, Held):
            self._hold(message)
        elif len(message.answer) > self._limits.payload_bytes:
            raise Lost("it sent an answer over the limit")
        elif invocation := self._unanswered.pop(message.number, None):
            invocation.end(message.outcome, answer=message.answer, error=message.error)

    def _hold(self, message: Held) -> None:
        if (invocation := self._unanswered.get(message.number)) is None or invocation.is_held:
            return
        call = invocation.call
        self._held_bytes += len(message.arguments)
        try:
            if not self._may_hold or self._held_bytes > max_answer_bytes(self._limits):
                raise ValueError
            invocation.call = read_call((call.id, call.name, message.arguments), self._values, call.user, self._limits)
        except (ValueError, RecursionError):
            raise Lost("it held a call that cannot be held") from None
        invocation.hold()

    def report_wait_for_cores(self) -> None:
        """The caller keeps a deadline too, which must not count that time either."""
        if (waited := self._deadline.suspended_seconds) > self._reported_wait:
            self._reported_wait = waited
            self._connection.post(Alive(waited_seconds=waited))
