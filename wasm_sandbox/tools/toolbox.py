"""The gate on its own, for calls that come from the host and not from a guest."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from python_wasm.runner.values import NotData
from python_wasm.runner.values.encode import to_json

from .._util.deadline import Deadline
from .._util.loop import refuse_to_block_shared_loop
from .._util.waiting import TaskSignal, new_signal
from .._util.watchdog import watchdog
from ..errors import ToolError, UsageError
from ..guests import data
from ..limits import DEFAULTS, Limits, inherit
from .approval import Decided
from .call import ToolCall, ToolRecord, ToolSpec
from .catalogue import Catalogue, ToolExecutor
from .dispatcher import start_on_tool_thread
from .gate import Approver, Gate
from .invocation import Invocation
from .tool import ToolLike, index_tools

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from threading import Event

_STOPS = {"timeout": "The run's time is up", "cancelled": "The run was cancelled"}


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
        self._open(Catalogue(index_tools(tools), user, tool_names, tool_executor), approve, limits)

    @classmethod
    def _of(cls, catalogue: Catalogue, approve: Approver | None, limits: Limits) -> Toolbox:
        toolbox = cls.__new__(cls)
        toolbox._open(catalogue, approve, limits)
        return toolbox

    def _open(self, catalogue: Catalogue, approve: Approver | None, limits: Limits | None) -> None:
        self._make_gate = partial(Gate, catalogue, inherit(limits, DEFAULTS), approve)
        self._deadline = Deadline()
        self._gate = self._make_gate(self._deadline)

    def _stop_with(self, timeout: float | None, cancel: Event | None) -> None:
        """Makes calls end at a request's time limit or `cancel`. Use it before any call."""
        self._deadline = Deadline(cancel)
        self._deadline.start_clock(timeout)
        self._deadline.set_waiting(True)
        self._gate = self._make_gate(self._deadline)

    @contextmanager
    def _calling(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None,
        notify: Callable[[], object],
        loop: AbstractEventLoop | None,
        may_hold: bool = False,
        decided: Decided | None = None,
    ) -> Iterator[Invocation]:
        def poll() -> None:
            self._deadline.on_tick()
            if reason := self._deadline.reason:
                watchdog.forget(poll)
                watchdog.hand_off(partial(invocation.end, "abandoned", error=_STOPS[reason]))

        if not isinstance(name, str):
            raise UsageError(f"A tool's name is text, not {name!r}")
        self._deadline.poll()
        if self._deadline.reason:
            raise ToolError(_STOPS[self._deadline.reason])
        as_json = _as_json(name, arguments)
        ordinal = self._ordinal_of(decided.call) if decided else 0
        invocation = self._gate.admit(name, as_json, self._gate.weigh(as_json), loop, ordinal)
        try:
            invocation.watch(lambda _: notify())
            watchdog.watch(poll)
            start_on_tool_thread(self._gate, invocation, may_hold=may_hold, decided=decided)
            yield invocation
        finally:
            watchdog.forget(poll)
            invocation.end("abandoned", error="The caller stopped waiting")

    def _ordinal_of(self, held: ToolCall) -> int:
        """A held call keeps its place among the run's calls, so that it is counted once."""
        run_id, _, number = held.id.rpartition("-")
        if run_id != self._gate.run_id or not number.isdecimal() or not 0 < int(number) <= self._gate.calls_made:
            raise UsageError("The held call is from another toolbox. Give its position to continue_from() first")
        return int(number)

    @property
    def position(self) -> tuple[str, int]:
        """The run's id, and how many calls it has made. It can be stored as JSON."""
        return self._gate.run_id, self._gate.calls_made

    def continue_from(self, position: tuple[str, int]) -> None:
        """Goes on with the run of the toolbox that had this `position`, in any process. Use it before any call."""
        match position:
            case (str(run_id), int(calls_made)) if calls_made >= 0:
                self._gate = self._make_gate(self._deadline, run_id=run_id)
                self._gate.continue_after(calls_made)
            case _:
                raise UsageError(f"position must be another toolbox's position, not {position!r}")

    @property
    def specs(self) -> tuple[ToolSpec, ...]:
        """The tools that this user may call."""
        return tuple(copy.deepcopy(self._gate.catalogue.listing.specs()))

    @property
    def records(self) -> tuple[ToolRecord, ...]:
        """The calls that have ended, in the order in which they were made."""
        return self._gate.records

    @property
    def may_pause(self) -> bool:
        """Whether a call could come to wait for a decision, as it can in a session."""
        return self._gate.may_pause

    def stubs(self, values: Literal["json", "exact"] = "json") -> str:
        """The tools as typed Python declarations, for a prompt. `values` is that of the sandbox which runs the code."""
        return self._gate.catalogue.listing.stubs(values)

    def search(self, query: str, values: Literal["json", "exact"] = "json") -> str:
        """The stubs of the tools that best match some words, names, or a group's name, in at most 6,000 characters."""
        if not isinstance(query, str):
            raise UsageError(f"A query is text, not {type(query).__name__}")
        return self._gate.catalogue.listing.finder.search(query, values)

    def call(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> Any:
        """Returns the answer as JSON data. A refusal or a failure raises ToolError."""
        refuse_to_block_shared_loop()
        signal = new_signal()
        with self._calling(name, arguments, signal.notify, None) as invocation:
            signal.wait()
            return _answer(invocation)

    async def acall(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> Any:
        """As `call`. An async tool runs on the caller's loop."""
        return await self._acall(name, arguments)

    async def acall_or_hold(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        held: ToolCall | None = None,
        decision: bool | str = False,
    ) -> Any:
        """As `acall`, but where a call needs approval and there is no `approve`, it returns the held ToolCall.

        Make the same call again with that as `held`, and a `decision`: True, False, or a reason to refuse. An approval
        runs only the tool and the arguments in `held`. Where that is not possible, the call is held again.
        """
        if not isinstance(held, ToolCall | None) or not isinstance(decision, bool | str):
            raise UsageError("held is the ToolCall that was returned, and decision is a bool or a reason")
        if held is None and decision is not False:
            raise UsageError("A decision needs the call that it is about, as held=")
        decided = None if held is None else Decided(held, decision)
        return await self._acall(name, arguments, may_hold=True, decided=decided)

    async def _acall(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None,
        *,
        may_hold: bool = False,
        decided: Decided | None = None,
    ) -> Any:
        signal = TaskSignal()
        with self._calling(name, arguments, signal.notify, signal.loop, may_hold, decided) as invocation:
            await signal.wait()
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
