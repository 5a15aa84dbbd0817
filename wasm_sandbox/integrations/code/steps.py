"""Lets one piece of logic serve sync and async callers.

It is a generator that may block, and yields where code is to run. An async caller has the generator on a thread, and
the run on its own loop, which is where async tools belong.
"""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from wasm_sandbox import CodeExecutionRequest, CodeExecutionResult, CodeExecutor, Session
from wasm_sandbox._support import off_loop
from wasm_sandbox.executors import aexecute

T = TypeVar("T")


@dataclass
class Execute:
    executor: CodeExecutor
    request: CodeExecutionRequest

    def run(self) -> CodeExecutionResult:
        return self.executor.execute(self.request)

    async def arun(self) -> CodeExecutionResult:
        return await aexecute(self.executor, self.request)


@dataclass
class Resume:
    session: Session
    decisions: Mapping[str, bool | str]
    fields: dict[str, Any]

    def run(self) -> CodeExecutionResult:
        return self.session.resume(self.decisions, **self.fields)

    async def arun(self) -> CodeExecutionResult:
        return await self.session.aresume(self.decisions, **self.fields)


@dataclass
class Either:
    """Anything else that has a sync and an async form."""

    run: Callable[[], Any]
    arun: Callable[[], Awaitable[Any]]


Step = Execute | Resume | Either
Steps = Generator[Step, Any, T]


@dataclass
class _Done(Generic[T]):
    value: T


class _Driver(Generic[T]):
    def __init__(self, steps: Steps[T]) -> None:
        self._steps = steps
        # A cancelled task closes the generator while a thread may still be in it.
        self._lock = threading.Lock()

    def advance(self, outcome: Any) -> Step | _Done[T]:
        with self._lock:
            try:
                return self._steps.throw(outcome) if isinstance(outcome, Exception) else self._steps.send(outcome)
            except StopIteration as end:
                return _Done(end.value)

    def close(self) -> None:
        with self._lock:
            self._steps.close()


def carry_out(steps: Steps[T]) -> T:
    outcome: object = None
    with closing(_Driver(steps)) as driver:
        while not isinstance(step := driver.advance(outcome), _Done):
            try:
                outcome = step.run()
            except Exception as error:
                outcome = error
    return step.value


async def carry_out_async(steps: Steps[T]) -> T:
    driver = _Driver(steps)
    outcome: object = None
    try:
        while not isinstance(step := await off_loop(driver.advance, outcome), _Done):
            try:
                outcome = await step.arun()
            except Exception as error:
                outcome = error
    except BaseException:
        await off_loop(driver.close)
        raise
    return step.value
