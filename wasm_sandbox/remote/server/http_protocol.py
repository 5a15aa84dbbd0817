"""uvicorn's fast HTTP/1.1, on httptools, with what uvicorn does only on the slower h11."""

from __future__ import annotations

import sys
from typing import Any

from httptools import HttpParserUpgrade
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from .guard.server import MAX_HEADERS, TOO_MANY_HEADERS

MAX_HEAD_BYTES = 64 * 1024
MAX_PIPELINED_REQUESTS = 1024
# A waiting request takes far more memory than its text, so only a few connections may have many.
_SHORT_PIPELINE, _MAX_LONG_PIPELINES = 16, 16


class HttpProtocol(HttpToolsProtocol):
    """Bounds what a client with no token can make the server hold, and leaves requests with `Upgrade` to h11.

    Java's client and `curl --http2` offer an upgrade to HTTP/2 with a plain POST. httptools would drop its body.
    """

    # What the parser has been given since it last finished a head or a piece of a body. It keeps all of that.
    _held_bytes = 0
    # Where the head of a request with `Upgrade` ended, in the data last received.
    _head_end: int | None = None
    # The request being answered. uvicorn's own `cycle` is the last one received.
    _current: RequestResponseCycle | None = None

    def data_received(self, data: bytes) -> None:
        self._held_bytes += len(data)
        super().data_received(data)
        if self.transport.is_closing():
            return
        if self._held_bytes > MAX_HEAD_BYTES:
            self.send_400_response(f"The request's headers are over {MAX_HEAD_BYTES:,} bytes.")
        elif len(self.headers or ()) > MAX_HEADERS:
            self.send_400_response(TOO_MANY_HEADERS)
        elif self._head_end is not None and (rest := data[self._head_end :]):
            self.transport.get_protocol().data_received(rest)  # type: ignore[attr-defined]

    def on_headers_complete(self) -> None:
        """An exception here gives the client 400."""
        self._held_bytes = 0
        if len(self.headers) > MAX_HEADERS:
            raise ValueError(TOO_MANY_HEADERS)
        if self._is_pipeline_full():
            raise ValueError("too many requests are waiting")
        if self.parser.should_upgrade() and self.cycle and not self.cycle.response_complete:
            raise ValueError("h11 would answer this request ahead of an earlier one")
        super().on_headers_complete()

    def _is_pipeline_full(self) -> bool:
        if len(self.pipeline) == _SHORT_PIPELINE:
            pipelines = (other.pipeline for other in self.connections if isinstance(other, HttpProtocol))
            return sum(len(pipeline) > _SHORT_PIPELINE for pipeline in pipelines) >= _MAX_LONG_PIPELINES
        return len(self.pipeline) >= MAX_PIPELINED_REQUESTS

    def on_body(self, body: bytes) -> None:
        self._held_bytes = 0
        super().on_body(body)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._current = cycle
        super()._start_asgi_task(cycle, app)

    def connection_lost(self, exc: Exception | None) -> None:
        """Tells the request being answered, so that its guest is stopped."""
        self.cycle = self._current or self.cycle
        super().connection_lost(exc)

    def _should_upgrade(self) -> bool:
        return True

    def handle_websocket_upgrade(self) -> None:
        """Gives h11 the connection and the request's head. uvicorn calls this while it handles the parser's signal."""
        if isinstance(upgrade := sys.exception(), HttpParserUpgrade):
            self._head_end = upgrade.args[0]
        self.ws_protocol_class = H11Protocol
        super().handle_websocket_upgrade()
