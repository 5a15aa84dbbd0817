"""The one loop that all three runtimes share."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from wasm_sandbox.control import TICK_SECONDS
from wasm_sandbox.tools.observer import observing

from .contract import AgentContext, AgentRequest, AgentResult, EventType, Listener, last_event
from .messages import AgentPrompt, Message, ModelResponse
from .progress import Progress
from .tool_calls import run_tool_calls


class BaseAgentRuntime:
    """Subclass it and override `runtime_name`, `runtime_instructions` or `build_prompt`. It holds no state of a run."""

    def runtime_name(self) -> str:
        return "base"

    def runtime_instructions(self, context: AgentContext) -> str:
        return ""

    def build_prompt(self, context: AgentContext, memory: Sequence[Message], stream: bool) -> AgentPrompt:
        parts = (context.system_prompt, self.runtime_instructions(context), context.instructions)
        return AgentPrompt(
            system="\n\n".join(filter(None, parts)),
            messages=tuple(memory),
            tools=context.toolbox.specs,
            settings=context.model_settings,
            stream=stream,
        )

    async def run(self, context: AgentContext, request: AgentRequest) -> AgentResult:
        return await self._run(Progress(replace(context, request=request), None))

    async def run_stream(self, context: AgentContext, request: AgentRequest, listener: Listener) -> AgentResult:
        return await self._run(Progress(replace(context, request=request), listener))

    async def _run(self, run: Progress) -> AgentResult:
        request = run.context.request
        with run.spans.run(self.runtime_name(), request.user, request.conversation) as span, observing(run.observe):
            try:
                result = await self._within_limits(run)
            except BaseException as error:
                cancelled = isinstance(error, asyncio.CancelledError)
                run.emit(
                    EventType.ERROR,
                    run.result("cancelled" if cancelled else "error", f"{type(error).__name__}: {error}"),
                )
                raise
            span.set_attributes({"wasm_sandbox.status": result.status, "wasm_sandbox.steps": result.steps})
            if (kind := last_event(result).type) is EventType.ERROR:
                run.spans.fail(span, result.status, result.output)
            run.emit(kind, result)
            return result

    async def _within_limits(self, run: Progress) -> AgentResult:
        timeout, cancel = run.context.timeout, run.context.request.cancel
        if cancel is not None and cancel.is_set():
            return run.result("cancelled", "The run was cancelled")

        async def watch(deadline: asyncio.Timeout) -> None:
            while cancel is not None and not cancel.is_set():
                await asyncio.sleep(TICK_SECONDS)
            if cancel is not None and not deadline.expired():
                deadline.reschedule(0)

        try:
            async with asyncio.timeout(timeout) as deadline:
                watcher = asyncio.create_task(watch(deadline))
                try:
                    return await self._loop(run)
                finally:
                    watcher.cancel()
        except TimeoutError:
            if not deadline.expired():
                raise
            if cancel is not None and cancel.is_set():
                return run.result("cancelled", "The run was cancelled")
            return run.result("timeout", f"The run was stopped at its time limit of {timeout:g} s")

    async def _loop(self, run: Progress) -> AgentResult:
        await run.load()
        run.messages.append(Message("user", run.context.request.input))
        await self._begin(run)
        await run.store()
        budget = run.context.max_total_tokens
        while not run.is_last_step:
            if budget is not None and run.usage.total_tokens >= budget:
                return run.result("max_tokens", run.last_output)
            run.step += 1
            with run.spans.step(run.step):
                run.emit(EventType.STEP_START)
                try:
                    result = await self._act(run, await self._ask(run))
                finally:
                    run.emit(EventType.STEP_END)
                    await run.store()
            if result is not None:
                return result
        return run.result("max_steps", run.last_output)

    async def _begin(self, run: Progress) -> None:
        """Runs once, before the first step."""

    async def _ask(self, run: Progress) -> ModelResponse:
        prompt = self.build_prompt(run.context, run.window(), run.streaming)
        run.emit(EventType.MODEL_REQUEST, prompt)
        response = await run.complete(prompt, lambda text: run.emit(EventType.MODEL_DELTA, text))
        run.emit(EventType.MODEL_RESPONSE, response)
        return response

    async def _act(self, run: Progress, response: ModelResponse) -> AgentResult | None:
        """Stores the reply and does what it asks. Returns the result if that ends the run."""
        calls = response.tool_calls
        run.messages.append(Message("assistant", response.text, tool_calls=calls, provider_data=response.provider_data))
        if not calls:
            return run.result("max_tokens" if response.truncated else "ok", response.text)
        await run_tool_calls(run, calls)
        return None
