"""The one loop that all three runtimes share."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from wasm_sandbox._support import off_loop
from wasm_sandbox.executors import observe_calls

from .contract import AgentContext, AgentRequest, AgentResult, EventType, Listener, last_event
from .messages import AgentPrompt, Message, ModelResponse
from .paused import Resumption, Waiting
from .reading.reasoning import answer_in, ends_in_reasoning
from .run.progress import Cancelled, Progress
from .run.tool_calls import failure, run_tool_calls

# A threading.Event cannot be awaited, so it is polled.
_CANCEL_POLL_SECONDS = 0.01
_CUT_OFF = "Your reply was cut off, so this call was not made"
_ONLY_THOUGHT = "This call was not made, because your reasoning section was still open. Close it, and then call"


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
        """The whole run, in its span. However it ends, listeners get one last event."""
        request = run.context.request
        with run.spans.run(self.runtime_name(), request.user, request.conversation) as span, observe_calls(run.observe):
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
        """Runs the loop until it ends, or until the timeout or `cancel` stops it. Then it closes the sessions."""
        timeout, cancel = run.context.timeout, run.context.request.cancel
        if run.is_cancelled:
            return _cancelled(run)

        async def watch(deadline: asyncio.Timeout) -> None:
            while cancel is not None and not cancel.is_set():
                await asyncio.sleep(_CANCEL_POLL_SECONDS)
            if cancel is not None and not deadline.expired():
                deadline.reschedule(0)

        try:
            async with asyncio.timeout(timeout) as deadline:
                watcher = asyncio.create_task(watch(deadline))
                try:
                    return await self._loop(run)
                finally:
                    watcher.cancel()
                    await self._end(run)
        except Cancelled:
            return _cancelled(run)
        except TimeoutError:
            if not deadline.expired():
                raise
            if run.is_cancelled:
                return _cancelled(run)
            return run.result("timeout", f"The run was stopped at its time limit of {timeout:g} s")

    async def _loop(self, run: Progress) -> AgentResult:
        """Begins or resumes the run, and takes steps until one gives a result or a budget is used up."""
        if (resumption := run.resumption) is not None:
            run.restore(resumption)
            if (result := await self._step(run, lambda: self._resume(run, resumption))) is not None:
                return result
        else:
            await run.load()
            run.messages.append(Message("user", run.context.request.input))
            await self._begin(run)
            await run.store()
        budget = run.context.max_total_tokens
        while not run.is_last_step:
            if budget is not None and run.usage.total_tokens >= budget:
                return run.result("max_tokens", run.last_output)
            run.stop_if_cancelled()
            run.step += 1
            if (result := await self._step(run, lambda: self._ask_and_act(run))) is not None:
                return result
        return run.result("max_steps", run.last_output)

    async def _step(self, run: Progress, work: Callable[[], Awaitable[AgentResult | None]]) -> AgentResult | None:
        with run.spans.step(run.step):
            run.emit(EventType.STEP_START)
            try:
                return await work()
            finally:
                run.emit(EventType.STEP_END)
                await run.store()

    async def _begin(self, run: Progress) -> None:
        """Runs once, before the first step."""

    async def _end(self, run: Progress) -> None:
        """Runs once, however the run ends."""
        if run.sessions or run.conversation:
            await off_loop(run.close_sessions)

    async def _ask_and_act(self, run: Progress) -> AgentResult | None:
        prompt = self.build_prompt(run.context, run.window(), run.streaming)
        if run.step > 1 and prompt.settings.tool_choice not in (None, "auto", "none"):
            # A model that must call a tool at every step can never answer.
            prompt = replace(prompt, settings=replace(prompt.settings, tool_choice=None))
        run.emit(EventType.MODEL_REQUEST, prompt)
        response = await run.complete(prompt, lambda text: run.emit(EventType.MODEL_DELTA, text))
        run.emit(EventType.MODEL_RESPONSE, response)
        if response.finish_reason == "refused":
            return run.result("error", response.text or "The model, or its server's filter, refused to answer")
        return await self._act(run, response)

    async def _act(self, run: Progress, response: ModelResponse) -> AgentResult | None:
        """Stores the reply and does what it asks. Returns the result if that ends the run."""
        calls, was_cut = response.tool_calls, response.finish_reason == "length"
        run.messages.append(Message("assistant", response.text, tool_calls=calls, provider_data=response.provider_data))
        if not calls:
            return _answered(run, response.text, was_cut)
        step = Waiting(calls=list(calls), pending=[])
        if was_cut:
            step.outputs = {call.id: failure(call, _CUT_OFF) for call in calls}
        elif ends_in_reasoning(response.text):
            # A server that knows nothing of reasoning takes a draft for a call, and ends the text there.
            step.outputs = {call.id: failure(call, _ONLY_THOUGHT) for call in calls}
        return await self._call_tools(run, step, {})

    async def _resume(self, run: Progress, resumption: Resumption) -> AgentResult | None:
        """Finishes the step that was paused."""
        return await self._call_tools(run, resumption.saved.waiting, resumption.decisions)

    async def _call_tools(
        self, run: Progress, step: Waiting, decisions: Mapping[str, bool | str]
    ) -> AgentResult | None:
        """Makes the step's calls, and pauses the run if any waits for approval."""
        return None if await run_tool_calls(run, step, decisions) else await run.pause(self.runtime_name(), step)


def _answered(run: Progress, reply: str, was_cut: bool) -> AgentResult:
    context = run.context
    answer = answer_in(reply, asked=f"{context.system_prompt} {context.instructions} {context.request.input}")
    if reply and not answer and not was_cut:
        return run.result("error", "The model gave its reasoning, but no answer")
    return run.result("max_tokens" if was_cut else "ok", answer)


def _cancelled(run: Progress) -> AgentResult:
    return run.result("cancelled", "The run was cancelled")
