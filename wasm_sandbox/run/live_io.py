"""The real outside of a run: the host's clock, its entropy, and tools."""

from __future__ import annotations

import hashlib
import os
import threading
import time
from collections import deque
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from python_wasm.runner.protocol import MAX_CALLS_IN_FLIGHT

from .._util.deadline import TICK_SECONDS, Deadline
from ..engine.faults import GuestFault, Trapped
from ..limits import Limits
from ..system.host_io import Answer, Origin, Pause
from ..tools.call import ToolCall
from ..tools.gate import Gate
from ..tools.inline import Inline
from ..tools.invocation import HeldArguments, Invocation
from .journal import Player

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

GRAIN_NS = 100_000
SEEDED_WALL_NS = 1_735_689_600 * 10**9  # 2025-01-01T00:00:00Z
SEEDED_TICK_NS = 10_000


class LiveIO:
    """With a seed, time moves only by a fixed tick at each reading, and by sleeping."""

    def __init__(
        self, gate: Gate, control: Deadline, limits: Limits, *, seed: int | None, loop: AbstractEventLoop | None
    ) -> None:
        self._gate = gate
        self._control = control
        self._limits = limits
        self._seed = seed
        self._loop = loop
        self._started_ns = time.monotonic_ns()
        self._seeded_ns = self._slept_ns = 0
        self._in_flight: dict[int, Invocation] = {}
        self._arguments = HeldArguments()
        self._arrivals: SimpleQueue[int | None] = SimpleQueue()
        self._ready: deque[int] = deque()
        self._inline: Inline | None = None
        self._waited_ns = 0
        self._waiting_since_ns: int | None = None
        control.on_stop(partial(self._arrivals.put, None))

    def origin(self) -> Origin:
        if self._seed is None:
            return Origin(os.urandom(32), time.time_ns() // GRAIN_NS * GRAIN_NS)
        return Origin(hashlib.sha256(f"{self._seed:x}".encode()).digest(), SEEDED_WALL_NS)

    def elapsed_ns(self) -> int:
        if self._seed is None:
            return (time.monotonic_ns() - self._started_ns) // GRAIN_NS * GRAIN_NS
        self._seeded_ns += SEEDED_TICK_NS
        return self._seeded_ns

    def sleep(self, duration_ns: int) -> None:
        self._slept_ns += duration_ns
        if self._limits.timeout is None and self._slept_ns > self._limits.fuel:
            # With no timeout, fuel is the only bound, and sleeping burns none.
            raise Trapped("out_of_fuel")
        until_ns = time.monotonic_ns() + duration_ns
        while (left_ns := until_ns - time.monotonic_ns()) > 0:
            self._collect(left_ns)
        self._seeded_ns += duration_ns

    def record_read(self, seen: object) -> None:
        """Only a recording needs to know."""

    def take_over(self, player: Player) -> None:
        """Goes on where a paused run's journal ends. The clock stood still meanwhile."""
        self._started_ns = time.monotonic_ns() - player.last_elapsed_ns
        self._seeded_ns, self._gate.calls_made = player.last_elapsed_ns, player.calls_made
        for number, call in player.in_flight.items():
            self.submit(number, call.name, call.arguments, call.ordinal)

    @property
    def held(self) -> tuple[ToolCall, ...]:
        return tuple(invocation.call for invocation in self._in_flight.values() if invocation.is_held)

    def submit(self, number: int, name: str, arguments: bytes | int, ordinal: int = 0) -> None:
        if number in self._in_flight or len(self._in_flight) >= MAX_CALLS_IN_FLIGHT:
            raise GuestFault("it reused a call's number, or had too many calls in flight")
        weight = self._gate.weigh(arguments)
        while not self._arguments.has_room_for(weight):
            self._collect(int(TICK_SECONDS * 1e9))
        arrivals = self._arrivals
        self._in_flight[number] = self._gate.start(
            name, arguments, lambda _: arrivals.put(number), self._loop, ordinal, weight
        )
        self._arguments.add(self._in_flight[number])

    def call_inline(self, inline: Inline) -> None:
        """Each call is followed at once by a wait, which shows whether the guest has anything else to do."""
        self._inline, self._gate.defers = inline, True

    def _dispatch(self, *, may_block: bool) -> None:
        deferred, self._gate.deferred = self._gate.deferred, None
        if deferred and may_block and self._inline:
            self._inline.run(deferred[1])
        elif deferred:
            self._gate.hand_over(*deferred)

    def abandon(self, number: int) -> None:
        if number in self._in_flight:
            self._in_flight.pop(number).end("abandoned", error="The code stopped waiting for the answer")
            while not self._arrivals.empty():
                self._collect(0)
            self._ready = deque(item for item in self._ready if item in self._in_flight)

    def next_answer(self, timeout_ns: int | None) -> Answer | None:
        if not self._in_flight:
            raise GuestFault("it waited for an answer with no call in flight")
        self._waiting_since_ns = started_ns = time.monotonic_ns()
        self._control.set_blocked(True)
        try:
            self._dispatch(may_block=timeout_ns is None and len(self._in_flight) == 1)
            while (answer := self._take_ready()) is None:
                if (
                    self._gate.can_hold
                    and timeout_ns != 0
                    and all(invocation.is_held for invocation in self._in_flight.values())
                ):
                    raise Pause
                left_ns = None if timeout_ns is None else max(0, timeout_ns - (time.monotonic_ns() - started_ns))
                if not self._collect(left_ns):
                    self._seeded_ns += timeout_ns or 0
                    break
            return answer
        finally:
            self._control.set_blocked(False)
            self._waited_ns, self._waiting_since_ns = self._waited_ns + time.monotonic_ns() - started_ns, None

    @property
    def waited_for_tools(self) -> float:
        since_ns = self._waiting_since_ns
        return (self._waited_ns + (0 if since_ns is None else time.monotonic_ns() - since_ns)) / 1e9

    def _take_ready(self) -> Answer | None:
        while self._ready:
            number = self._ready.popleft()
            if number in self._in_flight and self._in_flight[number].outcome:
                ended = self._in_flight.pop(number)
                ok = ended.outcome == "ok"
                body = ended.answer if ok else (ended.error or "").encode(errors="replace")
                return Answer(number, ok, body, ended.outcome == "refused")
        return None

    def _collect(self, timeout_ns: int | None) -> bool:
        """Waits until a call ends. This is the one place where a run blocks, and a stop ends it at once."""
        timeout = None if timeout_ns is None else min(timeout_ns / 1e9, threading.TIMEOUT_MAX / 2)
        try:
            number = self._arrivals.get(timeout=timeout)
        except Empty:
            number = None
        self._control.check()
        if number is not None:
            self._ready.append(number)
        return number is not None

    def close(self) -> None:
        for invocation in self._in_flight.values():
            invocation.end("abandoned", error="The run ended before the answer came")
        self._in_flight.clear()
        self._inline = self._gate.deferred = None
