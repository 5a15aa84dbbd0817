"""What the standard library's bz2 builds on. It runs in the guest. CPython's own C for it is on no package index."""

from __future__ import annotations

import operator
from typing import Any, NoReturn

import _bzlib  # type: ignore[import-not-found]

# As in bzlib.h.
_RUN, _FINISH = 0, 2
_STREAM_END, _MEMORY_ERROR, _DATA_ERRORS = 4, -3, (-4, -5)
_PIECE_BYTES = 1 << 16


def _step(stream: object, data: memoryview, room: int, action: int) -> tuple[bool, memoryview, bytes]:
    """Whether the stream has ended, the rest of the data, and the output."""
    status, taken, output = _bzlib.step(stream, data, room, action)
    if status == _MEMORY_ERROR:
        raise MemoryError
    if status < 0:
        raise OSError("Invalid data stream" if status in _DATA_ERRORS else f"libbzip2 failed with status {status}")
    return status == _STREAM_END, data[taken:], output


def _as_bytes(data: Any) -> memoryview:
    return view.cast("B") if (view := memoryview(data)).nbytes else memoryview(b"")


class _Stream:
    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError(f"cannot pickle '_bz2.{type(self).__name__}' object")


class BZ2Compressor(_Stream):
    def __init__(self, compresslevel: int = 9, /) -> None:
        if not 1 <= operator.index(compresslevel) <= 9:
            raise ValueError("compresslevel must be between 1 and 9")
        self._stream = _bzlib.open(compresslevel)

    def compress(self, data: Any, /) -> bytes:
        rest, pieces = _as_bytes(data), []
        if self._stream is None:
            raise ValueError("Compressor has been flushed")
        while rest:
            _, rest, output = _step(self._stream, rest, _PIECE_BYTES, _RUN)
            pieces.append(output)
        return b"".join(pieces)

    def flush(self) -> bytes:
        if self._stream is None:
            raise ValueError("Repeated call to flush()")
        stream, self._stream = self._stream, None
        has_ended, pieces = False, []
        while not has_ended:
            has_ended, _, output = _step(stream, memoryview(b""), _PIECE_BYTES, _FINISH)
            pieces.append(output)
        return b"".join(pieces)


class BZ2Decompressor(_Stream):
    eof, needs_input, unused_data = False, True, b""
    _waiting = memoryview(b"")
    _stream: object

    def __new__(cls) -> BZ2Decompressor:
        decompressor = super().__new__(cls)
        decompressor._stream = _bzlib.open(0)
        return decompressor

    def decompress(self, data: Any, max_length: int = -1) -> bytes:
        given, left = _as_bytes(data), operator.index(max_length)
        if self.eof:
            raise EOFError("End of stream already reached")
        if self._stream is None:
            raise OSError("Invalid data stream")
        # A copy, since the caller may change its buffer before the rest of it is used.
        rest = memoryview(b"".join((self._waiting, given))) if given else self._waiting
        # libbzip2 must not go on with a stream after an error.
        stream, self._stream = self._stream, None
        pieces = []
        while True:
            room = _PIECE_BYTES if left < 0 else min(left, _PIECE_BYTES)
            self.eof, rest, output = _step(stream, rest, room, _RUN)
            pieces.append(output)
            left -= len(output)
            if self.eof or left == 0 or (not rest and len(output) < room):
                break
        self._stream, self._waiting = stream, rest
        self.needs_input = not (self.eof or rest or left == 0)
        self.unused_data = bytes(rest) if self.eof else b""
        return b"".join(pieces)
