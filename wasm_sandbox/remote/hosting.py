"""The far end of a run: a sandbox whose tool calls go back over the connection, to the caller's gate."""

from __future__ import annotations

import asyncio
import threading
from typing import Any

from .._util import real
from .._util.deadline import Deadline
from .._util.logs import logger
from .._util.watchdog import TICK_SECONDS
from ..contract import CodeExecutionRequest, CodeExecutionResult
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
from ..tools.dispatcher import Dispatcher
from ..tools.gate import Gate
from ..tools.invocation import Invocation
from .protocol.connection import Connection, Lost
from .protocol.messages import (
    Abandon,
    Alive,
    Answer,
    Asking,
    Call,
    Cancel,
    Ended,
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

    def __init__(self, plan: Plan, deadline: Deadline, connection: Connection, run_id: str) -> None:
        gate = _OpenGate(plan.catalogue, plan.limits, None, deadline, plan.job.values, run_id)
        super().__init__(gate, deadline, None)
        self._connection = connection
        self._most_answer_bytes = plan.limits.payload_bytes
        self._unanswered: dict[int, Invocation] = {}
        self._reported_wait = 0.0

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

    def hear(self, message: Answer | Asking) -> None:
        if isinstance(message, Asking):
            self._deadline.set_asking("the caller", message.is_asking)
        elif len(message.answer) > self._most_answer_bytes:
            raise Lost("it sent an answer over the limit")
        elif invocation := self._unanswered.pop(message.number, None):
            invocation.end(message.outcome, answer=message.answer, error=message.error)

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


class HostedRun:
    def __init__(self, sandbox: Sandbox, connection: Connection, start: Start, *, serves_strangers: bool) -> None:
        """A stranger gets no mounts, and at most the sandbox's own limits."""
        self._sandbox, self._connection, self._start = sandbox, connection, start
        self._serves_strangers = serves_strangers
        self._cancel = threading.Event()
        self._forwarder: _Forwarder | None = None

    def hear(self, message: Answer | Asking | Cancel) -> None:
        if isinstance(message, Cancel):
            self._cancel.set()
        elif self._forwarder is not None:
            self._forwarder.hear(message)

    async def perform(self) -> CodeExecutionResult | None:
        """Posts the result too. None if there is none, since something was raised."""
        source = (_RecordingSource if self._start.wants_recording else FreshSource)(self._sandbox._environment)

        def submit(plan: Plan, mailbox: Mailbox) -> None:
            Run(plan, source, self._sandbox._scheduler, mailbox).submit()

        self._report_waits()
        try:
            with self._connection.beating():
                result = await await_for(submit, self._plan())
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

    def _report_waits(self) -> None:
        if self._forwarder is not None:
            self._forwarder.report_wait_for_cores()
        self._next_report = asyncio.get_running_loop().call_later(_REPORT_SECONDS, self._report_waits)

    def _plan(self) -> Plan:
        start, settings = self._start, self._sandbox._settings
        if self._serves_strangers and start.mounts:
            raise UsageError("The server takes no mounts. Use files= instead")
        asked: dict[str, Any] = {name: value for name, value in start.limits.items() if name in vars(settings.limits)}
        request = CodeExecutionRequest(
            start.code.decode(errors="replace"),
            language=start.language,
            user=start.user,
            stdin=start.stdin,
            files=start.files,
            mounts=start.mounts or (),
            limits=capped(Limits(**asked), settings.limits) if self._serves_strangers else Limits(**asked),
            timeout_ms=start.timeout_ms,
            seed=start.seed,
            on_output=self._send_output if start.wants_output else None,
            cancel=self._cancel,
        )
        plan = make_plan(request, settings)
        values = "plain" if plan.job.values == "plain" else start.values
        job = plan.job._replace(inputs=start.inputs, helpers=start.helpers, has_tools=start.has_tools, values=values)
        is_recorded = plan.is_recorded or start.wants_recording
        return plan._replace(job=job, make_dispatcher=self._make_dispatcher, is_recorded=is_recorded)

    def _make_dispatcher(self, plan: Plan, deadline: Deadline) -> Dispatcher:
        self._forwarder, limits = _Forwarder(plan, deadline, self._connection, self._start.id), plan.limits
        self._connection.post(
            Started(
                timeout=limits.timeout,
                tool_calls=limits.tool_calls,
                payload_bytes=limits.payload_bytes,
                knows_tags=True,
            )
        )
        return self._forwarder

    async def _send_output(self, stream: Any, text: str) -> None:
        self._connection.post(Output(stream=stream, text=text))
        if self._connection.is_congested:
            await self._connection.flush()


def as_raised(error: Exception) -> Raised:
    if isinstance(error, SandboxError):
        return Raised(is_callers_fault=isinstance(error, UsageError), message=str(error))
    logger().error("A run could not be hosted", exc_info=error)
    return Raised(is_callers_fault=False, message=f"The sandbox failed with {type(error).__name__}")


def _as_message(result: CodeExecutionResult, values: str, recording: dict[str, Any] | None) -> Result:
    fields = {name: getattr(result, name) for name in Result.model_fields if hasattr(result, name)}
    if values == "exact":
        value = data.encode(data.as_tagged(result.value))
    else:
        value = data.encode(result.value) if isinstance(result.value, str) else (result.result or "null").encode()
    return Result.model_validate(fields | {"value": value, "recording": recording})
