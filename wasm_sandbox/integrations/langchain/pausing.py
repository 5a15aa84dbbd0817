"""One call of the code tool in a graph that can be interrupted.

LangGraph starts a node again each time it is resumed. So the call notes in the checkpoint how far it has come, and goes
on from there: code that has started is never started again.
"""

from __future__ import annotations

import asyncio
import copy
import inspect
import time
from collections.abc import Awaitable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from wasm_sandbox import LoadError, ToolCall, ToolError
from wasm_sandbox._support import off_loop, shared_loop
from wasm_sandbox.executors import CallPaused

from ..code import NO_LONGER_WAITS, Answer, Call, CodeTool, Either, File, Steps, Waiting, failure, fingerprint
from .graph import Task
from .listening import Listener, Question, Reply
from .review import read_decisions, review_request

_VERSION = 1
_CUT_SHORT = (
    "This code was started, but its answer was lost when the agent stopped. It was not run again, "
    "since some or all of its calls may have had their effect"
)


@dataclass
class _Progress:
    """A checkpointer holds it as plain data."""

    call: str | None
    version: int = _VERSION
    # Of a call's notes, the highest counts.
    order: int = 0
    has_paused: bool = False
    questions: dict[str, Question] = field(default_factory=dict)
    replies: dict[str, list[Reply]] = field(default_factory=dict)
    # By the name of the question.
    answers: dict[str, Any] = field(default_factory=dict)
    # How many of them an earlier task got. They take up none of this one's positions.
    inherited: int = 0
    # The text, whether it is an error, the files, and the names of the images.
    outcome: list[Any] | None = None


class PausableCall:
    def __init__(self, code_tool: CodeTool, call: Call, task: Task, listener: Listener) -> None:
        self._code_tool = code_tool
        self._call = call
        self._task = task
        self._listener = listener
        self._progress = _Progress(call.id)

    def steps(self) -> Steps[Answer]:
        tool, call = self._code_tool, self._call
        outcome = (yield from self._catch_up()) if self._task.is_replayed else None
        if isinstance(outcome, Answer):
            return outcome
        self._listener.questions, self._listener.replies = self._progress.questions, self._progress.replies
        if outcome is None:
            yield from self._save()
            outcome = yield Either(partial(tool.run, call), partial(tool.arun, call))
        while isinstance(outcome, Waiting):
            self._progress.has_paused = True
            decisions = yield from self._decide(outcome)
            outcome = yield Either(partial(tool.resume, call, decisions), partial(tool.aresume, call, decisions))
        assert isinstance(outcome, Answer)
        self._progress.outcome = _as_data(outcome)
        yield from self._save()
        return outcome

    def _catch_up(self) -> Steps[Answer | Waiting | None]:
        if progress := self._latest((yield from self._task.load())):
            self._progress = progress
        elif (earlier := self._latest((yield from self._task.load_earlier()))) and earlier.outcome is None:
            # The state was changed during a pause. A call that had ended is run again: that is what a fork is for.
            progress = self._progress = replace(earlier, inherited=len(earlier.answers))
        self._task.use_positions(len(self._progress.answers) - self._progress.inherited)
        if self._progress.outcome is not None:
            return _as_answer(*self._progress.outcome)
        if (waiting := self._code_tool.waiting(self._call)) or progress is None:
            return waiting
        return failure(NO_LONGER_WAITS if progress.has_paused else _CUT_SHORT)

    def _latest(self, notes: list[Any]) -> _Progress | None:
        if any(note.get("version") != _VERSION for note in notes):
            raise LoadError("A note in the checkpoint is damaged, or is from a later release")
        own = [_Progress(**note) for note in notes if note["call"] == self._call.id]
        return max(own, key=lambda progress: progress.order, default=None)

    def _save(self) -> Steps[None]:
        self._progress.order = max(self._progress.order + 1, time.time_ns())
        yield from self._task.add_note(vars(self._progress))

    def _decide(self, waiting: Waiting) -> Steps[dict[str, bool | str]]:
        """One interrupt for all calls that need approval, and then one for each question that a call has raised."""
        pause = [waiting.earlier_pauses, [call.id for call in waiting.pending]]
        questions, replies = self._progress.questions, self._progress.replies
        decisions: dict[str, bool | str] = {}
        if held := [call for call in waiting.pending if call.id not in questions]:
            name = fingerprint(pause)
            if name in self._task.answers:
                # Before it is kept, so that a malformed answer can be given again.
                read_decisions(held, self._task.answers[name])
            decisions |= read_decisions(held, (yield from self._ask(name, review_request(held), None)))
        for call in waiting.pending:
            asked = 0
            while call.id not in decisions:
                question, name = questions[call.id], fingerprint(pause, call.id, asked)
                if name not in self._progress.answers:
                    answer = yield from self._ask(name, question["value"], question["schema"])
                    replies.setdefault(call.id, []).append(Reply(question=question, answer=answer))
                asked += 1
                if question["asker"] == "tool":
                    decisions[call.id] = True
                elif (decision := (yield from self._approve_again(call))) is not None:
                    decisions[call.id] = decision
        for call in waiting.pending:
            questions.pop(call.id, None)
        return decisions

    def _ask(self, name: str, value: Any, schema: dict[str, Any] | None) -> Steps[Any]:
        if name not in self._progress.answers:
            if name not in self._task.answers:
                yield from self._save()
                yield from self._task.interrupt(name, value, schema)
            self._progress.answers[name] = self._task.answers[name]
            self._task.use_positions(1)
        return self._progress.answers[name]

    def _approve_again(self, call: ToolCall) -> Steps[bool | str | None]:
        """The gate does not ask `approve` about a call that has paused. None if it has raised another question."""
        assert self._call.approve is not None
        approve = partial(self._call.approve, copy.deepcopy(call))

        def run() -> Any:
            if not inspect.isawaitable(outcome := approve()):
                return outcome
            return asyncio.run_coroutine_threadsafe(_awaited(outcome), shared_loop()).result()

        async def arun() -> Any:
            return await outcome if inspect.isawaitable(outcome := await off_loop(approve)) else outcome

        try:
            decision = yield Either(run, arun)
        except CallPaused:
            return None
        except ToolError as error:
            return str(error)
        return decision if isinstance(decision, bool | str) else False


async def _awaited(pending: Awaitable[Any]) -> Any:
    return await pending


def _as_data(answer: Answer) -> list[Any]:
    return [answer.text, answer.is_error, list(map(asdict, answer.files)), [image.name for image in answer.images]]


def _as_answer(text: str, is_error: bool, saved: list[dict[str, Any]], images: list[str]) -> Answer:
    files = tuple(File(**file) for file in saved)
    return Answer(text, is_error, files, tuple(file for file in files if file.name in images))
