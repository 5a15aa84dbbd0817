"""Turns an `interrupt()` inside a tool, or inside `approve`, into a pause of the run.

LangGraph hands a node's answers to its `interrupt()`s by position. A resumed run does not repeat its earlier calls, so
the positions would be wrong. Each call from the code therefore gets a list of answers of its own.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Literal, TypedDict

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from wasm_sandbox import ToolCall, ToolError
from wasm_sandbox._support import Approver
from wasm_sandbox.executors import CallPaused

from ..code import fingerprint, holding
from .graph import OwnAnswers

Asker = Literal["tool", "approve"]


class Question(TypedDict):
    asker: Asker
    value: Any
    schema: dict[str, Any] | None
    # The interrupt's id, if it came from a graph that the tool runs.
    nested: str | None


class Reply(TypedDict):
    question: Question
    answer: Any


class Listener:
    """One for each call of the code tool. Both tables are by the id of a call from the code."""

    can_pause = False

    def __init__(self, config: RunnableConfig) -> None:
        self.config = config
        self.questions: dict[str, Question] = {}
        self.replies: dict[str, list[Reply]] = {}

    def shielding(self) -> AbstractContextManager[None]:
        """Keeps the node's answers from the executor's own tools and hooks, which are not heard."""
        return holding(var_child_runnable_config, OwnAnswers(self.config).config)

    @contextmanager
    def hearing(self, call: ToolCall, asker: Asker) -> Iterator[RunnableConfig]:
        replies = [reply for reply in self.replies.get(call.id, ()) if reply["question"]["asker"] == asker]
        direct = [reply["answer"] for reply in replies if not reply["question"]["nested"]]
        # A nested graph has saved its earlier answers.
        nested = {name: reply["answer"] for reply in replies[-1:] if (name := reply["question"]["nested"])}
        number = int(fingerprint(call.id, asker), 16) if self.can_pause else None
        own = OwnAnswers(self.config, direct, nested, number)
        try:
            with holding(var_child_runnable_config, own.config):
                yield own.config
        except Exception as error:
            errors = sys.modules.get("langgraph.errors")
            if errors is None or not isinstance(error, errors.GraphInterrupt) or not error.args[0]:
                raise
            if not self.can_pause:
                raise ToolError(f"{call.name} needs a person's answer, and there is nobody to ask") from None
            first = error.args[0][0]
            source = None if own.has_run_out else first.id
            self.questions[call.id] = Question(
                asker=asker, value=first.value, schema=first.response_schema, nested=source
            )
            raise CallPaused(f"{call.name} needs a person's answer, which this run cannot wait for") from None


current_listener: ContextVar[Listener] = ContextVar("wasm_sandbox_langchain_listener")


def heard(call: ToolCall, asker: Asker, function: Callable[[], Any]) -> Any:
    """Calls a sync or an async function."""
    listener = current_listener.get()

    async def finish(pending: Awaitable[Any]) -> Any:
        with listener.hearing(call, asker):
            return await pending

    with listener.hearing(call, asker):
        outcome = function()
    return finish(outcome) if inspect.isawaitable(outcome) else outcome


def heard_approver(approve: Approver) -> Approver:
    return lambda call: heard(call, "approve", lambda: approve(call))
