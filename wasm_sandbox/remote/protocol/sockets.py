"""The link between a parent and its worker."""

from __future__ import annotations

import asyncio
import socket
import struct

from ...limits import MIB
from .connection import Lost

_SIZE = struct.Struct("<Q")


class SocketLink:
    def __init__(self, connection: socket.socket, *, silence: float | None = None) -> None:
        connection.setblocking(False)
        self.max_bytes: float = float("inf")
        self._socket = connection
        self._silence = silence
        self._buffer = bytearray()

    async def send(self, content: bytes) -> None:
        try:
            await asyncio.get_running_loop().sock_sendall(self._socket, _SIZE.pack(len(content)) + content)
        except OSError:
            raise Lost("it died") from None

    async def receive(self) -> bytes:
        (size,) = _SIZE.unpack(await self._take(_SIZE.size))
        if size > self.max_bytes:
            raise Lost("it sent a message that is too large")
        return await self._take(size)

    async def _take(self, size: int) -> bytes:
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
