"""The client's WebSocket. httpx connects, with its proxies and TLS. `websockets` does the handshake and the frames."""

from __future__ import annotations

import asyncio
from collections import deque
from contextlib import suppress

import httpcore
import httpx
from websockets import ClientProtocol, Frame, Headers, InvalidHandshake, Opcode, Response, State
from websockets.uri import parse_uri

from ...limits import MIB
from ..protocol import connection
from ..protocol.connection import Lost

_FAILURES = (httpcore.NetworkError, OSError)
_HANDSHAKE_ANSWER = ("connection", "upgrade", "sec-websocket-accept")


class WebSocketLink:
    """Send a GET with `handshake_headers`, and give its answer to `open`. The link then carries whole messages."""

    _stream: httpcore.AsyncNetworkStream

    def __init__(self, max_bytes: int) -> None:
        # httpx names the host and parses the server's answer, so the protocol needs no URL and starts at the frames.
        self._protocol = ClientProtocol(parse_uri("ws://unused"), state=State.OPEN, max_size=max_bytes)
        self._writing = asyncio.Lock()
        self._pieces: list[bytes] = []
        self._messages: deque[bytes] = deque()

    def handshake_headers(self) -> dict[str, str]:
        return {name: value for name, value in self._protocol.connect().headers.items() if name != "host"}

    def open(self, answer: httpx.Response) -> None:
        try:
            headers = Headers(item for item in answer.headers.multi_items() if item[0] in _HANDSHAKE_ANSWER)
            self._protocol.process_response(Response(answer.status_code, answer.reason_phrase, headers))
        except InvalidHandshake as error:
            raise Lost(f"its handshake is wrong: {error}") from None
        self._stream = answer.extensions["network_stream"]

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
            content = await self._stream.read(MIB, connection.SILENCE_SECONDS)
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
