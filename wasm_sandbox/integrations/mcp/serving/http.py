"""The application that serves streamable HTTP at /mcp, to those who have the token."""

from __future__ import annotations

import ipaddress
from typing import Any

from mcp.server.lowlevel import Server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from wasm_sandbox._support import has_token

from .changes import MAX_SESSIONS
from .large import LargeTransfers

_IDLE_SECONDS = 30 * 60
_LOCAL_NAMES = ("localhost", "127.0.0.1", "[::1]")


def http_app(server: Server[Any], address: str, *, token: str, max_request_bytes: int) -> ASGIApp:
    """`address` is the IP address that it is served on."""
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
    return _requiring(token, LargeTransfers(app))


def is_listening(scope: Scope) -> bool:
    """Whether a request only waits for notifications. Its client can open such a stream again, and loses no call."""
    return scope["method"] == "GET" or Headers(scope=scope).get("mcp-method") == "subscriptions/listen"


def _requiring(token: str, app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and not has_token(token, Headers(scope=scope).get("authorization", "")):
            detail = {"detail": "The token is missing or wrong. Send the header Authorization: Bearer TOKEN"}
            return await JSONResponse(detail, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        await app(scope, receive, send)

    return guarded
