"""One connection to a server, from its handshake to its end."""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from .endpoints import Endpoint, NotAuthorized

MAX_PAGES, MAX_TOOLS = 1_000, 20_000
_LISTING_SECONDS = 60
_MAX_LINKS, _MAX_LINKED_BYTES, _LINKS_SECONDS = 10, 8 << 20, 5
# An HTTP server can restart, with other tools, and tell nobody.
_HTTP_CHECK_SECONDS = 60
_BEFORE_SENDING = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, NotAuthorized)
_log = logging.getLogger("wasm_sandbox")
# The methods that the server has answered for the call under way. One call can take several requests.
_answered: ContextVar[list[str]] = ContextVar("answered")


class NotSent(Exception):
    """The call surely did not happen."""


class Link:
    def __init__(self, endpoint: Endpoint, on_listing: Callable[[list[types.Tool]], None]) -> None:
        self._endpoint = endpoint
        self._on_listing = on_listing
        # Set once it is open, or has failed to open.
        self.settled = asyncio.Event()
        self.lost = asyncio.Event()
        self.was_open = False
        self.problem: BaseException = ConnectionError("the server closed the connection")
        self._is_stale = asyncio.Event()
        self._calls = 0
        self._is_idle = asyncio.Event()
        self._is_idle.set()

    async def hold(self, connect_timeout: float | None) -> None:
        """The SDK wants one task to open and close a client."""
        try:
            self._client = self._new_client()
            with anyio.move_on_after(connect_timeout) as scope:
                async with self._client, anyio.create_task_group() as group:
                    self._on_listing(await self._list())
                    scope.deadline, self.was_open = math.inf, True
                    self.settled.set()
                    group.start_soon(self._follow_changes)
                    group.start_soon(self._subscribe)
                    await self.lost.wait()
                    # Calls that are under way may still get their answers.
                    await self._is_idle.wait()
                    group.cancel_scope.cancel()
            if not self.was_open:
                self.problem = TimeoutError(f"it did not list its tools within {connect_timeout} s")
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            self.problem = error
        finally:
            self.lost.set()
            self.settled.set()

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        answered: list[str] = []
        _answered.set(answered)
        self._calls += 1
        self._is_idle.clear()
        try:
            return await self._client.call_tool(name, arguments)
        except MCPError as error:
            if not answered and _was_not_sent(error):
                self._lose(error)
                raise NotSent from None
            if self._endpoint.is_streamable_http:
                # Servers say in many ways that they have lost our session. A listing shows whether it still works.
                self._is_stale.set()
            raise
        finally:
            self._calls -= 1
            if not self._calls:
                self._is_idle.set()

    async def read_linked_files(self, result: types.CallToolResult) -> dict[str, Any]:
        """The code cannot ask for them itself. The call has succeeded, so a file that cannot be had stays a link."""
        links = [block for block in result.content if isinstance(block, types.ResourceLink)]
        files: dict[str, Any] = {}
        room = _MAX_LINKED_BYTES
        with anyio.move_on_after(_LINKS_SECONDS):
            for link in links[:_MAX_LINKS]:
                if (link.size or 0) > room:
                    continue
                with suppress(Exception):
                    (file,) = (await self._client.read_resource(link.uri)).contents
                    if (size := len(file.model_dump_json().encode())) <= room:
                        files[link.uri] = file
                        room -= size
        return files

    def _lose(self, problem: BaseException) -> None:
        self.problem = problem
        self.lost.set()

    def _new_client(self) -> Client:
        client = self._endpoint.client(on_end=self.lost.set)
        users_handler = client.message_handler

        async def on_message(message: Any) -> None:
            if isinstance(message, types.ToolListChangedNotification):
                self._is_stale.set()
            if users_handler is not None:
                await users_handler(message)

        client.message_handler = on_message
        client.middleware = [*(client.middleware or ()), _note_answer]
        return client

    async def _list(self) -> list[types.Tool]:
        tools: dict[str, types.Tool] = {}
        cursor: str | None = None
        seen: set[str] = set()
        while True:
            page = await self._client.list_tools(cursor=cursor, cache_mode="bypass")
            tools |= {item.name: item for item in page.tools}
            cursor = page.next_cursor
            if not cursor or cursor in seen:
                return list(tools.values())
            seen.add(cursor)
            if len(seen) >= MAX_PAGES or len(tools) > MAX_TOOLS:
                raise ValueError(f"its list of tools goes on past {MAX_PAGES:,} pages or {MAX_TOOLS:,} tools")

    async def _follow_changes(self) -> None:
        while not self.lost.is_set():
            with anyio.move_on_after(_HTTP_CHECK_SECONDS if self._endpoint.is_streamable_http else None):
                await self._is_stale.wait()
            self._is_stale.clear()
            try:
                with anyio.fail_after(_LISTING_SECONDS):
                    listing = await self._list()
            except Exception as error:
                if self._endpoint.is_streamable_http:
                    self._lose(error)
                elif not self.lost.is_set():
                    # To start a living process again would lose its state.
                    _log.warning("An MCP server did not list its changed tools: %s", type(error).__name__)
            else:
                if not self.lost.is_set():
                    self._on_listing(listing)
            # A server may announce a change with every listing.
            await anyio.sleep(0.2)

    async def _subscribe(self) -> None:
        """Under the stateless protocol, a server tells of changes only when asked to."""
        tools = self._client.server_capabilities.tools
        if self._client.protocol_version not in MODERN_PROTOCOL_VERSIONS or not (tools and tools.list_changed):
            return
        while True:
            pause = _HTTP_CHECK_SECONDS
            with suppress(Exception):
                async with self._client.listen(tools_list_changed=True) as changes:
                    pause = 1
                    # A change from before the subscription is not sent.
                    self._is_stale.set()
                    async for _ in changes:
                        self._is_stale.set()
            self._is_stale.set()
            await anyio.sleep(pause)


async def _note_answer(message: Any, call_next: Any) -> Any:
    answer = await call_next(message)
    _answered.get([]).append(message.method)
    return answer


def _was_not_sent(error: MCPError) -> bool:
    # A failure to resume an answer's stream has the same causes, under another message.
    is_the_request = isinstance(error, ConnectionClosedError) and error.message.startswith("HTTP request failed")
    return isinstance(error, SessionNotFoundError) or (is_the_request and isinstance(error.__cause__, _BEFORE_SENDING))
