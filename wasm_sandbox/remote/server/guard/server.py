"""uvicorn's server, with every connection guarded."""

from __future__ import annotations

import asyncio
import math
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any

import uvicorn
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ....errors import SetupError
from .client import Client, Reason
from .clients import Clients, room_for_connections
from .exchange import EXCHANGE, Exchange

# Parsed, short headers take thirty times their size, for as long as their connection is kept.
MAX_HEADERS = 256
TOO_MANY_HEADERS = f"The request has over {MAX_HEADERS} headers."
_BACKLOG = 2048
# After this, uvicorn cancels the requests that are left.
_SHUTDOWN_SECONDS = 2
# Where a request's scope has its connection.
_CLIENT = "wasm_sandbox.client"


def listen(host: str, port: int, *, takes_both_families: bool = False) -> socket.socket:
    """With `takes_both_families`, `::` is reached over IPv4 too."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        is_dual = takes_both_families and family == socket.AF_INET6 and socket.has_dualstack_ipv6()
        return socket.create_server(address, family=family, backlog=_BACKLOG, dualstack_ipv6=is_dual)
    except (OSError, UnicodeError) as error:
        raise SetupError(f"Cannot listen on {host}:{port}: {error}") from error


class GuardedServer(uvicorn.Server):
    def __init__(
        self,
        app: ASGIApp,
        listener: socket.socket,
        *,
        has_token: Callable[[str], bool],
        client_timeout: float | None,
        places: int = 0,
        on_drop: Callable[[Reason], object] = lambda reason: None,
        is_listening: Callable[[Scope], bool] = lambda scope: False,
        **options: Any,
    ) -> None:
        """`has_token` is given a request's Authorization header. `options` are uvicorn's.

        `is_listening` tells the requests that only wait for events. They may be dropped when there is no other room.
        """
        config = uvicorn.Config(
            self._answer,
            interface="asgi3",
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            ws_ping_interval=client_timeout,
            # uvicorn's limit would cut off a slow client, which cannot answer in the middle of a large message.
            ws_ping_timeout=None,
            **options,
        )
        super().__init__(config)
        self._app = app
        self._listener = listener
        self._has_token = has_token
        most, timeout = room_for_connections(places), client_timeout or math.inf
        self._clients = Clients(self._make_protocol, most, timeout, on_drop, is_listening)

    def run_until_signal(self, host: str, path: str = "") -> None:
        """`host` and `path` are for the URL that it prints."""
        # uvicorn raises the signal again once it has stopped, and a clean stop should exit with 0.
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "should_exit", True))
        shown = f"[{host}]" if ":" in host else host
        print(f"Serving on http://{shown}:{self._listener.getsockname()[1]}{path}", file=sys.stderr, flush=True)
        # It is given no socket, since it would accept any number of connections.
        self.run(sockets=[])

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._accepting = asyncio.create_task(self._clients.accept(self._listener))
        self._watching = asyncio.create_task(self._clients.watch())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        self._listener.close()
        # Their requests then end by themselves, and need not be cancelled.
        asyncio.get_running_loop().call_later(_SHUTDOWN_SECONDS * 0.75, self._clients.drop_awaited)
        await super().shutdown(sockets)
        self._watching.cancel()

    def _make_protocol(self, client: Client) -> asyncio.Protocol:
        make: Callable[..., asyncio.Protocol] = self.config.http_protocol_class
        return make(
            config=self.config, server_state=self.server_state, app_state={**self.lifespan.state, _CLIENT: client}
        )

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        client: Client = scope["state"].pop(_CLIENT)
        authorization = next((value for name, value in scope["headers"] if name == b"authorization"), b"")
        exchange = Exchange(client, scope, receive, send, has_token=self._has_token(authorization.decode("latin-1")))
        client.begin(exchange)
        scope[EXCHANGE] = exchange
        app = self._app
        if len(scope["headers"]) > MAX_HEADERS:
            app = PlainTextResponse(TOO_MANY_HEADERS, 400, {"connection": "close"})
        try:
            await app(scope, exchange.receive, exchange.send)
        finally:
            # The two refer to each other, and would wait for the garbage collector.
            del scope[EXCHANGE]
            client.end(exchange)
