"""Standard streams that cost at most one host call a line, and lose nothing when the guest is stopped."""

from __future__ import annotations

import codecs
import io
import os
import sys
from array import array
from contextlib import suppress
from typing import Any

from .. import channel
from ..protocol import LINE_BUFFER_BYTES, SIZE, WRITE
from . import shutdown

_PIECE_BYTES = 1 << 20
_OUTPUTS = {1: "stdout", 2: "stderr"}
_sys_names = vars(sys)
by_line = True
_input: _Input
_writers: dict[int, LineWriter] = {}
_streams: dict[int, io.TextIOWrapper] = {}
# Whether the code may have put a buffered stream of its own around a writer.
_is_wrapped = False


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

    def write_to_descriptor(self, data: Any, /) -> int:
        """Takes the place of `write` while the descriptor leads elsewhere."""
        rest = memoryview(data := bytes(memoryview(data)))
        while rest:
            rest = rest[os.write(self._descriptor, rest) :]
        return len(data)

    def close(self) -> None:
        """It stays open: a wrapper closes it when collected, though other wrappers and later runs still need it."""
        self.flush()

    @property
    def raw(self) -> LineWriter:
        return self

    def flush(self) -> None:
        if by_line and self._size[0]:
            channel.send(WRITE, self._descriptor)

    def fileno(self) -> int:
        return self._descriptor

    def writable(self) -> bool:
        """A wrapper asks this when it is made."""
        global _is_wrapped
        _is_wrapped = True
        return True


_MEMORY = {descriptor: array("B", bytes(SIZE.size + LINE_BUFFER_BYTES)) for descriptor in (1, 2)}
_BUFFERS = {
    descriptor: (memoryview(memory)[: SIZE.size].cast("I"), memoryview(memory)[SIZE.size :])
    for descriptor, memory in _MEMORY.items()
}
ADDRESSES = [memory.buffer_info()[0] for memory in _MEMORY.values()]


def install() -> None:
    for descriptor, name in _OUTPUTS.items():
        _writers[descriptor] = LineWriter(descriptor, f"<{name}>")
        _replace(name, _open_output(descriptor))


def _open_output(descriptor: int) -> io.TextIOWrapper:
    global _is_wrapped
    was_wrapped = _is_wrapped
    writer: Any = _writers[descriptor]
    errors = "strict" if descriptor == 1 else "backslashreplace"
    stream = _streams[descriptor] = io.TextIOWrapper(writer, "utf-8", errors, write_through=True)
    vars(stream)["mode"] = "w"
    _is_wrapped = was_wrapped
    return stream


def follow_descriptor(descriptor: int) -> None:
    """After `dup2`, so that `print` goes where the descriptor now leads."""
    writer = _writers[descriptor]
    if os.path.samestat(os.fstat(descriptor), os.stat(f"/dev/{_OUTPUTS[descriptor]}")):
        vars(writer).pop("write", None)
    else:
        vars(writer)["write"] = writer.write_to_descriptor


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
    """Drops what an earlier run left unread, and replaces each standard stream that it closed or rewrapped."""
    if _input.was_read or getattr(sys, "stdin", None) is not sys.__stdin__ or _is_closed(sys.__stdin__):
        open_stdin()
    for descriptor, name in _OUTPUTS.items():
        if _is_closed(_streams[descriptor]):
            setattr(sys, f"__{name}__", _open_output(descriptor))
        stream = getattr(sys, name, None)
        if stream is not _streams[descriptor] and (_is_closed(stream) or _is_rewrapped(stream, descriptor)):
            _replace(name, _streams[descriptor])


def _is_closed(stream: object) -> bool:
    try:
        return stream is None or getattr(stream, "closed", False) is True
    except Exception:  # it is detached
        return True


def _is_rewrapped(stream: object, descriptor: int) -> bool:
    with suppress(Exception):
        return isinstance(stream, io.TextIOWrapper | codecs.StreamWriter) and stream.fileno() == descriptor
    return False


def _replace(name: str, stream: io.TextIOBase) -> None:
    setattr(sys, name, stream)
    setattr(sys, f"__{name}__", stream)


def is_plain() -> bool:
    """Whether `flush` would have nothing to do."""
    out, err = _streams[1], _streams[2]
    is_ours = _sys_names.get("stdout") is out and _sys_names.get("stderr") is err
    return is_ours and out.write_through and err.write_through and not _is_wrapped


def flush() -> None:
    """For streams that the code put in place of ours or around them, and for ours if it made them buffer."""
    for ours, current in ((_streams[1], _sys_names.get("stdout")), (_streams[2], _sys_names.get("stderr"))):
        if current is not ours or not ours.write_through:
            _flush_quietly(current)
            _flush_quietly(ours)
    if _is_wrapped:
        shutdown.flush_open_files()


def _flush_quietly(stream: Any) -> None:
    try:
        stream.flush()
    except Exception as error:
        shutdown.note_if_lost(error)
