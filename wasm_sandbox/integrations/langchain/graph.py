"""All that we know of LangGraph's insides: the task that a tool runs in, its answers, and its checkpoint.

LangGraph is imported only once a graph is found to be running, since LangChain's core does without it.
"""

from __future__ import annotations

import asyncio
import itertools
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, NoReturn

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from wasm_sandbox._support import Lock

from ..code import Either, Steps, holding

_SCRATCHPAD, _SEND, _CHECKPOINTER = "__pregel_scratchpad", "__pregel_send", "__pregel_checkpointer"
_RESUMING, _RESUME_MAP, _TASK = "__pregel_resuming", "__pregel_resume_map", "__pregel_task_id"
_RESUME, _INTERRUPT, _NO_TASK = "__resume__", "__interrupt__", str(uuid.UUID(int=0))
_NOTES = "wasm_sandbox"
# A key in an interrupt's response schema. It says whose the interrupt is, and leaves its value to the application.
_MARK = "x-wasm-sandbox"
# The calls of one ToolNode run on threads, and share its list of answers.
_lock = Lock()
# The ends of our async calls that are under way, by their loop and the identity of their task's scratchpad.
_under_way: dict[tuple[asyncio.AbstractEventLoop, int], set[asyncio.Future[None]]] = {}


@asynccontextmanager
async def ending_together(config: RunnableConfig) -> AsyncIterator[None]:
    """An async ToolNode ends at its first interrupt, and abandons its other calls. So ours waits for our others."""
    if (pad := config["configurable"].get(_SCRATCHPAD)) is None:
        yield
        return
    loop = asyncio.get_running_loop()
    key, end = (loop, id(pad)), loop.create_future()
    ends = _under_way.setdefault(key, set())
    ends.add(end)
    try:
        try:
            yield
        finally:
            end.set_result(None)
            ends.remove(end)
            if not ends:
                del _under_way[key]
    except Exception:
        while ends:
            await asyncio.wait(ends)
        raise


class OwnAnswers:
    """A config in which `interrupt()` sees only the answers given here, and changes nothing of the task's."""

    def __init__(
        self,
        config: RunnableConfig,
        direct: Sequence[Any] = (),
        nested: Mapping[str, Any] | None = None,
        number: int | None = None,
    ) -> None:
        """`nested` is by interrupt id. `number` sets apart the checkpoints of the graphs that are run with it."""
        self.config = config
        # Whether an `interrupt()` has asked for more than the direct answers.
        self.has_run_out = False
        settings, positions = config["configurable"], itertools.count()
        if _SCRATCHPAD not in settings:
            return

        def next_position() -> int:
            self.has_run_out = (position := next(positions)) >= len(direct)
            return position

        def send(writes: Sequence[tuple[str, Any]]) -> None:
            settings[_SEND]([write for write in writes if write[0] != _RESUME])

        pad = replace(
            settings[_SCRATCHPAD], resume=list(direct), interrupt_counter=next_position, get_null_resume=lambda _: None
        )
        changes = {_SCRATCHPAD: pad, _SEND: send, _RESUME_MAP: nested}
        if number is not None:
            changes[_SCRATCHPAD] = replace(pad, subgraph_counter=itertools.count().__next__)
            changes |= {"checkpoint_ns": f"{settings['checkpoint_ns']}|{number}", _RESUMING: bool(direct or nested)}
        self.config = {**config, "configurable": settings | changes}


class Task:
    """One run of a node, in a graph that has a checkpointer."""

    def __init__(self, config: RunnableConfig) -> None:
        self._config, self._settings = config, config["configurable"]
        self._pad, self._saver = self._settings[_SCRATCHPAD], self._settings[_CHECKPOINTER]
        self.thread = str(self._settings["thread_id"])
        # Empty, or the path to a subgraph.
        self.graph: str = self._settings["checkpoint_ns"].rpartition("|")[0]
        # It stays the same while any part of the graph waits.
        self.root_checkpoint: str | None = self._settings["checkpoint_map"].get("")
        self.is_replayed = bool(self._settings.get(_RESUMING))
        # The question that the application was last shown, if that was one of ours and has been answered.
        self.answers: dict[str, Any] = {}
        self._saved: Any = None

    @classmethod
    def of(cls, config: RunnableConfig) -> Task | None:
        settings = config["configurable"]
        if not (settings.get(_CHECKPOINTER) and _SCRATCHPAD in settings and settings.get("thread_id") is not None):
            return None
        from langgraph.types import Interrupt

        task, is_recent = cls(config), hasattr(Interrupt, "response_schema")
        return task if is_recent and task.graph in settings["checkpoint_map"] else None

    def load(self) -> Steps[list[Any]]:
        """Gives this task's notes, and finds out what has been answered."""
        saved = self._saved = yield self._read(self._checkpoint(self.graph))
        notes = []
        for task, channel, value in (saved and saved.pending_writes) or ():
            if channel == _NOTES and value["task"] == self._settings[_TASK]:
                notes.append(value["note"])
            elif channel == _INTERRUPT and task == self._settings[_TASK] and value:
                self._take_answer(value[0])
        return notes

    def load_earlier(self) -> Steps[list[Any]]:
        """After `load`: all tasks' notes in the checkpoints that this one is a copy of, as `update_state` makes one."""
        saved, notes = self._saved, []
        while saved and saved.parent_config and saved.metadata.get("source") in ("update", "fork"):
            saved = yield self._read(saved.parent_config)
            notes += [
                value["note"] for _, channel, value in (saved and saved.pending_writes) or () if channel == _NOTES
            ]
        return notes

    def _take_answer(self, shown: Any) -> None:
        if not (mark := (shown.response_schema or {}).get(_MARK)):
            return
        position, by_id = mark["position"], self._settings.get(_RESUME_MAP)
        with _lock:
            if by_id is not None:
                # LangGraph would also take an answer that names the task's first interrupt.
                self._pad.resume[position:] = [by_id[shown.id]] if shown.id in by_id else []
            elif (answer := self._pad.get_null_resume(True)) is not None:
                self._pad.resume[position:] = [answer]
            if position < len(self._pad.resume):
                self.answers[mark["question"]] = self._pad.resume[position]

    def add_note(self, note: Any) -> Steps[None]:
        """It lasts as long as the checkpoint. LangGraph leaves alone the writes of a task that it does not know."""
        yield self._write(self.graph, str(uuid.uuid4()), _NOTES, {"task": self._settings[_TASK], "note": note})

    def use_positions(self, count: int) -> None:
        """As that many answered `interrupt()`s would, so that later ones in the node get their own answers."""
        for _ in range(count):
            self._pad.interrupt_counter()
        if count:
            self._settings[_SEND]([(_RESUME, self._pad.resume)])

    def interrupt(self, question: str, value: Any, schema: dict[str, Any] | None) -> Steps[NoReturn]:
        from langgraph.types import interrupt

        if self.is_replayed and self.root_checkpoint:
            # LangGraph keeps the last answer, and would give it to this question too on `invoke(None)`.
            yield self._write("", _NO_TASK, _RESUME, None)
        answers = list(self._pad.resume)
        self._settings[_SEND]([(_RESUME, answers)] if answers else [])
        pad = replace(self._pad, resume=answers, interrupt_counter=answers.__len__, get_null_resume=lambda _: None)
        mark = {"question": question, "position": len(answers)}
        unanswered: RunnableConfig = {**self._config, "configurable": self._settings | {_SCRATCHPAD: pad}}
        with holding(var_child_runnable_config, unanswered):
            interrupt(value, response_schema={**(schema or {}), _MARK: mark})
        raise AssertionError("interrupt() returned without an answer")

    def _read(self, where: RunnableConfig) -> Either:
        where = {"configurable": self._settings | where["configurable"]}
        return Either(lambda: self._saver.get_tuple(where), lambda: self._saver.aget_tuple(where))

    def _write(self, graph: str, task: str, channel: str, value: Any) -> Either:
        arguments = self._checkpoint(graph), [(channel, value)], task
        return Either(lambda: self._saver.put_writes(*arguments), lambda: self._saver.aput_writes(*arguments))

    def _checkpoint(self, graph: str) -> RunnableConfig:
        where = {"checkpoint_ns": graph, "checkpoint_id": self._settings["checkpoint_map"][graph]}
        return {"configurable": self._settings | where | {"thread_id": self.thread}}
