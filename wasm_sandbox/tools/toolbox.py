from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from python_wasm.runner.values import NotData, to_json

from .. import data
from ..errors import ToolError
from ..limits import DEFAULTS, Limits, inherit
from .call import ToolRecord
from .catalogue import Catalogue, ToolExecutor
from .gate import Approver, Gate
from .invocation import Invocation
from .stubs import render_stubs
from .tool import ToolLike, ToolSpec, index_tools

_GAVE_UP = "The caller stopped waiting"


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
        self._gate = Gate(catalogue, inherit(limits, DEFAULTS), approve)

    @property
    def specs(self) -> tuple[ToolSpec, ...]:
        """The tools that this user may call."""
        return tuple(copy.deepcopy(self._gate.catalogue.specs()))

    @property
    def records(self) -> tuple[ToolRecord, ...]:
        """The calls that have ended, in the order in which they were made."""
        return self._gate.records

    def stubs(self) -> str:
        """The tools as typed Python declarations, for a prompt."""
        return render_stubs(self._gate.catalogue.specs())

    def call(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> Any:
        """Returns the answer as JSON data. A refusal or a failure raises ToolError."""
        ended: SimpleQueue[Invocation] = SimpleQueue()
        invocation = self._gate.start(name, _as_json(name, arguments), ended.put, None)
        try:
            return _answer(ended.get())
        finally:
            invocation.end("abandoned", error=_GAVE_UP)

    async def acall(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> Any:
        import asyncio

        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: Invocation) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(ended.set)

        invocation = self._gate.start(name, _as_json(name, arguments), wake, loop)
        try:
            await ended.wait()
            return _answer(invocation)
        finally:
            invocation.end("abandoned", error=_GAVE_UP)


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
