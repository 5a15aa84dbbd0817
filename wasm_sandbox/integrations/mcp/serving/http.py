"""Serves streamable HTTP at /mcp, to those who have the token."""

from __future__ import annotations

import hmac
import ipaddress
import signal
import socket
import sys
from typing import Any

import uvicorn
from mcp.server.lowlevel import Server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from wasm_sandbox import SetupError

from .changes import MAX_SESSIONS

_IDLE_SECONDS = 30 * 60
_LOCAL_NAMES = ("localhost", "127.0.0.1", "[::1]")


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise SetupError(f"Cannot listen on {host}:{port}: {error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_http(server: Server[Any], listener: socket.socket, *, token: str, max_request_bytes: int) -> None:
    address, port = listener.getsockname()[:2]
    host = f"[{address}]" if ":" in address else address
    hosts = [name + any_port for name in (*_LOCAL_NAMES, host) for any_port in ("", ":*")]
    security = TransportSecuritySettings(
        # On another address, the names that lead here are not known.
        validate_host=ipaddress.ip_address(address).is_loopback,
        allowed_hosts=hosts,
        allowed_origins=[f"http://{name}" for name in hosts],
    )
    app = server.streamable_http_app(
        transport_security=security,
        max_request_body_size=max_request_bytes,
        session_idle_timeout=_IDLE_SECONDS,
        max_sessions=MAX_SESSIONS,
    )
    config = uvicorn.Config(
        _requiring(token, app),
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    http = uvicorn.Server(config)
    # uvicorn raises the signal again once it has stopped, and the other servers have yet to be ended then.
    signal.signal(signal.SIGTERM, lambda *_: setattr(http, "should_exit", True))
    print(f"Serving on http://{host}:{port}/mcp", file=sys.stderr, flush=True)
    http.run([listener])


def _requiring(token: str, app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), token.encode()):
                detail = {"detail": "The token is missing or wrong. Send the header Authorization: Bearer TOKEN"}
                return await JSONResponse(detail, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        await app(scope, receive, send)

    return guarded
