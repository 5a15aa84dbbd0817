"""Records all that a run learns from outside, and plays it back.

An entry is a kind, a number, and a body after its size. Of calls, and of what is read from mounts, the body is only a
hash. The times and versions of mounted files are kept whole, so that a replay on a copy can show the same ones.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from struct import Struct
from struct import error as StructError
from typing import NamedTuple

from python_wasm.runner.protocol import MAX_CALLS_IN_FLIGHT, SEARCH_TOOL

from ..guests.tool_calls import Answer, RawArguments, ToolCalls
from ..limits import MIB, Limits
from ..system.copies import CHANGED
from ..system.host_io import Diverged, HostIO, Origin
from ..system.layers import VERSION_NUMBER_BYTES, Info, host_info

ORIGIN, CLOCK, SLEEP, SEEN, CALL, ABANDON, ANSWER, FAILURE, REFUSAL, NO_ANSWER = range(10)
# Older journals lack these, and have a SEEN for each INFO.
INFO, PLACE, CONTENTS = range(10, 13)
_DOES = ["starts", "reads the clock", "sleeps", "reads a mount", "calls a tool", "abandons a call", *["waits"] * 4]
_DOES += ["reads a mount"] * 3
_ENTRY = Struct("<BQI")
_LATEST_NS = 2**62


def max_journal_bytes(limits: Limits) -> int:
    return max(32 * MIB, 2 * limits.payload_bytes)


class Call(NamedTuple):
    # Its place among the run's calls, from 1.
    ordinal: int
    name: str
    arguments: RawArguments


def _digest(seen: object) -> bytes:
    # ascii(), because what repr() escapes depends on the host's Python.
    plain = tuple(seen) if isinstance(seen, tuple) else seen
    return hashlib.sha256(plain if isinstance(plain, bytes) else ascii(plain).encode()).digest()[:16]


def _call_digest(name: str, arguments: RawArguments) -> bytes:
    return _digest(name) + _digest(arguments)


def _pack_info(info: Info) -> bytes:
    """A folder's time, or a file's version without its size."""
    numbers = (info.modified_ns,) if info.is_directory else (info.version[0], *info.version[2:])
    return b"".join(number.to_bytes(VERSION_NUMBER_BYTES, "little", signed=True) for number in numbers)


def _unpack_info(size: int, body: bytes) -> Info:
    if len(body) not in (VERSION_NUMBER_BYTES, 3 * VERSION_NUMBER_BYTES):
        raise Diverged("its journal is damaged")
    starts = range(0, len(body), VERSION_NUMBER_BYTES)
    first, *times = (int.from_bytes(body[at : at + VERSION_NUMBER_BYTES], "little", signed=True) for at in starts)
    return host_info(times[0], (first, size, *times)) if times else host_info(first)


class Recorder:
    """Stands between a run and both its HostIO and its ToolCalls."""

    def __init__(self, io: HostIO, tools: ToolCalls, max_bytes: int, earlier: bytes = b"") -> None:
        self._io = io
        self._tools = tools
        self._max_bytes = max_bytes
        # None once it has outgrown its limit.
        self.journal: bytearray | None = bytearray(earlier)

    def _add(self, kind: int, number: int, body: bytes = b"") -> None:
        if self.journal is not None and len(self.journal) + _ENTRY.size + len(body) > self._max_bytes:
            self.journal = None
        if self.journal is not None:
            self.journal += _ENTRY.pack(kind, number, len(body))
            self.journal += body

    def origin(self) -> Origin:
        origin = self._io.origin()
        self._add(ORIGIN, origin.wall_ns, origin.entropy_seed)
        return origin

    def elapsed_ns(self) -> int:
        self._add(CLOCK, min(elapsed := self._io.elapsed_ns(), _LATEST_NS))
        return elapsed

    def sleep(self, duration_ns: int) -> None:
        self._io.sleep(duration_ns)
        self._add(SLEEP, duration_ns)

    def note_wait(self, duration_ns: int) -> None:
        self._io.note_wait(duration_ns)

    def record_read(self, seen: object) -> None:
        self._add(SEEN, 0, _digest(seen))

    def record_info(self, info: Info) -> Info:
        self._add(INFO, info.size, _pack_info(info))
        return info

    def record_place(self, place: str) -> str:
        self._add(PLACE, 0, place.encode())
        return place

    def record_contents(self, digests: bytes) -> None:
        """Where the run pauses. A player hands them to its `check_contents`."""
        if digests:
            self._add(CONTENTS, 0, digests)

    def submit(self, number: int, name: str, arguments: RawArguments) -> None:
        self._tools.submit(number, name, arguments)
        self._add(CALL, number, _call_digest(name, arguments))

    def abandon(self, number: int) -> None:
        self._tools.abandon(number)
        self._add(ABANDON, number)

    def call(self, number: int, name: str, arguments: RawArguments) -> Answer | None:
        # Noted first, since the run may pause in the call.
        self._add(CALL, number, _call_digest(name, arguments))
        return self._add_answer(self._tools.call(number, name, arguments))

    def next_answer(self, timeout_ns: int | None) -> Answer | None:
        return self._add_answer(self._tools.next_answer(timeout_ns))

    def _add_answer(self, answer: Answer | None) -> Answer | None:
        if answer is None:
            self._add(NO_ANSWER, 0)
        else:
            self._add(ANSWER if answer.ok else REFUSAL if answer.was_refused else FAILURE, answer.number, answer.body)
        return answer


class Player:
    """Serves a run from its journal. Where that ends, `go_on` gives the recorder that takes over, or raises."""

    def __init__(self, journal: bytes, go_on: Callable[[Player, bool], Recorder]) -> None:
        """`go_on` is also told whether the run is waiting for an answer, as a paused one was."""
        self.last_elapsed_ns = self.calls_made = 0
        self.in_flight: dict[int, Call] = {}
        self.happened: list[str] = []
        # Set while the run has mounts. It raises Diverged.
        self.check_contents: Callable[[bytes], None] | None = None
        self._journal = journal
        self._position = 0
        self._go_on = go_on
        self._after: Recorder | None = None

    @property
    def is_finished(self) -> bool:
        return self._position >= len(self._journal)

    def _live(self, *, is_waiting: bool = False) -> Recorder | None:
        if self._after is None and self.is_finished:
            self._after = self._go_on(self, is_waiting)
        return self._after

    def _next(self, *kinds: int) -> tuple[int, int, bytes]:
        try:
            kind, number, size = _ENTRY.unpack_from(self._journal, self._position)
        except StructError:
            raise Diverged("its journal is damaged") from None
        if kind not in kinds or number > (2**63 if kind == SLEEP else _LATEST_NS):
            raise Diverged(f"it {_DOES[kinds[0]]} where it did not before")
        start = self._position + _ENTRY.size
        self._position = start + size
        return kind, number, self._journal[start : self._position]

    def _is_next(self, kind: int) -> bool:
        return self._position < len(self._journal) and self._journal[self._position] == kind

    def _expect(self, kind: int, number: int, body: bytes, otherwise: str) -> None:
        if self._next(kind) != (kind, number, body):
            raise Diverged(otherwise)

    def origin(self) -> Origin:
        _, wall_ns, seed = self._next(ORIGIN)
        return Origin(seed[:32], wall_ns)

    def elapsed_ns(self) -> int:
        if live := self._live():
            return live.elapsed_ns()
        self.last_elapsed_ns = self._next(CLOCK)[1]
        return self.last_elapsed_ns

    def sleep(self, duration_ns: int) -> None:
        if live := self._live():
            return live.sleep(duration_ns)
        self._expect(SLEEP, duration_ns, b"", "it sleeps for another time than before")
        self.last_elapsed_ns += duration_ns

    def note_wait(self, duration_ns: int) -> None:
        if self._after is not None:
            self._after.note_wait(duration_ns)

    def record_read(self, seen: object) -> None:
        if live := self._live():
            return live.record_read(seen)
        if self._is_next(INFO):
            raise Diverged(CHANGED)
        self._expect(SEEN, 0, _digest(seen), CHANGED)

    def record_info(self, info: Info) -> Info:
        if live := self._live():
            return live.record_info(info)
        if not self._is_next(INFO):
            # An older journal has a hash of a file's size and time, and nothing of a folder's time.
            self.record_read(info.is_directory or info._replace(version=()))
            return info
        recorded = _unpack_info(*self._next(INFO)[1:])
        if (recorded.is_directory, recorded.size) != (info.is_directory, info.size):
            raise Diverged(CHANGED)
        return recorded

    def record_place(self, place: str) -> str:
        return self._next(PLACE)[2].decode(errors="replace") if self._is_next(PLACE) else place

    def submit(self, number: int, name: str, arguments: RawArguments) -> None:
        if live := self._live():
            return live.submit(number, name, arguments)
        self._expect(CALL, number, _call_digest(name, arguments), f"its call of {name[:128]!r} is not as before")
        if len(self.in_flight) >= MAX_CALLS_IN_FLIGHT:
            raise Diverged("it has too many calls in flight")
        self.calls_made += 1
        self.in_flight[number] = Call(self.calls_made, name, arguments)

    def call(self, number: int, name: str, arguments: RawArguments) -> Answer | None:
        if live := self._live():
            return live.call(number, name, arguments)
        self.submit(number, name, arguments)
        return self.next_answer(None)

    def abandon(self, number: int) -> None:
        if live := self._live():
            return live.abandon(number)
        self._expect(ABANDON, number, b"", "it abandons another call than before")
        if (call := self.in_flight.pop(number, None)) and call.name != SEARCH_TOOL:
            self.happened.append(call.name[:128])

    def next_answer(self, timeout_ns: int | None) -> Answer | None:
        while self.check_contents is not None and self._is_next(CONTENTS):
            self.check_contents(self._next(CONTENTS)[2])
        if live := self._live(is_waiting=True):
            return live.next_answer(timeout_ns)
        kind, number, body = self._next(ANSWER, FAILURE, REFUSAL, NO_ANSWER)
        if kind == NO_ANSWER:
            return None
        if (call := self.in_flight.pop(number, None)) is None:
            raise Diverged("its journal answers a call that was not made")
        if kind != REFUSAL and call.name != SEARCH_TOOL:
            self.happened.append(call.name[:128])
        return Answer(number, kind == ANSWER, body)
