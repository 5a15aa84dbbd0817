from __future__ import annotations

import asyncio
import posixpath
import threading
from collections.abc import Sequence
from dataclasses import replace

from wasm_sandbox import CodeExecutionRequest, CodeExecutionResult, UsageError
from wasm_sandbox.limits import check_duration

from .base import BaseAgentRuntime
from .codeact_prompt import instructions, outcome_json
from .codeact_replies import Broken, Code, Final, parse_reply
from .contract import AgentContext, AgentResult, EventType, ToolOutput
from .messages import AgentPrompt, Message, ModelResponse, ModelToolCall
from .progress import Progress, new_call_id
from .tool_calls import compact

_STOPPED = CodeExecutionResult(error="The run was stopped before the code ended", status="cancelled")


class CodeActRuntime(BaseAgentRuntime):
    """The model writes code that calls the tools. With `react`, it sees each result and decides when to answer."""

    def __init__(self, *, react: bool = False, max_repairs: int = 3, timeout_ms: float | None = None) -> None:
        check_duration("timeout_ms", timeout_ms)
        if not isinstance(max_repairs, int) or max_repairs < 0:
            raise UsageError(f"max_repairs must be a whole number from 0, not {max_repairs!r}")
        self._react = react
        self._max_repairs = max_repairs
        self._timeout_ms = timeout_ms

    def runtime_name(self) -> str:
        return "codeact"

    def runtime_instructions(self, context: AgentContext) -> str:
        return instructions(context, react=self._react, stateful=False, timeout_ms=self._timeout_ms)

    def build_prompt(self, context: AgentContext, memory: Sequence[Message], stream: bool) -> AgentPrompt:
        return replace(super().build_prompt(context, memory, stream), tools=())

    async def _act(self, run: Progress, response: ModelResponse) -> AgentResult | None:
        run.messages.append(Message("assistant", response.text))
        match parse_reply(response.text):
            case Final(output):
                return run.result("max_tokens" if response.truncated else "ok", output)
            case Broken(problem):
                error = f"Your reply could not be used: {problem}. Send one JSON object of type code or final"
                run.messages.append(Message("system", f"CODE_ERROR: {compact({'error': error})}"))
                return self._after_failure(run, error)
            case Code() as action:
                return self._after(run, await self._run_code(run, action))

    async def _run_code(self, run: Progress, action: Code) -> CodeExecutionResult:
        call = ModelToolCall("code", compact({"language": action.language, "code": action.code}), new_call_id())
        run.emit(EventType.TOOL_CALL, call)
        execution, earlier = _STOPPED, len(run.records)
        try:
            with run.spans.code(call.id) as span:
                run.spans.content(span, "gen_ai.tool.call.arguments", lambda: call.arguments)
                execution = await self._execute(run, action)
                span.set_attribute("wasm_sandbox.status", execution.status)
                run.spans.content(span, "gen_ai.tool.call.result", lambda: outcome_json(execution, ()))
                if execution.error:
                    run.spans.fail(span, execution.status, execution.error)
        finally:
            # An executor whose gate is elsewhere reports its calls only in its result.
            run.records[earlier:] = run.records[earlier:] or execution.tool_calls
            run.files.update(execution.files)
            report = outcome_json(execution, list(filter(None, run.records[earlier:])))
            text = f"{'CODE_ERROR' if execution.error else 'CODE_RESULT'}: {report}"
            run.messages.append(Message("system", text))
            run.emit(
                EventType.TOOL_RESULT,
                ToolOutput(call=call, text=text, is_error=bool(execution.error), execution=execution),
            )
        return execution

    async def _execute(self, run: Progress, action: Code) -> CodeExecutionResult:
        context, asked, stop = run.context, run.context.request, threading.Event()
        request = CodeExecutionRequest(
            action.code,
            language=action.language,
            tools=context.tools,
            tool_names=asked.tool_names,
            user=asked.user,
            approve=context.approve,
            timeout_ms=self._timeout_ms,
            inputs=asked.inputs,
            files={
                **{posixpath.normpath(name).removeprefix("/work/"): item for name, item in (asked.files or {}).items()},
                **run.files,
            },
            cancel=stop,
        )
        try:
            if hasattr(context.executor, "aexecute"):
                execution: CodeExecutionResult = await context.executor.aexecute(request)
                return execution
            return await asyncio.to_thread(context.executor.execute, request)
        finally:
            stop.set()

    def _after(self, run: Progress, execution: CodeExecutionResult) -> AgentResult | None:
        if execution.status in ("cancelled", "paused"):
            return replace(run.result(execution.status, execution.error or ""), pending=execution.pending)
        if execution.error:
            return self._after_failure(run, execution.error)
        candidates = (execution.result if execution.explicit else None, execution.stdout.rstrip("\n"), execution.result)
        run.last_output, run.failures = next(filter(None, candidates), outcome_json(execution, ())), 0
        return None if self._react else run.result("ok", run.last_output)

    def _after_failure(self, run: Progress, error: str) -> AgentResult | None:
        run.last_output, run.failures = f"CODE_ERROR: {error}", run.failures + 1
        return run.result("error", run.last_output) if run.failures > self._max_repairs or run.is_last_step else None
