"""CodeAct's step: read the model's reply, run its code, and report what came of it."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from wasm_sandbox import CodeExecutionResult
from wasm_sandbox._support import check_duration, compact, require_count
from wasm_sandbox.executors import describe
from wasm_sandbox.prompt import result_text

from ..base import BaseAgentRuntime
from ..contract import AgentContext, AgentResult, EventType, ToolOutput
from ..messages import AgentPrompt, Message, ModelResponse, ModelToolCall
from ..paused import Resumption, Waiting
from ..run.progress import Progress, new_call_id
from . import pausing, sessions
from .execution import execute, resume
from .prompt import instructions
from .replies import Action, Broken, Code, Final, parse_reply
from .searching import calls_search, must_search

_STOPPED = CodeExecutionResult(error="The run was stopped before the code ended", status="cancelled")


class CodeActRuntime(BaseAgentRuntime):
    """The model writes code that calls the tools. With `react`, it sees each result and decides when to answer."""

    def __init__(
        self,
        *,
        react: bool = False,
        stateful: bool = False,
        max_repairs: int = 3,
        timeout_ms: float | None = None,
        max_stub_characters: int | None = 8000,
    ) -> None:
        """Where the tools' stubs are longer than `max_stub_characters`, the model gets an overview, and searches."""
        if max_stub_characters is not None:
            require_count("max_stub_characters", max_stub_characters, lowest=0)
        check_duration("timeout_ms", timeout_ms)
        require_count("max_repairs", max_repairs, lowest=0)
        self._react = react
        self._stateful = stateful
        self._max_repairs = max_repairs
        self._timeout_ms = timeout_ms
        self._max_stub_characters = max_stub_characters

    def runtime_name(self) -> str:
        return "codeact"

    def runtime_instructions(self, context: AgentContext) -> str:
        return instructions(
            context,
            react=self._react,
            stateful=self._stateful,
            timeout_ms=self._timeout_ms,
            max_stub_characters=self._max_stub_characters,
        )

    def build_prompt(self, context: AgentContext, memory: Sequence[Message], stream: bool) -> AgentPrompt:
        return replace(super().build_prompt(context, memory, stream), tools=())

    async def _begin(self, run: Progress) -> None:
        await sessions.begin(run, stateful=self._stateful)

    async def _end(self, run: Progress) -> None:
        try:
            is_apart = run.resumption is not None and run.conversation is None and not run.borrowed
            if is_apart and self._stateful and run.waiting is None and run.context.request.conversation is not None:
                await pausing.hand_over(run)
        finally:
            await super()._end(run)

    async def _act(self, run: Progress, response: ModelResponse) -> AgentResult | None:
        run.messages.append(Message("assistant", response.text, provider_data=response.provider_data))
        match _action_of(response):
            case Final(output):
                return run.result("max_tokens" if response.finish_reason == "length" else "ok", output)
            case Broken(problem):
                error = f"Your reply could not be used: {problem}. Send one JSON object of type code or final"
                run.messages.append(Message("system", f"CODE_ERROR: {compact({'error': error})}"))
                return self._after_failure(run, error)
            case Code() as action:
                call = ModelToolCall("code", compact({"language": action.language, "code": action.code}), new_call_id())
                run.emit(EventType.TOOL_CALL, call)
                step = Waiting(calls=[call], pending=[], first_record=len(run.records))
                return await self._carry_out(
                    run,
                    step,
                    action.runs_as,
                    lambda: execute(run, action, stateful=self._stateful, timeout_ms=self._timeout_ms),
                )

    async def _resume(self, run: Progress, resumption: Resumption) -> AgentResult | None:
        # Until the sessions are open nothing has happened, so nothing is stored.
        run.waiting = step = resumption.saved.waiting
        language = await pausing.reopen(run, resumption, stateful=self._stateful)
        run.waiting = None
        return await self._carry_out(run, step, language, lambda: resume(run, language, resumption, self._timeout_ms))

    async def _carry_out(
        self, run: Progress, step: Waiting, language: str, start: Callable[[], Awaitable[CodeExecutionResult]]
    ) -> AgentResult | None:
        """Starts or resumes the code, in its span. Unless it pauses, the model is told how it ended."""
        call, execution, earlier = step.calls[0], _STOPPED, len(run.records)
        try:
            run.stop_if_cancelled()
            with run.spans.code(call.id) as span:
                run.spans.content(span, "gen_ai.tool.call.arguments", lambda: call.arguments)
                execution = await start()
                execution = replace(execution, stdout=step.stdout + execution.stdout)
                span.set_attribute("wasm_sandbox.status", execution.status)
                run.spans.content(
                    span, "gen_ai.tool.call.result", lambda: result_text(replace(execution, tool_calls=()))
                )
                if execution.error and execution.status != "paused":
                    run.spans.fail(span, execution.status, execution.error)
        finally:
            # An executor whose gate is elsewhere reports its calls only in its result.
            run.records[earlier:] = run.records[earlier:] or execution.tool_calls
            if not (execution.status == "paused" and language in run.sessions) and run.waiting is None:
                self._report(run, step, execution)
        if execution.status == "paused" and language in run.sessions:
            run.waiting = step = replace(step, pending=list(execution.pending), stdout=execution.stdout)
            return await run.pause(self.runtime_name(), step, await pausing.mark(run, language, step))
        return self._after(run, step, execution)

    def _report(self, run: Progress, step: Waiting, execution: CodeExecutionResult) -> None:
        # The step's calls include those made before a pause, which the result lacks.
        report = result_text(replace(execution, tool_calls=list(filter(None, run.records[step.first_record :]))))
        text = f"{'CODE_ERROR' if execution.error else 'CODE_RESULT'}: {report}"
        run.messages.append(Message("system", text))
        output = ToolOutput(call=step.calls[0], text=text, is_error=bool(execution.error), execution=execution)
        run.emit(EventType.TOOL_RESULT, output)

    def _after(self, run: Progress, step: Waiting, execution: CodeExecutionResult) -> AgentResult | None:
        """The result if this execution ends the run, or None if the model gets another step."""
        run.stop_if_cancelled()
        if execution.status in ("cancelled", "paused"):
            return replace(run.result(execution.status, execution.error or ""), pending=execution.pending)
        if execution.error:
            return self._after_failure(run, execution.error)
        if self._is_search(run, step, execution):
            run.failures = 0
            return None
        explicit = execution.result if execution.explicit else None
        fallback = execution.stdout.rstrip("\n") or execution.result or result_text(execution)
        run.last_output, run.failures = fallback if explicit is None else explicit, 0
        return None if self._react else run.result("ok", run.last_output)

    def _is_search(self, run: Progress, step: Waiting, execution: CodeExecutionResult) -> bool:
        """Whether the outcome is for the model. Code that also calls tools and names its result has done the task."""
        has_answered = execution.explicit and len(run.records) > step.first_record
        if has_answered or not calls_search(json.loads(step.calls[0].arguments)["code"], run.context):
            return False
        return must_search(run.context, describe(run.context.executor), self._max_stub_characters)

    def _after_failure(self, run: Progress, error: str) -> AgentResult | None:
        run.last_output, run.failures = f"CODE_ERROR: {error}", run.failures + 1
        return run.result("error", run.last_output) if run.failures > self._max_repairs or run.is_last_step else None


def _action_of(response: ModelResponse) -> Action:
    if response.tool_calls:
        return Broken("tools are called only from code")
    action = parse_reply(response.text)
    if isinstance(action, Code) and response.finish_reason == "length":
        # It may be a draft, in reasoning that the chat template opened and the model had yet to close.
        return Broken("it was cut off, so its code was not run")
    return action
