"""Carries a run's output and its end to the caller, which waits either on its thread or on its event loop."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from .._util import real
from .._util.deadline import Deadline
from .._util.loop import refuse_to_block_shared_loop
from .._util.waiting import TaskSignal, ThreadSignal, new_signal
from ..contract import CodeExecutionResult, OutputListener
from ..errors import UsageError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")
_MAX_BACKLOG = 64


class Mailbox:
    """The run's side of it. Any thread may put output and the end in."""

    # The caller's event loop, on which async tools run.
    loop: AbstractEventLoop | None = None
    has_ended = False
    _outcome: CodeExecutionResult | BaseException | None = None
    _deadline: Deadline | None = None
    _listener: OutputListener | None = None
    _signal: ThreadSignal | TaskSignal

    def expect(self, deadline: Deadline, listener: OutputListener | None) -> None:
        """Before the run is under way."""
        self._deadline = deadline
        if listener is not None:
            self._listener = listener
            self._lock = real.Lock()
            self._output: list[tuple[str, str]] = []

    def put_output(self, stream: str, text: str) -> None:
        if self._listener is None:
            return
        with self._lock:
            self._output.append((stream, text))
            is_first = len(self._output) == 1
        if is_first:
            self._signal.notify()

    def end(self, outcome: CodeExecutionResult | BaseException) -> None:
        self._outcome = outcome
        self.has_ended = True
        self._signal.notify()

    def cancel(self) -> None:
        if self._deadline is not None and not self.has_ended:
            self._deadline.stop("cancelled")

    def _take_output(self) -> list[tuple[str, str]]:
        with self._lock:
            output, self._output = self._output, []
        if len(output) > _MAX_BACKLOG:
            # A guest can print faster than a listener listens, and must not hold the caller up by that.
            joined = {name: "".join(text for stream, text in output if stream == name) for name in ("stdout", "stderr")}
            output = [(stream, text) for stream, text in joined.items() if text]
        return output

    def _result(self) -> CodeExecutionResult:
        try:
            if isinstance(self._outcome, BaseException):
                raise self._outcome
            assert self._outcome is not None
            return self._outcome
        finally:
            self._outcome = None


class ThreadMailbox(Mailbox):
    _signal: ThreadSignal

    def __init__(self) -> None:
        refuse_to_block_shared_loop()
        self._signal = new_signal()

    def wait(self) -> CodeExecutionResult:
        while True:
            self._signal.wait()
            has_ended = self.has_ended
            if self._listener is not None:
                for stream, text in self._take_output():
                    if inspect.iscoroutine(pending := self._listener(stream, text)):
                        pending.close()
                        raise UsageError("An async on_output needs arun() or aexecute()")
            if has_ended:
                return self._result()


class TaskMailbox(Mailbox):
    _signal: TaskSignal

    def __init__(self) -> None:
        self._signal = TaskSignal()
        self.loop = self._signal.loop

    async def wait(self) -> CodeExecutionResult:
        while True:
            await self._signal.wait()
            has_ended = self.has_ended
            if self._listener is not None:
                for stream, text in self._take_output():
                    if inspect.isawaitable(pending := self._listener(stream, text)):
                        await pending
            if has_ended:
                return self._result()


def wait_for(submit: Callable[[T, Mailbox], object], work: T) -> CodeExecutionResult:
    """Submits a run and waits for it. If the caller stops waiting, as on Ctrl-C, the run is cancelled."""
    mailbox = ThreadMailbox()
    try:
        submit(work, mailbox)
        return mailbox.wait()
    except BaseException:
        mailbox.cancel()
        raise


async def await_for(submit: Callable[[T, Mailbox], object], work: T) -> CodeExecutionResult:
    mailbox = TaskMailbox()
    try:
        submit(work, mailbox)
        return await mailbox.wait()
    except BaseException:
        mailbox.cancel()
        raise
