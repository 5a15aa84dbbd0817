from __future__ import annotations

import codecs
from collections.abc import Callable

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_Decoder = codecs.getincrementaldecoder("utf-8")


class Output:
    """One capped stream. The pieces given to `emit` add up to the text that `finish` returns.

    The first half of the limit is emitted as it comes. The rest waits for the end, when it is known what is kept.
    """

    written = _dropped = 0

    def __init__(self, limit: int, emit: Callable[[str], object] | None = None, skip: int = 0) -> None:
        self._skip = skip
        self._emit = emit
        self._head_room = limit - limit // 2
        self._tail_limit = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self._decoder = emit and _Decoder("replace")

    @property
    def truncated(self) -> bool:
        return self._dropped > 0

    def write(self, data: bytes | memoryview) -> None:
        if self._emit is None and not self._skip and len(data) <= self._head_room:
            self.written += len(data)
            self._head_room -= len(data)
            self._head += data
            return
        repeated = max(0, self._skip - self.written)
        self.written += len(data)
        data = data[repeated:]
        if head := bytes(data[: self._head_room]):
            self._head_room -= len(head)
            self._head += head
            if self._emit and self._decoder and (text := self._decoder.decode(head)):
                self._emit(text)
        if len(head) < len(data):
            start = max(len(head), len(data) - self._tail_limit)
            self._dropped += start - len(head)
            self._tail += data[start:]
            if (excess := len(self._tail) - self._tail_limit) > 0:
                self._dropped += excess
                del self._tail[:excess]

    def finish(self) -> str:
        if self._emit is None and not (self._tail or self._dropped):
            return self._head.decode(errors="replace")
        decoder = _Decoder("replace")
        head = decoder.decode(self._head)
        rest = self._cut_tail() if self.truncated else decoder.decode(self._tail, final=True)
        if self._emit is not None and rest:
            self._emit(rest)
        return head + rest

    def _cut_tail(self) -> str:
        # The notice takes its room from the tail, so that the whole stays within the limit.
        room = len(_notice(self._dropped + len(self._tail)))
        if len(self._tail) < 2 * room:
            return self._tail.lstrip(_CONTINUATION_BYTES).decode(errors="replace")
        tail = self._tail[room:].lstrip(_CONTINUATION_BYTES)
        return _notice(self._dropped + len(self._tail) - len(tail)) + tail.decode(errors="replace")


def _notice(size: int) -> str:
    return f"\n[... {size} bytes cut ...]\n"
