"""One run of an agent: what it has said and used so far, and who is told of it."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from wasm_sandbox import ToolCall, ToolRecord
from wasm_sandbox._support import Conversation, as_bytes, off_loop

from ..contract import AgentContext, AgentEvent, AgentResult, AgentStatus, EventType, Listener, Payload
from ..memory import windowed
from ..messages import AgentPrompt, Message, ModelResponse, TokenUsage
from ..paused import Resumption, SavedRun, SessionMark, Waiting, encode
from ..tracing.spans import Spans

_log = logging.getLogger("wasm_sandbox")


def tell(listeners: Sequence[Listener], event: AgentEvent) -> None:
    """A listener that raises is logged, and stops neither the others nor the run."""
    for listener in listeners:
        try:
            listener(event)
        except Exception:
            _log.exception("A listener failed on %s", event.type)


def new_call_id() -> str:
    return f"call_{os.urandom(12).hex()}"


class Cancelled(Exception):
    """The request's `cancel` was set. The loop turns this into a result."""


class Progress:
    """All the state of one run, so that agents and runtimes hold none. It is also the model that a planner is given."""

    def __init__(self, context: AgentContext, listener: Listener | None) -> None:
        self.context = context
        self.streaming = listener is not None
        self.spans = Spans(context.tracing.tracer_provider, record_content=context.tracing.record_content)
        self.step = 0
        self.usage = TokenUsage()
        self.messages: list[Message] = []
        # How many of the messages are in the memory already.
        self.stored = 0
        self.files: dict[str, bytes] = {}
        # The files that the code removed, so that those of the request are not given again.
        self.removed: set[str] = set()
        # In the order in which the calls were made. None stands for one that has not ended.
        self.records: list[ToolRecord | None] = []
        # The answer, should the run end now.
        self.last_output = ""
        # How many times in a row CodeAct's code, or its reply, has failed.
        self.failures = 0
        # CodeAct's sessions by language, and those that have been given the files and inputs.
        self.sessions: dict[str, Any] = {}
        self.primed: set[str] = set()
        # The languages whose sessions outlast the run, and those of them that got the request's files before any code.
        self.borrowed: set[str] = set()
        self.supplied: set[str] = set()
        # The run's hold on its conversation's sessions.
        self.conversation: Conversation | None = None
        # The step that is paused. While there is one, nothing is stored in the memory.
        self.waiting: Waiting | None = None
        # The agent sends these in the context, where they are hidden from custom runtimes.
        self.resumption = context._resumes  # noqa: SLF001
        self.conversations = context._conversations  # noqa: SLF001
        self._state_key = context._state_key  # noqa: SLF001
        self._listeners = [*context.listeners, *([listener] if listener else [])]
        self._tool_names = {tool.name for tool in context.tools}

    @property
    def is_last_step(self) -> bool:
        return 0 < self.context.max_steps <= self.step

    @property
    def is_cancelled(self) -> bool:
        return (cancel := self.context.request.cancel) is not None and cancel.is_set()

    def stop_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise Cancelled

    def emit(self, kind: EventType, payload: Payload = None) -> None:
        tell(self._listeners, AgentEvent(kind, self.step, payload))

    def window(self) -> list[Message]:
        return windowed(self.messages, getattr(self.context.memory, "window", None))

    async def recall(self) -> list[Message]:
        """What the memory has of the conversation now."""
        request = self.context.request
        if request.conversation is None:
            return []
        return list(await off_loop(self.context.memory.load, request.user or None, request.conversation))

    async def load(self) -> None:
        self.messages = await self.recall()
        self.stored = len(self.messages)

    def close_sessions(self) -> None:
        """Closes the run's own, and lets go of the conversation's. It may block."""
        try:
            for language, session in self.sessions.items():
                if language not in self.borrowed:
                    session.close()
        finally:
            if self.conversation is not None:
                self.conversation.release()

    async def store(self) -> None:
        """A step is stored whole, so that no other run on the conversation gets between a call and its output."""
        if self.waiting is not None:
            return
        request, new = self.context.request, self.messages[self.stored :]
        self.stored = len(self.messages)
        if request.conversation is not None and new:
            await asyncio.shield(off_loop(self.context.memory.append, request.user or None, request.conversation, new))

    async def complete(self, prompt: AgentPrompt, on_delta: Callable[[str], object]) -> ModelResponse:
        """Asks the model, in a span. It counts the tokens, and gives each call an id of its own."""
        self.stop_if_cancelled()
        with self.spans.model(self.context.model, prompt) as answered:
            response = await self.context.model.complete(prompt, on_delta)
            answered(response)
        self.usage += response.usage
        calls, seen = [], {""}
        for call in response.tool_calls:
            # Some servers give no ids, or the same one to each call.
            calls.append(replace(call, id=new_call_id()) if call.id in seen else call)
            seen.add(call.id)
        return replace(response, tool_calls=tuple(calls))

    def observe(self, call: ToolCall) -> Callable[[ToolRecord, bytes], None]:
        """Starts the span and the record of a tool call, from the model or from its code. Returns what ends both."""
        end_span = self.spans.tool(call, call.name in self._tool_names)
        self.records.append(None)
        index = len(self.records) - 1

        def end(record: ToolRecord, answer: bytes) -> None:
            self.records[index] = record
            end_span(record, answer)

        return end

    def result(self, status: AgentStatus, output: str) -> AgentResult:
        records = tuple(filter(None, self.records))
        return AgentResult(
            output, status=status, steps=self.step, tool_calls=records, files=dict(self.files), usage=self.usage
        )

    async def pause(self, runtime: str, waiting: Waiting, mark: SessionMark | None = None) -> AgentResult:
        """Saves the run. The result's `state` is what `Agent.resume` takes."""
        self.waiting, request = waiting, self.context.request
        ids = {call.id for call in waiting.pending}
        self.records = [record for record in self.records if record and record.call.id not in ids]
        is_reference = mark is not None and mark.place != "memory"
        # A session that the state only refers to has the request's files already, unless giving them failed.
        given = {} if is_reference and self.primed | self.supplied else request.files or {}
        attached = {("given", name): as_bytes(name, content) for name, content in given.items()}
        attached |= {("made", name): content for name, content in self.files.items()}
        for name, session in () if is_reference else self.sessions.items():
            attached["session", name] = await off_loop(session.save)
        saved = SavedRun(
            runtime=runtime,
            input=request.input,
            user=request.user or None,
            conversation=request.conversation,
            tool_names=None if request.tool_names is None else list(request.tool_names),
            inputs=dict(request.inputs or {}),
            step=self.step,
            usage=self.usage,
            messages=self.messages,
            stored=self.stored,
            records=list(filter(None, self.records)),
            last_output=self.last_output,
            failures=self.failures,
            gate=self.context.toolbox.position,
            waiting=waiting,
            attached=list(attached),
            primed=sorted(self.primed),
            removed=sorted(self.removed),
            session=mark,
        )
        state = await off_loop(encode, saved, list(attached.values()), self._state_key)
        paused = self.result("paused", "The run is paused, because tool calls need approval")
        return replace(paused, pending=tuple(waiting.pending), state=state)

    def restore(self, resumption: Resumption) -> None:
        """Takes up what `pause` saved, but for the sessions, which CodeAct opens."""
        saved = resumption.saved
        self.step, self.usage, self.messages, self.stored = saved.step, saved.usage, saved.messages, saved.stored
        self.records, self.last_output, self.failures = list(saved.records), saved.last_output, saved.failures
        self.files, self.primed = resumption.attachments["made"], set(saved.primed)
        self.removed = set(saved.removed)
        self.context.toolbox.continue_from(saved.gate)
