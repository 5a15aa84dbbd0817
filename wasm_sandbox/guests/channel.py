"""The host's end of the channel. Every message from a guest is checked here."""

from __future__ import annotations

from collections.abc import Callable

from python_wasm.runner import protocol
from python_wasm.runner.protocol import ABANDON, CALL, EXCEPTION, FINISH, JOB, LIMITS, SIZE, WAIT, WRITE
from python_wasm.runner.values import EXACT, MODES, PLAIN

from ..abi.host import MAX_TRANSFER_BYTES, Host
from ..contract import ExceptionInfo
from ..engine.faults import GuestFault
from ..limits import Limits, size_text
from ..system.host_io import HostIO
from ..system.output import Output
from ..tools import data
from .exceptions import read_exception
from .job import Job
from .outcome import Outcome, out_of_memory, previewed

_LONGEST_HEADER = max(header.size for header in protocol.HEADERS.values())
_MAX_ERROR_BYTES = 4 * protocol.MAX_ERROR_CHARACTERS
_TOOL_CALL_FUEL = 500_000
_NO_RESULT = Outcome("ok", None, 0), Outcome("ok", None, 0, explicit=True)


class Channel:
    def __init__(self, job: Job, outside: HostIO, limits: Limits) -> None:
        self.ending: Outcome | None = None
        self.largest_reply_bytes = 0
        self._job: Job | None = job
        self._keep = EXACT if job.values == "exact" else PLAIN
        self._exception: ExceptionInfo | None = None
        self._io = outside
        self._limits = limits
        self._line_buffers: dict[int, int] = {}

    def exchange(self, host: Host, address: int, size: int) -> bytes:
        start = host.memory.read(address, min(size, _LONGEST_HEADER))
        header = protocol.HEADERS.get(start[0]) if start else None
        if header is None or size < header.size:
            raise GuestFault("it sent a message that is not in the protocol")
        operation, *fields = header.unpack_from(start)
        reply: bytes = _HANDLERS[operation](self, host, address + header.size, size - header.size, *fields)
        self.largest_reply_bytes = max(self.largest_reply_bytes, len(reply))
        return reply

    def _give_job(self, host: Host, address: int, size: int, version: int, *line_buffers: int) -> bytes:
        job, self._job = self._job, None
        if job is None or not 1 <= version <= protocol.VERSION:
            raise GuestFault("it asked for a second job, or speaks another version of the protocol")
        self._line_buffers = dict(enumerate(line_buffers, 1))
        system = host.system
        flags = job.has_tools, job.continues, system.is_listened_to
        task, seed = protocol.TASKS.index(job.task), system.entropy.take(32)
        settings = protocol.SETTINGS.pack(task, *flags, seed, len(job.code), len(job.inputs))
        settings += bytes([MODES[job.values]]) if version > 1 else b""
        return b"".join((settings, job.code, job.inputs, job.helpers))

    def _write(self, host: Host, address: int, size: int, stream: int) -> bytes:
        if stream not in self._line_buffers or size > MAX_TRANSFER_BYTES:
            raise GuestFault("it wrote to no stream, or too much at once")
        self._output(host, stream).write(self._take_line(host, stream) + host.memory.read(address, size))
        return b""

    def _output(self, host: Host, stream: int) -> Output:
        return host.system.stdout if stream == 1 else host.system.stderr

    def _take_line(self, host: Host, stream: int) -> bytes:
        address = self._line_buffers[stream]
        (size,) = SIZE.unpack(host.memory.read(address, SIZE.size))
        if not size:
            return b""
        host.memory.pack(SIZE, address, 0)
        return host.memory.read(address + SIZE.size, min(size, protocol.LINE_BUFFER_BYTES))

    def drain(self, host: Host) -> None:
        """Takes the text that waits in the guest, however the run ended."""
        for stream in self._line_buffers:
            try:
                if text := self._take_line(host, stream):
                    self._output(host, stream).write(text)
            except GuestFault:
                return

    def _call(self, host: Host, address: int, size: int, number: int, wait_ns: int, name_size: int) -> bytes:
        if name_size > size:
            raise GuestFault("it sent a tool's name that is longer than its message")
        host.instance.charge(_TOOL_CALL_FUEL)
        name = host.memory.read(address, name_size).decode(errors="replace")
        size -= name_size
        self._io.submit(
            number, name, size if size > self._limits.payload_bytes else host.memory.read(address + name_size, size)
        )
        return self._wait(host, 0, 0, wait_ns)

    def _wait(self, host: Host, address: int, size: int, wait_ns: int) -> bytes:
        answer = self._io.next_answer(None if wait_ns < 0 else wait_ns)
        return b"" if answer is None else protocol.ANSWER.pack(answer.number, answer.ok) + answer.body

    def _abandon(self, host: Host, address: int, size: int, number: int) -> bytes:
        self._io.abandon(number)
        return b""

    def _note_exception(self, host: Host, address: int, size: int) -> bytes:
        self._exception = read_exception(host.memory, address, size)
        return b""

    def _result_limits(self, host: Host, address: int, size: int) -> bytes:
        return protocol.RESULT_LIMITS.pack(self._limits.payload_bytes, data.max_result_values(self._limits))

    def _finish(self, host: Host, address: int, size: int, how: int, explicit: bool, exit_code: int) -> bytes:
        succeeded = how in (protocol.OK, protocol.PREVIEW)
        if self.ending is not None and (succeeded or self.ending.status != "ok"):
            raise GuestFault("it handed in a second result")
        if how == protocol.PREVIEW:
            self.ending = previewed(self._text(host, address, size))
        elif not succeeded:
            text = self._text(host, address, size) or "The code failed"
            failed = Outcome("error", text, exit_code % 256 or 1)
            ending = out_of_memory(self._limits, text) if how == protocol.OUT_OF_MEMORY else failed
            self.ending = ending._replace(exception=self._exception)
        else:
            self.ending = self._result(host, address, size, explicit)
        return b"\1" if host.system.has_open_writers else b""

    def _text(self, host: Host, address: int, size: int) -> str:
        return host.memory.read(address, min(size, _MAX_ERROR_BYTES)).decode(errors="replace")

    def _result(self, host: Host, address: int, size: int, explicit: bool) -> Outcome:
        def too_large(error: str) -> Outcome:
            if explicit:
                return Outcome("error", error, 1)
            return previewed(self._text(host, address, size)[: protocol.MAX_PREVIEW_CHARACTERS - 3] + "...")

        if size > self._limits.payload_bytes:
            limit = size_text(self._limits.payload_bytes)
            return too_large(f"The result is {size:,} bytes, over the limit of {limit}. Return less")
        if not size:
            return _NO_RESULT[explicit]
        text, most = host.memory.read(address, size), data.max_result_values(self._limits)
        if data.count_values(text, most) > most:
            return too_large(f"The result holds more than {most:,} values. Return less, or write a file")
        try:
            return Outcome("ok", None, 0, *data.read_result(text, self._keep), explicit)
        except ValueError as error:
            raise GuestFault(f"its result is not valid JSON: {error}") from None


_HANDLERS: dict[int, Callable[..., bytes]] = {
    JOB: Channel._give_job,
    WRITE: Channel._write,
    CALL: Channel._call,
    WAIT: Channel._wait,
    ABANDON: Channel._abandon,
    FINISH: Channel._finish,
    EXCEPTION: Channel._note_exception,
    LIMITS: Channel._result_limits,
}
