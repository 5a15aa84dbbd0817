"""The far end of a run: a sandbox whose tool calls go back over the connection, to the caller's gate."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from .._util import real
from .._util.deadline import Deadline
from .._util.logs import logger
from .._util.threads import off_loop
from .._util.watchdog import TICK_SECONDS
from ..contract import CodeExecutionRequest, CodeExecutionResult
from ..engine.threads import on_guest_thread
from ..errors import SandboxError, UsageError
from ..guests import data
from ..guests.tool_calls import RawArguments
from ..limits import MIB, Limits, capped
from ..run.execution import Execution
from ..run.mailbox import Mailbox, await_for
from ..run.plan import Plan, make_plan
from ..run.recording import recording_of
from ..run.run import Run
from ..run.source import FreshSource
from ..sandbox import Sandbox
from ..sessions.saved import read_call
from ..sessions.snapshot_state import SnapshotState
from ..sessions.source import SessionSource
from ..tools.dispatcher import Dispatcher
from ..tools.gate import Gate
from ..tools.invocation import Invocation
from .lent import LentSession
from .protocol.connection import Connection, Lost
from .protocol.failures import name_of
from .protocol.messages import (
    Abandon,
    Alive,
    Answer,
    Asking,
    Call,
    Cancel,
    Ended,
    FromCaller,
    Held,
    Output,
    Raised,
    Result,
    Start,
    Started,
    encode,
)

# Well within the grace that a caller gives past the time limit.
_REPORT_SECONDS = 1.0


class _OpenGate(Gate):
    """Keeps records, and leaves every decision to the caller's gate."""

    def _refusal(self, invocation: Invocation, problem: str | None) -> str | None:
        # The caller records the first call past the budget, and need not hear of the rest.
        return super()._refusal(invocation, problem) if invocation.ordinal > self._limits.tool_calls + 1 else None


class _Forwarder(Dispatcher):
    """Sends each call to the caller."""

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
        if (invocation := self._unanswered.get(message.number)) is None:
            return
        call = invocation.call
        self._held_bytes += len(message.arguments)
        try:
            if not self._may_hold or self._held_bytes > 2 * self._limits.payload_bytes:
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


class _RecordingSource(FreshSource):
    recording: dict[str, Any] | None = None

    def conclude(self, execution: Execution, result: CodeExecutionResult) -> CodeExecutionResult:
        self.recording = recording_of(execution, None)
        return result


class _HostedTurn(SessionSource):
    recording: dict[str, Any] | None = None
    wants_recording = False
    on_end: Callable[[], object] = tuple

    def conclude(self, execution: Execution, result: CodeExecutionResult) -> CodeExecutionResult:
        self.on_end()
        result = super().conclude(execution, result)
        if self.wants_recording:
            self.recording = recording_of(execution, self.describe(execution, full=True)["start"])
        return result


class HostedRun:
    def __init__(self, sandbox: Sandbox, connection: Connection, start: Start, lent: LentSession | None) -> None:
        """Only a worker is `lent` sessions. A server's callers are strangers: no mounts, and at most its own limits."""
        self._sandbox, self._connection, self._start, self._lent = sandbox, connection, start, lent
        self._serves_strangers = lent is None
        self._cancel = threading.Event()
        self._forwarder: _Forwarder | None = None

    def hear(self, message: FromCaller) -> None:
        if isinstance(message, Cancel):
            self._cancel.set()
        elif self._forwarder is not None and isinstance(message, Answer | Held | Asking):
            self._forwarder.hear(message)

    async def perform(self) -> CodeExecutionResult | None:
        """Posts the result too. None if there is none, since something was raised."""

        def submit(plan: Plan, mailbox: Mailbox) -> None:
            Run(plan, source, self._sandbox._scheduler, mailbox).submit()

        self._report_waits()
        try:
            with self._connection.beating():
                source = await self._source()
                result = await await_for(submit, self._plan())
                if self._lent is not None and self._start.session is not None:
                    await self._connection.post_in_pieces(await off_loop(self._lent.change))
            content = encode(_as_message(result, self._start.values, getattr(source, "recording", None)))
        except Exception as error:
            self._connection.post(as_raised(error))
            return None
        finally:
            self._next_report.cancel()
        if len(content) > MIB:
            self._connection.post(Ended())
        self._connection.post(content)
        return result

    async def _source(self) -> FreshSource | SessionSource:
        start = self._start
        if start.session is None:
            return (_RecordingSource if start.wants_recording else FreshSource)(self._sandbox._environment)
        source = _HostedTurn(await off_loop(self._session_state), start.session.resumes)
        source.wants_recording, source.on_end = start.wants_recording, partial(self._connection.post, Ended())
        return source

    def _session_state(self) -> SnapshotState:
        start, stored = self._start, self._sandbox._stored
        assert start.session is not None
        if self._lent is not None:
            return on_guest_thread(partial(self._lent.open, start))
        if stored is None:
            raise UsageError("The server keeps no sessions. Start it with: wasm-sandbox serve --store URL")
        if any(not call_id.startswith(f"{start.id}-") for call_id in start.session.resumes or ()):
            raise UsageError("A run is resumed under its own id")
        return stored.find(start.session.id, start.user, self._sandbox._settings.limits, start.session.serial)

    def _report_waits(self) -> None:
        if self._forwarder is not None:
            self._forwarder.report_wait_for_cores()
        self._next_report = asyncio.get_running_loop().call_later(_REPORT_SECONDS, self._report_waits)

    def _plan(self) -> Plan:
        start, session, settings = self._start, self._start.session, self._sandbox._settings
        if self._serves_strangers and start.mounts:
            raise UsageError("The server takes no mounts. Use files= instead")
        asked: dict[str, Any] = {name: value for name, value in start.limits.items() if name in vars(settings.limits)}
        request = CodeExecutionRequest(
            start.code.decode(errors="replace"),
            language=start.language,
            user=start.user,
            tool_names=session.tool_names if session else None,
            stdin=start.stdin,
            files=start.files,
            mounts=start.mounts or (),
            limits=capped(Limits(**asked), settings.limits) if self._serves_strangers else Limits(**asked),
            timeout_ms=start.timeout_ms,
            seed=start.seed,
            on_output=self._send_output if start.wants_output else None,
            cancel=self._cancel,
        )
        plan = make_plan(request, settings, continues=session is not None)
        values = "plain" if plan.job.values == "plain" else start.values
        job = plan.job._replace(inputs=start.inputs, helpers=start.helpers, has_tools=start.has_tools, values=values)
        is_recorded = plan.is_recorded or start.wants_recording or (session is not None and session.may_pause)
        return plan._replace(job=job, make_dispatcher=self._make_dispatcher, is_recorded=is_recorded)

    def _make_dispatcher(self, plan: Plan, deadline: Deadline) -> Dispatcher:
        self._forwarder, limits = _Forwarder(plan, deadline, self._connection, self._start), plan.limits
        self._connection.post(
            Started(
                timeout=limits.timeout,
                tool_calls=limits.tool_calls,
                payload_bytes=limits.payload_bytes,
                knows_tags=True,
                knows_sessions=True,
            )
        )
        return self._forwarder

    async def _send_output(self, stream: Any, text: str) -> None:
        self._connection.post(Output(stream=stream, text=text))
        if self._connection.is_congested:
            await self._connection.flush()


def as_raised(error: Exception) -> Raised:
    if isinstance(error, SandboxError):
        return Raised(is_callers_fault=isinstance(error, UsageError), message=str(error), error=name_of(error))
    logger().error("A run could not be hosted", exc_info=error)
    return Raised(is_callers_fault=False, message=f"The sandbox failed with {type(error).__name__}")


def _as_message(result: CodeExecutionResult, values: str, recording: dict[str, Any] | None) -> Result:
    fields = {name: getattr(result, name) for name in Result.model_fields if hasattr(result, name)}
    held = [call.id for call in result.pending]
    if values == "exact":
        value = data.encode(data.as_tagged(result.value))
    else:
        value = data.encode(result.value) if isinstance(result.value, str) else (result.result or "null").encode()
    return Result.model_validate(fields | {"value": value, "recording": recording, "held": held})
