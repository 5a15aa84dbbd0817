"""The host's end of the channel: it gives a guest its job, answers its messages, and says how it ended.

Every message from a guest is checked here. `python_wasm/runner/protocol.py` lists them.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from python_wasm.runner import protocol
from python_wasm.runner.protocol import ANSWER, FINISH, HEADERS, SETTINGS, SIZE, TASKS, TRAY, TRAY_BYTES
from python_wasm.runner.values import EXACT, MODES, PLAIN

from .._util.deadline import Deadline
from ..abi.host import MAX_TRANSFER_BYTES, POINTER_AND_SIZE, Host
from ..engine.faults import GuestFault
from ..engine.image import Addresses
from ..engine.instance import Instance
from ..engine.program import Entry
from ..limits import MIB, Limits
from ..system.output import Output
from . import data
from .exceptions import ExceptionInfo, read_exception
from .job import Job
from .outcome import Outcome, interrupted, with_quota_note
from .results import read_finish, read_table
from .tool_calls import Answer, RawArguments
from .world import World

if TYPE_CHECKING:
    from ..system.system import System

_TOOL_CALL_FUEL = 500_000
# About as long as the host takes to search a thousand tools for a few words.
_SEARCH_FUEL = 50_000_000


class Channel(Host):
    """One job on one instance. Each of the guest's imports gets this object."""

    _outcome: Outcome | None = None
    _exception: ExceptionInfo | None = None
    _table: str | None = None
    # Until the guest has it.
    _job: Job | None = None
    _keep = PLAIN
    _is_listened_to = _must_send_finish = False
    _largest_reply_bytes = 0

    def __init__(self, instance: Instance, addresses: Addresses | None, world: World, limits: Limits) -> None:
        """Without `addresses`, the guest tells them when it asks for its job."""
        super().__init__(instance)
        self.addresses = addresses
        self._world = world
        self._limits = limits

    def run(self, job: Job, deadline: Deadline, *, is_listened_to: bool = False, entry: Entry | None = None) -> Outcome:
        """If somebody listens, the guest sends each line of output as soon as it is whole."""
        self._is_listened_to = is_listened_to
        if job.values == "exact":
            self._keep = EXACT
        try:
            self._offer(job)
            self.instance.run(entry, self, deadline, fuel=self._limits.fuel, memory_bytes=self._limits.memory_bytes)
            self._empty_tray()
            if self._outcome is None:
                raise GuestFault("it ended without a result")
        except Exception as cause:
            return self.cut_short(cause)
        return self._close(self._outcome)

    def cut_short(self, cause: Exception) -> Outcome:
        self.instance.unwatch()
        memory_is_full = self.memory.size + self._largest_reply_bytes + MIB > self._limits.memory_bytes
        return self._close(interrupted(cause, self._limits, memory_is_full=memory_is_full))

    def _close(self, outcome: Outcome) -> Outcome:
        self.drain()
        if self._world.has_system and self._world.system.has_state:
            outcome = with_quota_note(outcome, self._world.system.state.quota)
        if outcome.error:
            return outcome._replace(error=self._world.explain(outcome.error))
        return outcome

    # The job, and the tray.

    def _offer(self, job: Job) -> None:
        self._job = job
        if self.addresses is None:
            return
        if job.continues and len(job.helpers) > protocol.MANY_TOOLS_BYTES:
            held = self.memory.read(self.addresses.tray + TRAY.size + TRAY_BYTES, protocol.DIGEST_BYTES)
            if held == _digest(job.helpers):
                self._job = job = job._replace(helpers=protocol.SAME_TOOLS)
        message, self._must_send_finish = b"", self._world.has_system and self._world.system.had_open_writers
        if SETTINGS.size + len(job.code) + len(job.inputs) + len(job.helpers) <= TRAY_BYTES:
            self._job, message = None, self._encode(job, protocol.VERSION)
        self.memory.write(self.addresses.tray, TRAY.pack(len(message), self._must_send_finish) + message)

    def _give_job(self, body: memoryview, version: int, stdout: int, stderr: int) -> bytes:
        job, self._job = self._job, None
        if job is None or not 1 <= version <= protocol.VERSION:
            raise GuestFault("it asked for a second job, or speaks another version of the protocol")
        tray = SIZE.unpack(body)[0] if version > 1 and len(body) == SIZE.size else 0
        self.addresses = Addresses(stdout, stderr, tray)
        self._mark_tray()
        return self._encode(job, version)

    def _encode(self, job: Job, version: int) -> bytes:
        layout = SETTINGS if version > 1 else protocol.SETTINGS_1
        keep_or_seed = MODES[job.values] if version > 1 else self._world.system.entropy.generator_seed()
        flags = job.has_tools, job.continues, self._is_listened_to
        settings = layout.pack(TASKS.index(job.task), *flags, keep_or_seed, len(job.code), len(job.inputs))
        return b"".join((settings, job.code, job.inputs, job.helpers))

    def open_system(self) -> System:
        self._mark_tray()
        return self._world.system

    def _mark_tray(self) -> None:
        """So that the guest sends its FINISH, and hears whether it has files to close."""
        self._must_send_finish = True
        if self.addresses is not None and self.addresses.tray:
            self.memory.pack(SIZE, self.addresses.tray + SIZE.size, 1)

    def _empty_tray(self) -> None:
        if self.addresses is None or not (tray := self.addresses.tray):
            return
        if size := self.memory.unpack(SIZE, tray)[0]:
            message, header = self.memory.borrow(tray + TRAY.size, size), HEADERS[FINISH]
            if message[0] != FINISH or size < header.size:
                raise GuestFault("it left something else than its result in the tray")
            self._finish(message[header.size :], *header.unpack_from(message)[1:])

    # Messages.

    def answer_component(self, address: int, size: int, out: int) -> None:
        """The import through which the default guest sends."""
        reply = self.exchange(address, size)
        # The guest frees even an empty reply, so that one must be a null pointer.
        address, size = self.give(reply) if reply else (0, 0)
        self.memory.pack(POINTER_AND_SIZE, out, address, size)

    def exchange(self, address: int, size: int) -> bytes:
        message = self.memory.borrow(address, size)
        header = HEADERS.get(message[0]) if size else None
        if header is None or size < header.size:
            raise GuestFault("it sent a message that is not in the protocol")
        operation, *fields = header.unpack_from(message)
        reply = _HANDLERS[operation](self, message[header.size :], *fields)
        if len(reply) > self._largest_reply_bytes:
            self._largest_reply_bytes = len(reply)
        return reply

    def _finish(self, body: memoryview, how: int, explicit: bool, exit_code: int) -> bytes:
        earlier, succeeded = self._outcome, how in (protocol.OK, protocol.PREVIEW)
        if earlier is not None and (succeeded or earlier.status != "ok"):
            raise GuestFault("it handed in a second result")
        outcome = read_finish(body, how, explicit, exit_code, self._limits, self._keep)
        if self._table and outcome.status == "ok":
            outcome = outcome._replace(preview=self._table)
        self._outcome = outcome if succeeded else outcome._replace(exception=self._exception)
        return b"\1" if self._world.has_system and self._world.system.has_open_writers else b""

    def _note_exception(self, body: memoryview) -> bytes:
        self._exception = read_exception(body)
        return b""

    def _note_table(self, body: memoryview) -> bytes:
        self._table = read_table(body)
        return b""

    def _result_limits(self, body: memoryview) -> bytes:
        return protocol.RESULT_LIMITS.pack(self._limits.payload_bytes, data.max_result_values(self._limits))

    def _seed(self, body: memoryview) -> bytes:
        return self._world.system.entropy.generator_seed()

    # Output.

    def _write(self, body: memoryview, stream: int) -> bytes:
        if self.addresses is None or stream not in (1, 2) or len(body) > MAX_TRANSFER_BYTES:
            raise GuestFault("it wrote to no stream, or too much at once")
        output = self._world.stdout if stream == 1 else self._world.stderr
        output.write(self._take_line(self.addresses[stream - 1]) + body)
        return b""

    def _take_line(self, buffer: int) -> bytes:
        (size,) = self.memory.unpack(SIZE, buffer)
        if not size:
            return b""
        self.memory.pack(SIZE, buffer, 0)
        return self.memory.read(buffer + SIZE.size, min(size, protocol.LINE_BUFFER_BYTES))

    def drain(self) -> None:
        """Takes the text that waits in the guest, however the run ended."""
        if self.addresses is not None:
            self._drain(self.addresses.stdout, self._world.stdout)
            self._drain(self.addresses.stderr, self._world.stderr)

    def _drain(self, buffer: int, output: Output) -> None:
        try:
            if text := self._take_line(buffer):
                output.write(text)
        except GuestFault:
            pass

    # Tool calls.

    def _call_now(self, body: memoryview, number: int, name_size: int) -> bytes:
        name, arguments = self._read_call(body, name_size)
        reply = _encoded(self._world.tools.call(number, name, arguments))
        if len(reply) > TRAY_BYTES or self.addresses is None or not (tray := self.addresses.tray):
            return reply
        self.memory.write(tray, TRAY.pack(len(reply), self._must_send_finish) + reply)
        return b""

    def _call(self, body: memoryview, number: int, wait_ns: int, name_size: int) -> bytes:
        name, arguments = self._read_call(body, name_size)
        if wait_ns < 0:
            return _encoded(self._world.tools.call(number, name, arguments))
        self._world.tools.submit(number, name, arguments)
        return self._wait(body, wait_ns)

    def _read_call(self, body: memoryview, name_size: int) -> tuple[str, RawArguments]:
        if (size := len(body) - name_size) < 0:
            raise GuestFault("it sent a tool's name that is longer than its message")
        name = str(body[:name_size], "utf-8", "replace")
        self.instance.charge(_SEARCH_FUEL if name == protocol.SEARCH_TOOL else _TOOL_CALL_FUEL)
        return name, size if size > self._limits.payload_bytes else body[name_size:].tobytes()

    def _wait(self, body: memoryview, wait_ns: int) -> bytes:
        answer = self._world.tools.next_answer(None if wait_ns < 0 else wait_ns)
        if answer is None and wait_ns > 0:
            self._world.system.io.note_wait(wait_ns)
        return _encoded(answer)

    def _abandon(self, body: memoryview, number: int) -> bytes:
        self._world.tools.abandon(number)
        return b""


@lru_cache(maxsize=8)
def _digest(helpers: bytes) -> bytes:
    return hashlib.sha256(helpers).digest()


def _encoded(answer: Answer | None) -> bytes:
    return b"" if answer is None else ANSWER.pack(answer.number, answer.ok) + answer.body


# Each gets the message's body, which is a view of the guest's memory, and then the fields of its header.
_HANDLERS: dict[int, Callable[..., bytes]] = {
    protocol.JOB: Channel._give_job,
    protocol.WRITE: Channel._write,
    protocol.CALL: Channel._call,
    protocol.CALL_NOW: Channel._call_now,
    protocol.WAIT: Channel._wait,
    protocol.ABANDON: Channel._abandon,
    protocol.FINISH: Channel._finish,
    protocol.EXCEPTION: Channel._note_exception,
    protocol.LIMITS: Channel._result_limits,
    protocol.SEED: Channel._seed,
    protocol.TABLE: Channel._note_table,
}
