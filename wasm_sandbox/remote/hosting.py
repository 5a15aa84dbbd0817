"""The far end of a run: a sandbox whose tool calls go back over the connection, to the caller's gate."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from .._util.deadline import Deadline
from .._util.logs import logger
from .._util.threads import off_loop
from ..contract import CodeExecutionRequest, CodeExecutionResult
from ..engine.threads import on_guest_thread
from ..errors import SandboxError, UsageError
from ..guests import data
from ..limits import MIB, Limits, capped
from ..mount import index_mounts
from ..run.execution import Execution
from ..run.mailbox import Mailbox, await_for
from ..run.plan import Plan, make_plan
from ..run.recording import recording_of
from ..run.run import Run
from ..run.source import FreshSource
from ..sandbox import Sandbox
from ..sessions.snapshot_state import SnapshotState
from ..sessions.source import SessionSource
from ..tools.dispatcher import Dispatcher
from .forwarding import Forwarder
from .lent import LentSession
from .protocol.connection import Connection
from .protocol.failures import NO_STORE, name_of
from .protocol.messages import (
    Answer,
    Asking,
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


class _RecordingSource(FreshSource):
    recording: dict[str, Any] | None = None

    def conclude(self, execution: Execution, result: CodeExecutionResult) -> CodeExecutionResult:
        self.recording = recording_of(execution, None)
        return result


class _HostedTurn(SessionSource):
    recording: dict[str, Any] | None = None
    wants_recording = wants_start = False
    on_end: Callable[[], object] = tuple

    def conclude(self, execution: Execution, result: CodeExecutionResult) -> CodeExecutionResult:
        self.on_end()
        result = super().conclude(execution, result)
        if self.wants_recording:
            self.recording = recording_of(execution, self.describe(execution, full=self.wants_start).get("start"))
        return result


class HostedRun:
    def __init__(self, sandbox: Sandbox, connection: Connection, start: Start, lent: LentSession | None) -> None:
        """Only a worker is `lent` sessions. A server's callers are strangers: no mounts, and at most its own limits."""
        self._sandbox, self._connection, self._start, self._lent = sandbox, connection, start, lent
        self._serves_strangers = lent is None
        self._cancel = threading.Event()
        self._forwarder: Forwarder | None = None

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
        # A worker's parent has the state that the run starts from, and a worker has no room to pack it.
        source.wants_start = self._lent is None
        return source

    def _session_state(self) -> SnapshotState:
        start, stored = self._start, self._sandbox._stored
        assert start.session is not None
        if self._lent is not None:
            return on_guest_thread(partial(self._lent.open, start))
        if stored is None:
            raise UsageError(NO_STORE)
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
        if not self._serves_strangers and session and session.loan and session.loan.mounts:
            settings = replace(settings, mounts=settings.mounts | index_mounts(session.loan.mounts))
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
        self._forwarder, limits = Forwarder(plan, deadline, self._connection, self._start), plan.limits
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
