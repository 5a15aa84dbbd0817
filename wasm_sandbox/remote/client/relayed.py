"""The caller's end of a run that another process hosts. That process is as hostile as a guest."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from threading import Event
from typing import Any

from python_wasm.runner.protocol import MAX_CALLS_IN_FLIGHT
from python_wasm.runner.values import EXACT, PLAIN, TAG_IN_JSON

from ..._util.deadline import Deadline
from ..._util.watchdog import TICK_SECONDS
from ...contract import CodeExecutionResult
from ...errors import SetupError, UsageError
from ...guests import data
from ...guests.tool_calls import RawArguments
from ...limits import Limits, chosen
from ...run.mailbox import Mailbox
from ...run.plan import Plan, RunInfo
from ...tools.call import ToolCall, calls_note
from ...tools.dispatcher import start_on_tool_thread
from ...tools.gate import Gate
from ...tools.invocation import HeldArguments, Invocation
from ...tools.misspelling import with_suggestion
from ..protocol.connection import Connection, Lost
from ..protocol.messages import (
    FROM_HOST,
    TRANSFER_SECONDS,
    Abandon,
    Alive,
    Answer,
    Asking,
    Call,
    Cancel,
    Ended,
    InSession,
    Output,
    Piece,
    Raised,
    Result,
    Start,
    Started,
    encode,
    max_result_bytes,
)

# How long past its deadline, or past a cancel, the other process has to hand in a result.
GRACE_SECONDS = 3.0
# The most that the other process may say that a run has waited for a core.
_MOST_CORE_WAIT_SECONDS = 600.0
_ALWAYS_THE_CALLERS = ("tool_calls", "payload_bytes", "file_bytes", "output_bytes")
_NOT_IN_A_RESULT = ("kind", "recording", "held", "rolled_back")
Outcome = CodeExecutionResult | BaseException


def asked_for(limits: Limits) -> dict[str, Any]:
    """What is not set is the other end's to choose, but for the limits that bound this end's own work."""
    return chosen(limits) | {name: getattr(limits, name) + 0 for name in _ALWAYS_THE_CALLERS}


class _ReportingDeadline(Deadline):
    def __init__(self, cancel: Event | None, on_asking: Callable[[], object]) -> None:
        super().__init__(cancel)
        self._on_asking = on_asking

    def set_asking(self, question: object, is_asking: bool) -> None:
        super().set_asking(question, is_asking)
        self._on_asking()


class RelayedRun:
    """But for its making, it lives on the relay's event loop."""

    # Closing this cancels the run.
    owner: object | None = None
    # Whether any attempt has sent the start.
    was_sent = False
    # How much of a change to a session may come back.
    max_change_bytes = 0

    def __init__(self, plan: Plan, mailbox: Mailbox, loop: asyncio.AbstractEventLoop) -> None:
        self.plan, self.mailbox = plan, mailbox
        self.deadline = _ReportingDeadline(plan.request.cancel, partial(loop.call_soon_threadsafe, self._report_asking))
        self.deadline.set_waiting(True)
        self.facts = RunInfo(id=os.urandom(12).hex())
        # Of the attempt that is under way, or the last one.
        self.has_started = False
        self.timeout = plan.limits.timeout
        self._loop = loop
        self._connection: Connection | None = None
        self._gate: Gate | None = None
        self._in_flight: dict[int, Invocation] = {}
        self._arguments = HeldArguments()
        self._is_asking = False
        self._shown: dict[str, list[str]] = {"stdout": [], "stderr": []}

    @property
    def may_be_repeated(self) -> bool:
        return not (self._gate and self._gate.calls_made)

    @property
    def max_message_bytes(self) -> int:
        return max_result_bytes(self.plan.limits, recorded=self.plan.is_recorded)

    def in_order(self) -> AbstractAsyncContextManager[object]:
        """Waits for the runs that must go first. May raise Rejected."""
        return nullcontext()

    async def conclude(self, outcome: Outcome) -> Outcome:
        """Gives what the caller gets."""
        return outcome

    def audit_facts(self) -> RunInfo:
        """It is called off the loop."""
        return self.facts

    def is_on(self, loop: asyncio.AbstractEventLoop | None) -> bool:
        return self._loop is loop

    def start_message(self, session: InSession | None = None) -> bytes:
        plan, request, job = self.plan, self.plan.request, self.plan.job
        try:
            start = Start(
                id=self.facts.id,
                code=job.code,
                language=request.language,
                user=plan.catalogue.user and plan.catalogue.user.encode(errors="backslashreplace").decode(),
                inputs=job.inputs,
                helpers=job.helpers,
                has_tools=job.has_tools,
                stdin=job.stdin,
                files=dict(job.files),
                limits=asked_for(plan.limits),
                timeout_ms=request.timeout_ms,
                seed=request.seed,
                mounts=list(plan.own_mounts),
                wants_output=request.on_output is not None,
                wants_recording=plan.is_recorded,
                values=job.values,  # type: ignore[arg-type]
                session=session,
            )
            return encode(start)
        except ValueError:
            raise UsageError("The request cannot be sent: a name or path in it is not valid Unicode") from None

    def ask_to_stop(self) -> bool:
        """False if there is nobody to ask."""
        if self._connection is not None:
            self._connection.post(Cancel())
        return self._connection is not None

    async def follow(self, connection: Connection, start: bytes) -> CodeExecutionResult:
        """One attempt. After anything but a result or a UsageError, the connection is of no more use."""
        self._connection, self.has_started, self._is_ending, self._is_asking = connection, False, False, False
        self._heard = dict.fromkeys(self._shown, 0)
        self._skip = {stream: sum(map(len, pieces)) for stream, pieces in self._shown.items()}
        self.pieces: list[bytes] = []
        self.was_sent, room = True, self.max_change_bytes
        connection.post(start)
        try:
            while True:
                match message := await connection.receive(FROM_HOST):
                    case Result():
                        break
                    case Raised():
                        raise message.exception()
                    case Started() if not self.has_started:
                        self._begin(message)
                    case Call() if self.has_started:
                        await self._call(connection, message)
                    case Abandon() if invocation := self._in_flight.pop(message.number, None):
                        invocation.end("abandoned", error=message.error)
                    case Alive() if self.has_started:
                        self._allow_for_wait(min(message.waited_seconds, _MOST_CORE_WAIT_SECONDS))
                    case Output():
                        self._show(message)
                    case Piece():
                        self.pieces.append(message.content)
                        if (room := room - len(message.content) - 64) < 0:
                            raise Lost("it sent a larger change than a run can make")
                    case Ended() if not self._is_ending:
                        self._is_ending = True
                        self.deadline.start_clock(TRANSFER_SECONDS)
                # A flood of messages must not keep the loop from other runs, or from this one's deadline.
                await asyncio.sleep(0)
        finally:
            self._connection = None
            self.deadline.start_clock(None)
            while self._in_flight:
                self._in_flight.popitem()[1].end("abandoned", error="The run ended before the answer came")
        return self._result(message)

    def _begin(self, started: Started) -> None:
        """The other end may lower a limit. It sets the timeout only if the caller left that out."""
        plan, own = self.plan, self.plan.limits
        timeouts = (started.timeout, chosen(own).get("timeout"), (plan.request.timeout_ms or 0) / 1000)
        self.timeout = min(filter(None, timeouts), default=None)
        calls, payload = min(own.tool_calls, started.tool_calls), min(own.payload_bytes, started.payload_bytes)
        self._limits = replace(own, tool_calls=calls, payload_bytes=payload)
        if not started.knows_tags and (plan.job.values == "exact" or TAG_IN_JSON in plan.job.inputs):
            raise SetupError("The server is too old for exact values, or for an input that is NaN or infinite")
        values = plan.job.values if started.knows_tags else "plain"
        self._gate = Gate(plan.catalogue, self._limits, plan.approve, self.deadline, values, self.facts.id)
        self.has_started, self.facts, self._waited = True, self.facts._replace(was_run=True), 0.0
        self.deadline.start_clock(self.timeout and self.timeout + GRACE_SECONDS)

    def _allow_for_wait(self, waited: float) -> None:
        if waited > self._waited:
            self.deadline.extend(waited - self._waited)
            self._waited = waited

    async def _call(self, connection: Connection, call: Call) -> None:
        assert self._gate is not None
        too_many = len(self._in_flight) >= MAX_CALLS_IN_FLIGHT or self._is_past_budget(call.number)
        if too_many or call.number in self._in_flight or self._is_ending:
            raise Lost("it made more tool calls than it may")
        arguments = call.arguments if call.size is None else call.size
        weight = self._gate.weigh(arguments)
        while connection.is_congested or not self._arguments.has_room_for(weight):
            await asyncio.sleep(TICK_SECONDS)
        self.deadline.poll()
        if self.deadline.reason is None:

            def on_end(ended: Invocation) -> None:
                self._loop.call_soon_threadsafe(self._answer, call.number, ended)

            invocation = self._in_flight[call.number] = self._admit(call.number, call.name, arguments, weight)
            self._arguments.add(invocation)
            invocation.watch(on_end)
            self._start_call(invocation)

    def _is_past_budget(self, number: int) -> bool:
        assert self._gate is not None
        return self._gate.calls_made > self._limits.tool_calls

    def _admit(self, number: int, name: str, arguments: RawArguments, weight: float) -> Invocation:
        assert self._gate is not None
        return self._gate.admit(name, arguments, weight, self.mailbox.loop)

    def _start_call(self, invocation: Invocation) -> None:
        assert self._gate is not None
        start_on_tool_thread(self._gate, invocation)

    def _answer(self, number: int, ended: Invocation) -> None:
        if self._connection is not None and self._in_flight.get(number) is ended and ended.outcome:
            del self._in_flight[number]
            error = ended.error and ended.error.encode(errors="replace").decode()
            self._connection.post(Answer(number=number, outcome=ended.outcome, answer=ended.answer, error=error))

    def _report_asking(self) -> None:
        if self._connection is not None and self._is_asking != self.deadline.is_asking:
            self._is_asking = not self._is_asking
            self._connection.post(Asking(is_asking=self._is_asking))

    def _show(self, output: Output) -> None:
        """A second attempt shows only what goes past the first."""
        stream, before = output.stream, self._heard[output.stream]
        self._heard[stream] += len(output.text)
        if self._heard[stream] > self.plan.limits.output_bytes + 1000:
            raise Lost("it sent more output than it may")
        if text := output.text[max(0, self._skip[stream] - before) :]:
            self._shown[stream].append(text)
            self.mailbox.put_output(stream, text)

    def _result(self, message: Result) -> CodeExecutionResult:
        most = data.max_result_values(self.plan.limits)
        fields: dict[str, Any] = {name: value for name, value in message if name not in _NOT_IN_A_RESULT}
        fields["pending"] = pending = self._pending(message)
        paths = (*message.files, *message.removed_files)
        is_sound = all({"", ".", ".."}.isdisjoint(path.split("/")) for path in paths)
        is_sound &= (message.status == "paused") == bool(pending)
        if is_sound and data.count_values(message.value, most) <= most:
            with suppress(ValueError):
                value, text = data.read_result(message.value, EXACT if self.plan.job.values == "exact" else PLAIN)
                error = message.error and with_suggestion(message.error, self.plan.catalogue.listing)
                fields |= {"value": value, "result": text, "error": error}
                self.facts = self.facts._replace(recording=message.recording)
                return CodeExecutionResult(**fields, tool_calls=self._gate.records if self._gate else ())
        raise Lost("it sent a result that no run can have")

    def _pending(self, message: Result) -> tuple[ToolCall, ...]:
        """Only a session's run can pause."""
        return ()

    def without_result(self, status: Any, error: str) -> CodeExecutionResult:
        records = self._gate.records if self._gate else ()
        stdout, stderr = ("".join(pieces) for pieces in self._shown.values())
        error = f"{error}. {calls_note(records)}" if records else error
        return CodeExecutionResult(stdout, error=error, status=status, stderr=stderr, tool_calls=records)
