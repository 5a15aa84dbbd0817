"""The client's WebSocket: httpx makes the connection, with its proxies and TLS, and `websockets` the frames."""

from __future__ import annotations

import asyncio
import base64
import os
from collections import deque
from contextlib import suppress

import httpcore
import httpx
from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side, State

from ...limits import MIB
from ..protocol import connection as line
from ..protocol.connection import Lost

_FAILURES = (httpcore.NetworkError, OSError)


def handshake_headers() -> dict[str, str]:
    key = base64.b64encode(os.urandom(16)).decode()
    return {"connection": "Upgrade", "upgrade": "websocket", "sec-websocket-version": "13", "sec-websocket-key": key}


class WebSocketLink:
    def __init__(self, response: httpx.Response, max_bytes: int) -> None:
        self._stream: httpcore.AsyncNetworkStream = response.extensions["network_stream"]
        self._protocol = Protocol(Side.CLIENT, max_size=max_bytes)
        self._writing = asyncio.Lock()
        self._pieces: list[bytes] = []
        self._messages: deque[bytes] = deque()

    async def send(self, content: bytes) -> None:
        if self._protocol.state is not State.OPEN:
            raise Lost("it closed the connection")
        self._protocol.send_binary(content)
        await self._write()

    async def _write(self) -> None:
        async with self._writing:
            try:
                while content := b"".join(self._protocol.data_to_send()):
                    await self._stream.write(content)
            except _FAILURES:
                raise Lost("the connection broke") from None

    async def receive(self) -> bytes:
        while not self._messages:
            if self._protocol.state is not State.OPEN:
                raise Lost("it closed the connection")
            await self._read()
        return self._messages.popleft()

    async def _read(self) -> None:
        try:
            content = await self._stream.read(MIB, line.SILENCE_SECONDS)
        except httpcore.TimeoutException:
            raise Lost("it stopped answering") from None
        except _FAILURES:
            content = b""
        if not content:
            raise Lost("the connection broke")
        self._protocol.receive_data(content)
        for frame in self._protocol.events_received():
            assert isinstance(frame, Frame)
            if frame.opcode in (Opcode.BINARY, Opcode.TEXT, Opcode.CONT):
                self._pieces.append(bytes(frame.data))
                if frame.fin:
                    self._messages.append(b"".join(self._pieces))
                    self._pieces.clear()
            elif not self._writing.locked():
                with suppress(Lost):
                    await self._write()  # a pong, or the echo of a close
