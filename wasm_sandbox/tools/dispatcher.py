"""Chooses where each of a guest's calls runs, and hands the answers back.

A sync tool that the guest does nothing but wait for runs on the guest's own thread. Any other call gets a tool thread.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from contextvars import copy_context
from functools import partial
from time import monotonic
from types import MappingProxyType
from typing import TYPE_CHECKING

from python_wasm.runner.protocol import MAX_CALLS_IN_FLIGHT

from .._util import real
from .._util.deadline import LONGEST_WAIT_SECONDS, Deadline
from .._util.objects import lazy
from .._util.threads import tool_threads
from .._util.watchdog import TICK_SECONDS
from ..engine.faults import GuestFault
from ..engine.idle import start_when_there_is_room
from ..guests.tool_calls import Answer, Pause, RawArguments
from .approval import Decided
from .baton import Baton, LeftBehind
from .call import ToolCall
from .gate import Gate, SimpleCall
from .invocation import HeldArguments, Invocation

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_RUN_ENDED = "The run ended before the answer came"
NO_DECISIONS: Mapping[str, Decided] = MappingProxyType({})


def start_on_tool_thread(
    gate: Gate, invocation: Invocation, *, may_hold: bool = False, decided: Decided | None = None
) -> None:
    if invocation.outcome is None:
        try:
            start_when_there_is_room(partial(gate.carry_out, invocation, may_hold, decided), tool_threads)
        except RuntimeError as error:
            gate.log_failure(invocation.call, error)
            invocation.end("refused", error="The host has no thread free for the call")


class Dispatcher:
    """Serves one run, on its guest's thread."""

    _baton: Baton | None = None
    _arguments: HeldArguments | None = None
    _simple_call: SimpleCall | None = None
    _waited = 0.0
    _waiting_since: float | None = None

    def __init__(
        self,
        gate: Gate,
        deadline: Deadline,
        loop: AbstractEventLoop | None,
        *,
        end_the_run: Callable[[], object] | None = None,
        may_hold: bool = False,
        decided: Mapping[str, Decided] = NO_DECISIONS,
    ) -> None:
        """`end_the_run` is called on another thread, if the run is stopped while the guest's is in a tool.

        With `may_hold`, a call that nobody is there to approve pauses the run. `decided` is for those of a paused run.
        """
        self.gate = gate
        self._deadline = deadline
        self._loop = loop
        self._may_hold = may_hold
        self._decided = decided
        # By the guest's numbers.
        self._in_flight: dict[int, Invocation] = {}
        if end_the_run is not None and not decided:
            self._baton = Baton(deadline, end_the_run)

    def call(self, number: int, name: str, arguments: RawArguments) -> Answer | None:
        baton = None if self._in_flight else self._baton
        if baton is not None and (simple := self.gate.admit_simple(name, arguments)):
            return self._call_simple(number, simple, baton)
        invocation = self._admit(number, name, arguments)
        if baton is not None and self.gate.only_blocks(invocation):
            return self._here(number, baton, self.gate.carry_out)
        self._start(number, invocation, arguments)
        return self.next_answer(None)

    def _here(self, number: int, baton: Baton, carry_out: Callable[..., None], *arguments: object) -> Answer:
        invocation = self._in_flight[number]
        self._waiting_since = since = monotonic()
        baton.put_down()
        if invocation.outcome is None and self._deadline.reason is None:
            carry_out(invocation, *arguments)
        baton.pick_up()
        self._waited, self._waiting_since = self._waited + monotonic() - since, None
        self._deadline.check()
        return self._answer(number)

    def _call_simple(self, number: int, call: SimpleCall, baton: Baton) -> Answer:
        self._simple_call = call
        self._waiting_since = since = monotonic()
        baton.put_down()
        ending = self.gate.carry_out_simple(call) if self._deadline.reason is None else None
        try:
            baton.pick_up()
        except LeftBehind:
            self._straggling.close()
            raise
        seconds = monotonic() - since
        self._waited += seconds
        self._simple_call = self._waiting_since = None
        if isinstance(ending, bytes):
            self.gate.record_simple(call, seconds)
            self._deadline.check()
            return Answer(number, True, ending)
        invocation = self._in_flight[number] = self.gate.invocation_of(call, self._loop)
        if ending is not None:
            invocation.begin(since)
        return self._here(number, baton, self.gate.finish_simple, ending)

    def submit(self, number: int, name: str, arguments: RawArguments, ordinal: int = 0) -> None:
        """A call that was in flight when its run paused keeps its `ordinal`."""
        self._start(number, self._admit(number, name, arguments, ordinal), arguments)

    def _admit(self, number: int, name: str, arguments: RawArguments, ordinal: int = 0) -> Invocation:
        if number in self._in_flight or len(self._in_flight) >= MAX_CALLS_IN_FLIGHT:
            raise GuestFault("it reused a call's number, or had too many calls in flight")
        weight = self.gate.weigh(arguments)
        while self._arguments is not None and not self._arguments.has_room_for(weight):
            self._collect(TICK_SECONDS)
        invocation = self._in_flight[number] = self.gate.admit(name, arguments, weight, self._loop, ordinal)
        return invocation

    def _start(self, number: int, invocation: Invocation, arguments: RawArguments) -> None:
        self._arguments = self._arguments or HeldArguments()
        self._arguments.add(invocation)
        arrivals = self._arrivals
        invocation.watch(lambda _: arrivals.put(number))
        self.hand_over(invocation, arguments)

    def hand_over(self, invocation: Invocation, arguments: RawArguments) -> None:
        """Has the call carried out somewhere else than on this thread."""
        decided = self._decided.get(invocation.call.id)
        start_on_tool_thread(self.gate, invocation, may_hold=self._may_hold, decided=decided)

    def give_up(self, invocation: Invocation, reason: str) -> None:
        invocation.end("abandoned", error=reason)

    def abandon(self, number: int) -> None:
        if number in self._in_flight:
            self.give_up(self._in_flight.pop(number), "The code stopped waiting for the answer")
            while not self._arrivals.empty():
                self._collect(0)
            still_wanted = [other for other in self._ready if other in self._in_flight]
            self._ready.clear()
            self._ready.extend(still_wanted)

    def next_answer(self, timeout_ns: int | None) -> Answer | None:
        if not self._in_flight:
            raise GuestFault("it waited for an answer with no call in flight")
        self._waiting_since = since = monotonic()
        self._deadline.set_waiting(True)
        try:
            while (answer := self._take_ready()) is None:
                if self._may_hold and timeout_ns != 0 and all(each.is_held for each in self._in_flight.values()):
                    raise Pause
                left = LONGEST_WAIT_SECONDS if timeout_ns is None else timeout_ns / 1e9 - (monotonic() - since)
                if not self._collect(left) and left < LONGEST_WAIT_SECONDS:
                    break
            return answer
        finally:
            self._deadline.set_waiting(False)
            self._waited, self._waiting_since = self._waited + monotonic() - since, None

    @lazy
    def _arrivals(self) -> real.SimpleQueue[int | None]:
        """Other threads put a call's number here when it ends or is held. A stop puts None."""
        arrivals: real.SimpleQueue[int | None] = real.SimpleQueue()
        self._deadline.on_stop(partial(arrivals.put, None))
        return arrivals

    @lazy
    def _straggling(self) -> ExitStack:
        """Counts the guest's thread as a straggler while it is left behind in a simple call."""
        return ExitStack()

    @lazy
    def _ready(self) -> deque[int]:
        """The arrivals that the guest has not been told of."""
        return deque()

    def _collect(self, seconds: float) -> bool:
        """Waits for one arrival. False if none came."""
        self._deadline.is_blocked = True
        try:
            number = self._arrivals.get(timeout=max(0, min(seconds, LONGEST_WAIT_SECONDS)))
        except real.Empty:
            number = None
        self._deadline.is_blocked = False
        self._deadline.check()
        if number is not None:
            self._ready.append(number)
        return number is not None

    def _take_ready(self) -> Answer | None:
        while self._ready:
            number = self._ready.popleft()
            if number in self._in_flight and self._in_flight[number].outcome:
                return self._answer(number)
        return None

    def _answer(self, number: int) -> Answer:
        ended = self._in_flight.pop(number)
        if ended.outcome == "ok":
            return Answer(number, True, ended.answer, False)
        return Answer(number, False, (ended.error or "").encode(errors="replace"), ended.outcome == "refused")

    @property
    def held(self) -> tuple[ToolCall, ...]:
        return tuple(invocation.call for invocation in self._in_flight.values() if invocation.is_held)

    @property
    def seconds_waited(self) -> float:
        since = self._waiting_since
        return self._waited if since is None else self._waited + monotonic() - since

    def close(self) -> None:
        self._baton = None
        if (call := self._simple_call) is not None:
            # The guest's thread is still in it, and in its context.
            stuck = self.gate.invocation_of(call._replace(context=copy_context()), None)
            self._straggling.enter_context(stuck)
            stuck.begin(self._waiting_since)
            self._simple_call = None
            self.give_up(stuck, _RUN_ENDED)
        for invocation in self._in_flight.values():
            self.give_up(invocation, _RUN_ENDED)
        self._in_flight.clear()
