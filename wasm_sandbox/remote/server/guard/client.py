"""One client's connection. It sits between the socket and uvicorn's protocol, whichever that is at the time."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import Literal

from ....limits import MIB
from .exchange import Exchange
from .pace import Pace
from .wire import Wire

Reason = Literal["no_request", "slow_request", "unread_answer", "silent", "crowded_out", "shutdown"]
_MAX_EARLY_BYTES = 64 << 10
_MAX_UNREAD_REPLY_BYTES = MIB
_LATE = b'{"detail":"The request did not arrive in time"}'
_LATE_ANSWER = (
    b"HTTP/1.1 408 Request Timeout\r\ncontent-type: application/json\r\nconnection: close\r\n"
    b"content-length: %d\r\n\r\n%b" % (len(_LATE), _LATE)
)


class Client(asyncio.Protocol):
    """Drops a client that keeps the server waiting. Time that the server itself takes, as for a run, never counts."""

    def __init__(
        self,
        make_protocol: Callable[[Client], asyncio.Protocol],
        timeout: float,
        on_drop: Callable[[Reason], object],
        on_close: Callable[[Client], object],
    ) -> None:
        self._make_protocol = make_protocol
        self._timeout = timeout
        self._on_drop = on_drop
        self._on_close = on_close
        self._loop = asyncio.get_running_loop()
        self.pace = Pace(timeout)
        self.exchange: Exchange | None = None
        # When it connected, or its last request with the token ended.
        self.idle_since = time.monotonic()
        self.is_open = False
        self._last_had_token = False
        # What came before the application asked for it. uvicorn would keep any amount of pipelined requests.
        self._early = b""
        self._is_writable = asyncio.Event()
        self._is_writable.set()
        self._unread_reply_bytes = 0
        self._silent_seconds = 0.0
        # Both as of the last check.
        self._received_bytes = 0
        self._sent_bytes = 0

    # What the event loop calls.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._wire = Wire(transport, self._make_protocol(self))
        self.is_open = True
        self._wire.protocol.connection_made(self._wire)

    def data_received(self, data: bytes) -> None:
        self._early += data
        self._pass_input_on()

    def eof_received(self) -> bool | None:
        return self._wire.protocol.eof_received()

    def pause_writing(self) -> None:
        self._is_writable.clear()
        self._wire.protocol.pause_writing()

    def resume_writing(self) -> None:
        self._is_writable.set()
        self._unread_reply_bytes = 0
        self._wire.protocol.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = False
        self._early = b""
        self._is_writable.set()
        self._on_close(self)
        self._wire.protocol.connection_lost(exc)

    def _pass_input_on(self) -> None:
        if self._early and not self._wire.is_closing() and (self.exchange is None or self.exchange.takes_input):
            data, self._early = self._early, b""
            self._received_bytes += len(data)
            written_before = self._wire.written_bytes
            self._wire.protocol.data_received(data)
            # uvicorn answers each of a WebSocket's pings at once, whether or not the client reads.
            if not self._is_writable.is_set():
                self._unread_reply_bytes += self._wire.written_bytes - written_before
                if self._unread_reply_bytes > _MAX_UNREAD_REPLY_BYTES:
                    self.drop("unread_answer")
        self._wire.hold_back(len(self._early) > _MAX_EARLY_BYTES)

    # What an exchange calls.

    def begin(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self._last_had_token = exchange.has_token
        self.restart_pace()

    def restart_pace(self) -> None:
        self.pace.restart()

    def offer_input(self) -> None:
        # Not at once, since uvicorn may already have what the application asks for.
        if self._early:
            self._loop.call_soon(self._pass_input_on)

    async def drain(self) -> None:
        try:
            await self._is_writable.wait()
        except asyncio.CancelledError:
            # The application has given up, so nothing would account for what is left in the buffer.
            if not self._is_writable.is_set():
                self.drop("unread_answer")
            raise

    def end(self, exchange: Exchange) -> None:
        # Not at once: a pipelined request that uvicorn already has must begin before it is given more.
        self._loop.call_soon(self._await_next_request, exchange)
        if exchange.has_token:
            self.idle_since = time.monotonic()

    def _await_next_request(self, ended: Exchange) -> None:
        if self.exchange is ended:
            self.exchange = None
            self.restart_pace()
            self._pass_input_on()

    # What the server calls.

    @property
    def is_upload_stalled(self) -> bool:
        return self.awaited() == "slow_request" and self.pace.is_stalled

    def drop_upload(self) -> None:
        self.drop("slow_request")

    @property
    def is_idle(self) -> bool:
        """Whether it has no request with the token under way, nor the end of such a request's answer."""
        return not (self._last_had_token and (self.exchange or self._wire.get_write_buffer_size()))

    def awaited(self) -> Reason | None:
        """What the client would be dropped for. None if the server does not wait for it."""
        if self._wire.get_write_buffer_size():
            return "unread_answer"
        if self.exchange is None:
            return "no_request"
        return "slow_request" if self.exchange.awaits_request else None

    def check(self, seconds: float) -> None:
        """Accounts for the `seconds` since the last check."""
        received, self._received_bytes = self._received_bytes, 0
        sent = self._wire.written_bytes - self._wire.get_write_buffer_size() - self._sent_bytes
        self._sent_bytes += sent
        awaited = self.awaited()
        self._silent_seconds = 0.0 if received or awaited else self._silent_seconds + seconds
        if awaited:
            # With the token, a client may finish sending a body that was refused, so that it gets to read why.
            self.pace.count(seconds, sent + (received if self._last_had_token else 0))
            if self.pace.is_too_slow:
                self.drop(awaited)
            return
        self.restart_pace()
        # A WebSocket is pinged once in each timeout, and has another in which to answer.
        if self.exchange is not None and self.exchange.is_websocket and self._silent_seconds > 2 * self._timeout:
            self.drop("silent")

    def drop(self, reason: Reason) -> None:
        """The application finds that the client has left."""
        if not self.is_open:
            return
        self._on_drop(reason)
        exchange = self.exchange
        if exchange and reason == "slow_request":
            exchange.is_given_up = True
        if reason == "slow_request" and exchange and not exchange.is_websocket and not exchange.has_begun_answer:
            self._wire.write(_LATE_ANSWER)
            # If not even this can be sent, the next check finds an unread answer.
            self._wire.close()
        else:
            self.is_open = False
            self._wire.abort()
