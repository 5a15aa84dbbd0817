"""Standard streams that cost at most one host call a line, and lose nothing when the guest is stopped."""

from __future__ import annotations

import io
import sys
from array import array
from contextlib import suppress
from typing import Any

from .. import channel
from ..protocol import LINE_BUFFER_BYTES, SIZE, WRITE

_PIECE_BYTES = 1 << 20
by_line = True
_input: _Input


class LineWriter(io.BufferedIOBase):
    mode = "wb"

    def __init__(self, descriptor: int, name: str) -> None:
        self.name = name
        self._descriptor = descriptor
        self._size, self._line = _BUFFERS[descriptor]

    def write(self, data: Any, /) -> int:
        if type(data) is not bytes:
            data = bytes(memoryview(data))
        start = self._size[0]
        end = start + len(data)
        if end <= LINE_BUFFER_BYTES and not (by_line and 10 in data):
            self._line[start:end] = data
            self._size[0] = end
        else:
            for offset in range(0, len(data), _PIECE_BYTES):
                channel.send(WRITE, self._descriptor, body=data[offset : offset + _PIECE_BYTES])
        return len(data)

    def flush(self) -> None:
        if by_line and self._size[0]:
            channel.send(WRITE, self._descriptor)

    def fileno(self) -> int:
        return self._descriptor

    def writable(self) -> bool:
        return True


_MEMORY = {descriptor: array("B", bytes(SIZE.size + LINE_BUFFER_BYTES)) for descriptor in (1, 2)}
_BUFFERS = {
    descriptor: (memoryview(memory)[: SIZE.size].cast("I"), memoryview(memory)[SIZE.size :])
    for descriptor, memory in _MEMORY.items()
}
ADDRESSES = [memory.buffer_info()[0] for memory in _MEMORY.values()]


def install() -> None:
    for descriptor, name, errors in ((1, "stdout", "strict"), (2, "stderr", "backslashreplace")):
        writer: Any = LineWriter(descriptor, f"<{name}>")
        _replace(name, io.TextIOWrapper(writer, "utf-8", errors, write_through=True))


class _Input(io.FileIO):
    was_read = False

    def readinto(self, buffer: Any, /) -> int | None:
        self.was_read = True
        return super().readinto(buffer)

    def readall(self) -> bytes:
        self.was_read = True
        return super().readall()


def open_stdin() -> None:
    global _input
    _input = _Input(0, closefd=False)
    _replace("stdin", io.TextIOWrapper(io.BufferedReader(_input), encoding="utf-8-sig"))


def renew_stdin() -> None:
    """Drops what an earlier run left unread."""
    if sys.stdin is not sys.__stdin__ or _input.closed or _input.was_read:
        open_stdin()


def _replace(name: str, stream: io.TextIOBase) -> None:
    setattr(sys, name, stream)
    setattr(sys, f"__{name}__", stream)


def flush() -> None:
    """For streams that the code put in place of ours."""
    for stream in (sys.stdout, sys.stderr):
        if stream is not sys.__stdout__ and stream is not sys.__stderr__:
            with suppress(Exception):
                stream.flush()
