from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Literal

from python_wasm.runner.values import NotData
from python_wasm.runner.values.encode import to_json

from .._util.deadline import Deadline, watchdog
from .._util.loop import refuse_to_block_shared_loop
from ..errors import ToolError, UsageError
from ..limits import DEFAULTS, Limits, inherit
from . import data
from .approval import Decided
from .call import ToolRecord
from .catalogue import Catalogue, ToolExecutor
from .gate import Approver, Gate
from .invocation import Invocation
from .tool import ToolLike, ToolSpec, index_tools

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class Toolbox:
    """The gate, bound to a user and a whitelist. One toolbox has one call budget, so make one for each run."""

    def __init__(
        self,
        tools: Iterable[ToolLike] = (),
        *,
        user: str | None = None,
        tool_names: Iterable[str] | None = None,
        tool_executor: ToolExecutor | None = None,
        approve: Approver | None = None,
        limits: Limits | None = None,
    ) -> None:
        catalogue = Catalogue(index_tools(tools), user, tool_names, tool_executor)
        self._control = Deadline()
        self._gate = Gate(catalogue, inherit(limits, DEFAULTS), approve, self._control)

    def _stop_with(self, timeout: float | None, cancel: threading.Event | None) -> None:
        self._control.cancel = cancel
        self._control.start_clock(timeout)
        self._control.set_blocked(True)

    @contextmanager
    def _calling(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None,
        on_end: Callable[[Invocation], object],
        loop: AbstractEventLoop | None,
        number: int = 0,
    ) -> Iterator[Invocation]:
        def problem() -> str | None:
            self._control.poll()
            return {"timeout": "The run's time is up", "cancelled": "The run was cancelled", None: None}[
                self._control.reason
            ]

        def poll() -> None:
            if error := problem():
                invocation.end("abandoned", error=error)

        if not isinstance(name, str):
            raise UsageError(f"A tool's name is text, not {name!r}")
        if error := problem():
            raise ToolError(error)
        invocation = self._gate.start(name, _as_json(name, arguments), on_end, loop, number)
        watchdog.watch(poll)
        try:
            yield invocation
        finally:
            watchdog.forget(poll)
            invocation.end("abandoned", error="The caller stopped waiting")

    @property
    def specs(self) -> tuple[ToolSpec, ...]:
        """The tools that this user may call."""
        return tuple(copy.deepcopy(self._gate.catalogue.specs()))

    @property
    def records(self) -> tuple[ToolRecord, ...]:
        """The calls that have ended, in the order in which they were made."""
        return self._gate.records

    def stubs(self, values: Literal["json", "exact"] = "json") -> str:
        """The tools as typed Python declarations, for a prompt. `values` is that of the sandbox which runs the code."""
        return self._gate.catalogue.stubs(values)

    def call(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> Any:
        """Returns the answer as JSON data. A refusal or a failure raises ToolError."""
        refuse_to_block_shared_loop()
        ended: SimpleQueue[Invocation] = SimpleQueue()
        with self._calling(name, arguments, ended.put, None):
            return _answer(ended.get())

    async def acall(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> Any:
        return await self._acall(name, arguments, None)

    async def _acall(self, name: str, arguments: Mapping[str, Any] | str | None, decided: Decided | None) -> Any:
        """If the gate can hold calls, the answer may be the ToolCall that waits for a decision."""
        import asyncio

        number = 0
        if decided is not None:
            self._gate.decided[decided.call.id] = decided
            number = int(decided.call.id.rpartition("-")[2])
        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: Invocation) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(ended.set)

        with self._calling(name, arguments, wake, loop, number) as invocation:
            await ended.wait()
            return invocation.call if invocation.is_held else _answer(invocation)


def _as_json(name: str, arguments: Mapping[str, Any] | str | None) -> bytes:
    if isinstance(arguments, str):
        return (arguments.removeprefix("\ufeff").strip() or "{}").encode(errors="replace")
    try:
        return to_json({} if arguments is None else arguments)
    except NotData as error:
        raise ToolError(f"The arguments for {name} cannot be sent: {error}") from None


def _answer(invocation: Invocation) -> Any:
    if invocation.outcome != "ok":
        raise ToolError(invocation.error)
    return data.parse(invocation.answer)
