"""Makes a client for each connection to a server, since the SDK's can be opened only once."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import anyio
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.lowlevel import Server
from mcp.server.mcpserver import MCPServer

# The SDK's 1 MiB is less than a screenshot.
_MAX_EVENT_BYTES = 64 << 20
_TIMEOUT = httpx2.Timeout(30, read=300)


@dataclass(frozen=True)
class Remote:
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    is_sse: bool = False


class NotAuthorized(httpx2.RequestError):
    """HTTP 401 or 403, which the SDK would report as it does any other status."""


class Endpoint:
    """`server` is a `Remote`, a `mcp.Client`, or what one takes."""

    def __init__(self, server: Any) -> None:
        self._template = server if isinstance(server, Client) else None
        self._server = server.server if isinstance(server, Client) else server
        self._auth = server.auth if isinstance(server, Client) else None
        if isinstance(self._server, str):
            self._server = Remote(self._server)
        # Nothing tells of the end of such a connection. It shows only when a request fails.
        self.is_streamable_http = isinstance(self._server, Remote) and not self._server.is_sse
        self.can_reconnect = isinstance(self._server, Remote | StdioServerParameters | Server | MCPServer)

    def client(self, on_end: Callable[[], None]) -> Client:
        """An unopened client. `on_end` is called if the server closes its side."""
        server = self._server
        if not isinstance(server, Server | MCPServer):
            server = _watched(self._transport(), on_end)
        if self._template is None:
            return Client(server)
        return replace(self._template, server=server, auth=None, keep_open_on_network_error=False)

    def _transport(self) -> Any:
        server = self._server
        if isinstance(server, StdioServerParameters):
            return stdio_client(server, sys.__stderr__ or sys.stderr)
        if not isinstance(server, Remote):
            return server
        if server.is_sse:
            return sse_client(server.url, dict(server.headers), max_sse_event_size=_MAX_EVENT_BYTES)
        return self._streamable_http(server)

    @asynccontextmanager
    async def _streamable_http(self, remote: Remote) -> AsyncIterator[Any]:
        # An `auth` must see the 401 itself, to log in.
        hooks = {} if self._auth else {"response": [_raise_if_not_authorized]}
        async with (
            httpx2.AsyncClient(headers=remote.headers, auth=self._auth, timeout=_TIMEOUT, event_hooks=hooks) as http,
            streamable_http_client(
                remote.url, http_client=http, max_sse_event_size=_MAX_EVENT_BYTES, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams


async def _raise_if_not_authorized(response: httpx2.Response) -> None:
    if response.status_code in (401, 403):
        raise NotAuthorized(f"HTTP {response.status_code}")


@asynccontextmanager
async def _watched(transport: Any, on_end: Callable[[], None]) -> AsyncIterator[Any]:
    """The SDK does not tell when a connection ends, and fails a call made later as it does one that was under way."""
    relayed, received = anyio.create_memory_object_stream[Any]()

    async def relay(reading: Any) -> None:
        with relayed:
            try:
                async for message in reading:
                    await relayed.send(message)
            except (anyio.BrokenResourceError, anyio.ClosedResourceError):
                pass
            on_end()

    with relayed, received:
        async with transport as (reading, writing), anyio.create_task_group() as group:
            group.start_soon(relay, reading)
            yield received, writing
            group.cancel_scope.cancel()
