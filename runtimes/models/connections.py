"""Keeps the built-in clients' connections open between requests."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from contextvars import Context
from typing import NamedTuple, TypeVar

import httpx

from wasm_sandbox._support import off_loop, tls_context

from .request_loop import Emit, on_request_loop

T = TypeVar("T")
IDLE_SECONDS = 60.0
MAX_IDLE_CONNECTIONS = 64
_CONNECT_SECONDS = 10.0


class _Idle(NamedTuple):
    server: tuple[str, bytes]
    client: httpx.AsyncClient
    expiry: asyncio.TimerHandle


class _Pool:
    """Each httpx client here holds one connection. httpx's own pool closes an idle one only at a later request."""

    def __init__(self) -> None:
        self._idle: list[_Idle] = []
        self._closing: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def borrow(self, url: httpx.URL) -> AsyncIterator[httpx.AsyncClient]:
        server = url.scheme, url.netloc
        client = self._take(server) or httpx.AsyncClient(
            verify=await off_loop(tls_context),
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx.Limits(keepalive_expiry=IDLE_SECONDS),
        )
        try:
            yield client
        finally:
            # The next request may be another user's.
            client.cookies.clear()
            expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._close, client, context=Context())
            self._idle.append(_Idle(server, client, expiry))
            if len(self._idle) > MAX_IDLE_CONNECTIONS:
                self._close(self._idle[0].client)

    def _take(self, server: tuple[str, bytes]) -> httpx.AsyncClient | None:
        newest = next((idle.client for idle in reversed(self._idle) if idle.server == server), None)
        if newest is not None:
            self._remove(newest)
        return newest

    def _remove(self, client: httpx.AsyncClient) -> None:
        index = [idle.client for idle in self._idle].index(client)
        self._idle.pop(index).expiry.cancel()

    def _close(self, client: httpx.AsyncClient) -> None:
        self._remove(client)
        self._closing.add(task := asyncio.create_task(client.aclose()))
        task.add_done_callback(self._closing.discard)


# A forked child gets a new loop, and so a new pool. The old one stays untouched: its sockets are the parent's.
_pools: defaultdict[asyncio.AbstractEventLoop, _Pool] = defaultdict(_Pool)


async def exchange(request: httpx.Request, read: Callable[[httpx.Response, Emit], Awaitable[T]], on_text: Emit) -> T:
    """Sends the request, and gives what `read` makes of the response. What it emits goes to `on_text`, here."""

    async def work(emit: Emit) -> T:
        async with (
            _pools[asyncio.get_running_loop()].borrow(request.url) as client,
            aclosing(await _send(client, request)) as response,
        ):
            return await read(response, emit)

    return await on_request_loop(work, on_text)


async def _send(client: httpx.AsyncClient, request: httpx.Request) -> httpx.Response:
    is_new = False

    async def trace(event: str, _: object) -> None:
        nonlocal is_new
        is_new = is_new or ".connect_tcp." in event

    # This adds the client's usual headers and its timeouts.
    request = client.build_request(
        request.method, request.url, content=request.content, headers=request.headers, extensions={"trace": trace}
    )
    try:
        return await client.send(request, stream=True)
    except (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError):
        if is_new:
            raise
    # The server closed the idle connection just as it was used. Keeping it was our choice, so this costs no retry.
    return await client.send(request, stream=True)
