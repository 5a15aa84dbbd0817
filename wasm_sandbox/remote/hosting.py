"""The far end of a run: a sandbox whose tool calls go back over the line, to the caller's gate."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from .._util.deadline import TICK_SECONDS, Deadline
from ..contract import CodeExecutionRequest, CodeExecutionResult
from ..errors import SandboxError, UsageError
from ..limits import MIB, Limits, capped
from ..run import run
from ..run.execution import Execution
from ..run.plan import Plan, make_plan
from ..run.recording import recording_of
from ..run.source import FreshStage
from ..sandbox import Sandbox
from ..tools import data
from ..tools.call import ToolCall
from ..tools.gate import Gate
from ..tools.invocation import Invocation
from .protocol.connection import Connection, Lost
from .protocol.messages import (
    Abandon,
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

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_log = logging.getLogger("wasm_sandbox")


class _ForwardingGate(Gate):
    """Keeps records, and leaves every decision to the caller's gate."""

    def __init__(self, plan: Plan, control: Deadline, line: Connection) -> None:
        super().__init__(plan.catalogue, plan.limits, None, control, plan.job.values)
        self._line = line
        self._waiting: dict[int, Invocation] = {}

    def start(
        self,
        name: str,
        arguments: bytes | int,
        on_change: Callable[[Invocation], object],
        loop: AbstractEventLoop | None,
        number: int = 0,
        weight: float | None = None,
    ) -> Invocation:
        number = self.calls_made + 1
        invocation = super().start(name, arguments, partial(self._ended, number, on_change), loop, 0, weight)
        while self._line.is_congested and self._control.reason is None:
            time.sleep(TICK_SECONDS)
        if invocation.outcome is None and self._control.reason is None:
            invocation.started, self._waiting[number] = time.monotonic(), invocation
            content, size = (b"", arguments) if isinstance(arguments, int) else (arguments, None)
            self._line.post(Call(number=number, name=invocation.call.name, arguments=content, size=size))
        return invocation

    def _admit(self, number: int, call: ToolCall, problem: str | None) -> None:
        # The caller records the first call past the budget, and need not hear of the rest.
        if number > self._limits.tool_calls + 1:
            super()._admit(number, call, problem)

    def hand_over(self, invocation: Invocation, work: Callable[[], object]) -> None:
        """Nothing is carried out here."""

    def _ended(self, number: int, on_change: Callable[[Invocation], object], invocation: Invocation) -> None:
        if self._waiting.pop(number, None):
            self._line.post(Abandon(number=number, error=invocation.error or ""))
        on_change(invocation)

    def hear(self, message: Answer | Asking) -> None:
        if isinstance(message, Asking):
            self._control.set_asking("the caller", message.is_asking)
        elif len(message.answer) > self._limits.payload_bytes:
            raise Lost("it sent an answer over the limit")
        elif invocation := self._waiting.pop(message.number, None):
            invocation.end(message.outcome, answer=message.answer, error=message.error)


class _RecordingStage(FreshStage):
    recording: dict[str, Any] | None = None

    def conclude(self, execution: Execution, result: CodeExecutionResult) -> CodeExecutionResult:
        self.recording = recording_of(execution, None)
        return result


class HostedRun:
    def __init__(self, sandbox: Sandbox, line: Connection, start: Start, *, serves_strangers: bool) -> None:
        """A stranger gets no mounts, and at most the sandbox's own limits."""
        self._sandbox, self._line, self._start = sandbox, line, start
        self._serves_strangers = serves_strangers
        self._cancel = threading.Event()
        self._gate: _ForwardingGate | None = None

    def hear(self, message: Answer | Asking | Cancel) -> None:
        if isinstance(message, Cancel):
            self._cancel.set()
        elif self._gate is not None:
            self._gate.hear(message)

    async def perform(self) -> CodeExecutionResult | None:
        """Posts the result too. None if there is none, since something was raised."""
        sandbox = self._sandbox
        stage = (_RecordingStage if self._start.wants_recording else FreshStage)(sandbox._environment)
        try:
            with self._line.beating():
                result = await run.aexecute(self._plan(), stage, sandbox._scheduler)
            content = encode(_as_message(result, self._start.values, getattr(stage, "recording", None)))
        except Exception as error:
            self._line.post(as_raised(error))
            return None
        if len(content) > MIB:
            self._line.post(Ended())
        self._line.post(content)
        return result

    def _plan(self) -> Plan:
        start, defaults = self._start, self._sandbox._defaults
        if self._serves_strangers and start.mounts:
            raise UsageError("The server takes no mounts. Use files= instead")
        asked: dict[str, Any] = {name: value for name, value in start.limits.items() if name in vars(defaults.limits)}
        request = CodeExecutionRequest(
            start.code.decode(errors="replace"),
            language=start.language,
            user=start.user,
            stdin=start.stdin,
            files=start.files,
            mounts=start.mounts or (),
            limits=capped(Limits(**asked), defaults.limits) if self._serves_strangers else Limits(**asked),
            timeout_ms=start.timeout_ms,
            seed=start.seed,
            on_output=self._send_output if start.wants_output else None,
            cancel=self._cancel,
        )
        plan = make_plan(request, defaults)
        values = "plain" if plan.job.values == "plain" else start.values
        job = plan.job._replace(inputs=start.inputs, helpers=start.helpers, has_tools=start.has_tools, values=values)
        return plan._replace(job=job, make_gate=self._make_gate, is_recorded=plan.is_recorded or start.wants_recording)

    def _make_gate(self, plan: Plan, control: Deadline) -> Gate:
        self._gate = gate = _ForwardingGate(plan, control, self._line)
        gate.id, limits = self._start.id, plan.limits
        self._line.post(
            Started(
                timeout=limits.timeout,
                tool_calls=limits.tool_calls,
                payload_bytes=limits.payload_bytes,
                knows_tags=True,
            )
        )
        return gate

    async def _send_output(self, stream: Any, text: str) -> None:
        self._line.post(Output(stream=stream, text=text))
        if self._line.is_congested:
            await self._line.flush()


def as_raised(error: Exception) -> Raised:
    if isinstance(error, SandboxError):
        return Raised(is_callers_fault=isinstance(error, UsageError), message=str(error))
    _log.error("A run could not be hosted", exc_info=error)
    return Raised(is_callers_fault=False, message=f"The sandbox failed with {type(error).__name__}")


def _as_message(result: CodeExecutionResult, values: str, recording: dict[str, Any] | None) -> Result:
    fields = {name: getattr(result, name) for name in Result.model_fields if hasattr(result, name)}
    if values == "exact":
        value = data.encode(data.as_tagged(result.value))
    else:
        value = data.encode(result.value) if isinstance(result.value, str) else (result.result or "null").encode()
    return Result.model_validate(fields | {"value": value, "recording": recording})
