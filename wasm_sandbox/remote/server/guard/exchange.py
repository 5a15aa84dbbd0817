"""One request and its answer, or one WebSocket, as the application goes through it."""

from __future__ import annotations

from typing import Protocol

from starlette.types import Message, Receive, Scope, Send

# Where a request's scope has its exchange.
EXCHANGE = "wasm_sandbox.exchange"
_SMALL_BYTES = 32 << 10
_PIECE_BYTES = 256 << 10


class Peer(Protocol):
    """What an exchange needs of its connection."""

    @property
    def is_upload_stalled(self) -> bool: ...

    def drop_upload(self) -> None: ...

    def offer_input(self) -> None: ...

    async def drain(self) -> None: ...

    def end(self, exchange: Exchange) -> None: ...

    def restart_pace(self) -> None: ...


class Exchange:
    """Wraps ASGI's `receive` and `send`. A `send` returns only when the client has taken nearly all of it.

    So what an application holds while it answers, such as a place, also bounds the answers that nobody reads.
    """

    def __init__(self, peer: Peer, scope: Scope, receive: Receive, send: Send, *, has_token: bool) -> None:
        self.peer = peer
        self._receive = receive
        self._send = send
        self.has_token = has_token
        self.is_websocket = scope["type"] == "websocket"
        self.scope = scope
        self.has_begun_answer = False
        self.is_given_up = False
        self._is_receiving = False
        # A WebSocket's request is its first message.
        self._has_whole_request = False

    @property
    def awaits_request(self) -> bool:
        return self._is_receiving and not self._has_whole_request

    @property
    def takes_input(self) -> bool:
        """After an HTTP request's body, `receive` only waits for the client to leave."""
        return self._is_receiving and (self.is_websocket or not self._has_whole_request)

    async def receive(self) -> Message:
        self._is_receiving = True
        self.peer.offer_input()
        try:
            message = await self._receive()
        finally:
            self._is_receiving = False
        if self.is_given_up:
            # The client was told that its request came too late, so it must not run, even if its end has just arrived.
            return {"type": "websocket.disconnect" if self.is_websocket else "http.disconnect", "code": 1006}
        if not self._has_whole_request and message["type"] != "websocket.connect" and not message.get("more_body"):
            self._has_whole_request = True
            self.peer.restart_pace()
        return message

    async def send(self, message: Message) -> None:
        self.has_begun_answer = True
        is_body = message["type"] == "http.response.body"
        if is_body and len(body := message.get("body", b"")) > _SMALL_BYTES:
            # In pieces, so that neither uvicorn nor the event loop copies the whole.
            for start in range(0, len(body), _PIECE_BYTES):
                await self._send({**message, "body": body[start : start + _PIECE_BYTES], "more_body": True})
                await self.peer.drain()
            message = {**message, "body": b""}
        await self._send(message)
        if is_body and not message.get("more_body"):
            # No wait here: uvicorn now starts any pipelined request, which may need this one's place.
            self.peer.end(self)
        else:
            await self.peer.drain()
