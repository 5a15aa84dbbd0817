"""What a user calls. It checks the arguments, makes each run's context, and hands that to the runtime."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncGenerator, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, Unpack

from wasm_sandbox import CodeExecutor, LoadError, Sandbox, Toolbox, UsageError
from wasm_sandbox._support import (
    USUAL_MAX_IDLE,
    Approver,
    Conversations,
    Decisions,
    ToolLike,
    check_decisions,
    check_duration,
    index_tools,
    off_loop,
)
from wasm_sandbox.executors import describe

from .base import BaseAgentRuntime
from .contract import (
    AgentContext,
    AgentEvent,
    AgentRequest,
    AgentResult,
    AgentRuntime,
    Listener,
    ResumeFields,
    RunFields,
    last_event,
)
from .memory import AgentMemory, InMemoryMemory
from .messages import ModelClient, ModelSettings
from .paused import Resumption, decode
from .react import ReActRuntime
from .run.bridge import drive, finish
from .run.progress import tell
from .tracing import Tracing


class Agent:
    """A model, tools and a runtime. It holds no state of a run, so threads, tasks and tenants can share one."""

    def __init__(
        self,
        model: ModelClient,
        *,
        tools: Iterable[ToolLike] = (),
        runtime: AgentRuntime | None = None,
        executor: CodeExecutor | None = None,
        system_prompt: str = "",
        instructions: str = "",
        model_settings: ModelSettings | None = None,
        memory: AgentMemory | None = None,
        approve: Approver | None = None,
        listeners: Iterable[Listener] = (),
        max_steps: int = 20,
        timeout: float | None = None,
        max_total_tokens: int | None = None,
        tracing: Tracing | None = None,
        state_key: bytes | str | None = None,
        session_prefix: str = "agent",
        max_idle_conversations: int = USUAL_MAX_IDLE,
    ) -> None:
        check_duration("timeout", timeout)
        check_duration("max_total_tokens", max_total_tokens)
        if not isinstance(model, ModelClient):
            raise UsageError(f"model must be a model client, such as OpenAIChat(name), not {model!r}")
        if runtime is not None and (isinstance(runtime, type) or not hasattr(runtime, "run_stream")):
            raise UsageError(f"runtime must be a runtime, such as CodeActRuntime(), not {runtime!r}")
        if not isinstance(max_steps, int) or not isinstance(model_settings, ModelSettings | None):
            raise UsageError("max_steps must be a whole number, and model_settings a ModelSettings")
        self._listeners = tuple(listeners)
        if any(map(inspect.iscoroutinefunction, self._listeners)):
            raise UsageError("A listener is a plain function. To await something for each event, use astream()")
        self._tools = index_tools(tools)
        self._runtime = runtime or ReActRuntime()
        executor = executor or Sandbox()
        self._conversations = Conversations(executor, prefix=session_prefix, max_idle=max_idle_conversations)
        self._settings: dict[str, Any] = {
            "model": model,
            "executor": executor,
            "system_prompt": system_prompt,
            "instructions": instructions,
            "model_settings": model_settings or ModelSettings(),
            "memory": InMemoryMemory() if memory is None else memory,
            "approve": approve,
            "max_steps": max_steps,
            "timeout": timeout,
            "max_total_tokens": max_total_tokens,
            "tracing": tracing or Tracing(),
            "_state_key": state_key,
            "_conversations": self._conversations,
        }

    def run(self, input: str, **fields: Unpack[RunFields]) -> AgentResult:
        return finish(self._on_this_thread(AgentRequest(input, **fields), streaming=False))

    async def arun(self, input: str, **fields: Unpack[RunFields]) -> AgentResult:
        request = AgentRequest(input, **fields)
        return await self._runtime.run(await self._context(request, self._listeners), request)

    def stream(self, input: str, **fields: Unpack[RunFields]) -> Generator[AgentEvent, None, AgentResult]:
        """The last event holds the result. Closing the stream early stops the run."""
        return self._on_this_thread(AgentRequest(input, **fields), streaming=True)

    async def astream(self, input: str, **fields: Unpack[RunFields]) -> AsyncGenerator[AgentEvent, None]:
        request = AgentRequest(input, **fields)
        events: asyncio.Queue[AgentEvent | None] = asyncio.Queue()
        task = asyncio.create_task(self._streamed(await self._context(request, self._listeners), events.put_nowait))
        task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            await task
        finally:
            if task.cancel():
                await asyncio.wait([task])

    def resume(
        self, state: bytes, decisions: Decisions, *, trusted: bool = False, **fields: Unpack[ResumeFields]
    ) -> AgentResult:
        """Goes on from a paused result's `state`, in any process. `trusted` is as for `Sandbox.load`."""
        return finish(self._on_this_thread(*self._resumed(state, decisions, trusted, fields), streaming=False))

    async def aresume(
        self, state: bytes, decisions: Decisions, *, trusted: bool = False, **fields: Unpack[ResumeFields]
    ) -> AgentResult:
        request, resumes = await off_loop(self._resumed, state, decisions, trusted, fields)
        return await self._runtime.run(await self._context(request, self._listeners, resumes), request)

    def session_id(self, conversation: str, language: str = "python") -> str:
        """The id of a stateful conversation's session in the executor's store, under its user."""
        return self._conversations.session_id(conversation, language)

    def forget(self, *, conversation: str, user: str | None = None) -> None:
        """Clears the conversation's messages, and deletes its sessions. One that the agent was given stays."""
        if not isinstance(conversation, str) or not isinstance(user, str | None):
            raise UsageError("conversation and user must be text")
        if not hasattr(memory := self._settings["memory"], "clear"):
            raise UsageError("To forget a conversation, the agent's memory needs clear(user, conversation)")
        if hasattr(executor := self._settings["executor"], "session"):
            self._conversations.delete(user, conversation, describe(executor))
        memory.clear(user or None, conversation)

    async def aforget(self, *, conversation: str, user: str | None = None) -> None:
        await off_loop(self.forget, conversation=conversation, user=user)

    def _resumed(
        self, state: bytes, decisions: Decisions, trusted: bool, fields: ResumeFields
    ) -> tuple[AgentRequest, Resumption]:
        if saved_already := [name for name in ("conversation", "files", "inputs") if name in fields]:
            raise UsageError(f"resume takes no {saved_already[0]}, since the paused run has its own")
        key = self._settings["_state_key"]
        saved, attachments = decode(state, key)
        if saved.user != (fields.get("user") or None):
            raise LoadError("The run was paused for another user. Pass its own as user=")
        if not isinstance(self._runtime, BaseAgentRuntime) or self._runtime.runtime_name() != saved.runtime:
            raise LoadError(f"The run was paused by the runtime {saved.runtime[:40]!r}, which this agent does not have")
        request = AgentRequest(
            saved.input, conversation=saved.conversation, files=attachments["given"], inputs=saved.inputs, **fields
        )
        if saved.tool_names is not None:
            given = request.tool_names
            request = replace(request, tool_names=[name for name in saved.tool_names if given is None or name in given])
        checked = check_decisions(saved.waiting.pending, decisions)
        return request, Resumption(saved, attachments, checked, trusted or key is not None)

    async def _streamed(self, context: AgentContext, listener: Listener) -> AgentResult:
        ended = False

        def watch(event: AgentEvent) -> None:
            nonlocal ended
            ended = isinstance(event.payload, AgentResult)
            listener(event)

        result = await self._runtime.run_stream(context, context.request, watch)
        if not ended:  # a custom runtime need not send the last event itself
            listener(last_event(result))
        return result

    def _on_this_thread(
        self, request: AgentRequest, resumes: Resumption | None = None, *, streaming: bool
    ) -> Generator[AgentEvent, None, AgentResult]:
        """Listeners are called here, where a slow one holds up no other run."""

        async def start(send: Listener) -> AgentResult:
            if streaming:
                return await self._streamed(await self._context(request, ()), send)
            return await self._runtime.run(await self._context(request, [send], resumes), request)

        with closing(drive(start)) as events:
            while True:
                try:
                    event: AgentEvent = next(events)
                except StopIteration as end:
                    return end.value  # type: ignore[no-any-return]
                tell(self._listeners, event)
                yield event

    async def _context(
        self, request: AgentRequest, listeners: Sequence[Listener], resumes: Resumption | None = None
    ) -> AgentContext:
        tools = tuple((self._tools | index_tools(request.tools)).values())
        # A remote executor asks its server.
        limits = (await off_loop(describe, self._settings["executor"])).limits
        toolbox = Toolbox(
            tools, user=request.user, tool_names=request.tool_names, approve=self._settings["approve"], limits=limits
        )
        return AgentContext(
            request=request, tools=tools, toolbox=toolbox, listeners=listeners, _resumes=resumes, **self._settings
        )
