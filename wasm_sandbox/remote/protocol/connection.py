"""Sends and receives the protocol's messages, in order, over a socket pair or a WebSocket."""

from __future__ import annotations

import asyncio
import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol, TypeVar

from pydantic import TypeAdapter

from ...errors import UsageError
from ...limits import MIB
from . import messages
from .messages import Alive, Message, Piece

T = TypeVar("T")
# The other end sends a heartbeat, so this much silence means that it hangs or is gone.
SILENCE_SECONDS = 20.0


class Lost(Exception):
    """The other end is gone, or broke the protocol. The message says what it did."""


class Link(Protocol):
    """Carries whole messages as bytes. Both methods raise Lost when the other end is gone."""

    async def send(self, content: bytes) -> None: ...

    async def receive(self) -> bytes: ...


class Connection:
    """One end of a link. It belongs to the event loop on which it was made, where a task sends what is posted."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._loop = asyncio.get_running_loop()
        self._outbox: deque[bytes] = deque()
        self._writer: asyncio.Task[None] | None = None

    async def receive(self, kind: TypeAdapter[T], max_bytes: float = math.inf) -> T:
        if len(content := await self._link.receive()) > max_bytes:
            raise Lost("it sent a message that is too large")
        try:
            return messages.decode(content, kind)
        except UsageError as error:
            raise Lost(f"it sent a malformed message ({error})") from None

    def post(self, message: Message | bytes) -> None:
        """Queues a message, from any thread. It never fails: a broken link makes `receive` raise."""
        self._outbox.append(message if isinstance(message, bytes) else messages.encode(message))
        if asyncio._get_running_loop() is self._loop:
            self._start_writing()
        else:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._start_writing)

    async def post_in_pieces(self, content: bytes, patience: float | None = None) -> None:
        """Each is sent before the next is made, so that nothing large is copied or holds up the loop.

        Raises Lost if the other end takes none for `patience` seconds.
        """
        for start in range(0, len(content), MIB):
            if start:
                try:
                    await asyncio.wait_for(self.flush(), patience)
                except TimeoutError:
                    raise Lost("it stopped answering") from None
            self.post(Piece(content=content[start : start + MIB]))

    @property
    def is_congested(self) -> bool:
        """Whether so much is queued that a sender should wait before it posts more."""
        return len(self._outbox) > 64 or sum(map(len, self._outbox.copy())) > MIB

    def _start_writing(self) -> None:
        if self._outbox and (self._writer is None or self._writer.done()):
            self._writer = self._loop.create_task(self._write())

    async def _write(self) -> None:
        try:
            while self._outbox:
                await self._link.send(self._outbox[0])
                self._outbox.popleft()
        except Lost:
            self._outbox.clear()

    async def flush(self) -> None:
        """Waits until all that was posted is sent, or the link breaks."""
        self._start_writing()
        if self._writer is not None and not self._writer.done():
            await asyncio.wait([self._writer])

    async def stop_writing(self) -> None:
        """Drops what is still queued. Call it before closing the link, so that no task is left writing."""
        self._outbox.clear()
        if self._writer is not None and self._writer.cancel():
            await asyncio.wait([self._writer])

    @contextmanager
    def beating(self) -> Iterator[None]:
        """Sends heartbeats during the block, so that the other end can tell slow work from a hang."""
        timer: asyncio.TimerHandle

        def beat() -> None:
            nonlocal timer
            if not self._outbox:
                self.post(Alive())
            timer = self._loop.call_later(messages.HEARTBEAT_SECONDS, beat)

        timer = self._loop.call_later(messages.HEARTBEAT_SECONDS, beat)
        try:
            yield
        finally:
            timer.cancel()
