"""Carries messages between a parent and its worker over a socket pair, each after its length."""

from __future__ import annotations

import asyncio
import socket
import struct

from ...limits import MIB
from . import connection
from .connection import Lost

_SIZE = struct.Struct("<Q")


class SocketLink:
    """Uses the loop's socket calls, which register the socket only while they wait.

    An asyncio stream stays registered. A forked child shares that registration, and would end it for the parent too
    when it dropped its copy of the stream.
    """

    def __init__(self, end: socket.socket, *, expects_heartbeat: bool = False) -> None:
        end.setblocking(False)
        self.max_bytes: float = float("inf")
        self._socket = end
        self._silence = connection.SILENCE_SECONDS if expects_heartbeat else None
        self._buffer = bytearray()

    async def send(self, content: bytes) -> None:
        try:
            await asyncio.get_running_loop().sock_sendall(self._socket, _SIZE.pack(len(content)) + content)
        except OSError:
            raise Lost("it died") from None

    async def receive(self) -> bytes:
        (size,) = _SIZE.unpack(await self._read_exactly(_SIZE.size))
        if size > self.max_bytes:
            raise Lost("it sent a message that is too large")
        return await self._read_exactly(size)

    async def _read_exactly(self, size: int) -> bytes:
        while len(self._buffer) < size:
            try:
                async with asyncio.timeout(self._silence):
                    chunk = await asyncio.get_running_loop().sock_recv(self._socket, MIB // 8)
            except TimeoutError:
                raise Lost("it stopped answering") from None
            except OSError:
                chunk = b""
            if not chunk:
                raise Lost("it died")
            self._buffer += chunk
        taken = bytes(memoryview(self._buffer)[:size])
        del self._buffer[:size]
        return taken
