"""The tools of an MCP server, as `Tool`s."""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

import anyio
from mcp import Client, MCPError, types

from wasm_sandbox import SetupError, Tool, ToolError, UsageError
from wasm_sandbox._support import BackgroundLoop, as_plain, check_duration

from ..code import guarded

# A connection belongs to one loop, and its tools are called from any.
_loop = BackgroundLoop()
_log = logging.getLogger("wasm_sandbox")


class MCPTools:
    """`with` or `async with` connects, and gives the server's tools. `server` is a `mcp.Client`, or what one takes."""

    def __init__(
        self,
        server: Any,
        *,
        prefix: str = "",
        user: str | None = None,
        needs_approval: bool | Iterable[str] = False,
        timeout: float | None = None,
        connect_timeout: float | None = 60,
    ) -> None:
        check_duration("connect_timeout", connect_timeout)
        self._options: dict[str, Any] = {"user": user, "timeout": timeout}
        Tool(dict, name=f"{prefix}tool", schema={}, **self._options)  # raises now for a bad option
        self._client = server if isinstance(server, Client) else Client(server)
        self._prefix, self._needs_approval, self._connect_timeout = prefix, needs_approval, connect_timeout
        self._holding: Future[None] | None = None
        self._is_open = False
        self._done = asyncio.Event()

    def __enter__(self) -> list[Tool]:
        listed = self._connect()
        try:
            return listed.result()
        except BaseException:
            self._disconnect()
            raise

    async def __aenter__(self) -> list[Tool]:
        listed = self._connect()
        try:
            return await asyncio.wrap_future(listed)
        except BaseException:
            self._disconnect()
            raise

    def __exit__(self, *_: object) -> None:
        self._disconnect().result()

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(asyncio.wrap_future(self._disconnect()))

    def _connect(self) -> Future[list[Tool]]:
        if self._holding is not None:
            raise UsageError("An MCPTools connects once. Make another")
        listed: Future[list[Tool]] = Future()
        listed.set_running_or_notify_cancel()
        self._holding = _loop.submit(self._hold(listed))
        return listed

    def _disconnect(self) -> Future[None]:
        assert self._holding is not None
        _loop.get().call_soon_threadsafe(self._done.set)
        return self._holding

    async def _hold(self, listed: Future[list[Tool]]) -> None:
        """The SDK wants one task to open and close a client."""
        problem: Exception = TimeoutError(f"it did not list its tools within {self._connect_timeout} s")
        try:
            with anyio.move_on_after(self._connect_timeout) as scope:
                async with self._client:
                    tools = await self._list()
                    scope.deadline, self._is_open = math.inf, True
                    listed.set_result(tools)
                    await self._done.wait()
                    self._is_open = False
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            problem = error
            if listed.done():
                _log.warning("The connection to an MCP server ended with %r", error)
        self._is_open = False
        if not listed.done():
            failure = SetupError(f"Cannot use the MCP server: {type(problem).__name__}: {problem}")
            listed.set_exception(problem if isinstance(problem, UsageError) else failure)

    async def _list(self) -> list[Tool]:
        page = await self._client.list_tools()
        offered = list(page.tools)
        while page.next_cursor:
            page = await self._client.list_tools(cursor=page.next_cursor)
            offered += page.tools
        tools, held = [], guarded(self._needs_approval, [item.name for item in offered])
        for item in offered:
            try:
                tools.append(self._wrap(item, item.name in held))
            except UsageError as error:
                _log.warning("The MCP tool %r is left out: %r", item.name, str(error))
        return tools

    def _wrap(self, offered: types.Tool, needs_approval: bool) -> Tool:
        async def call(**arguments: Any) -> Any:
            return await asyncio.wrap_future(_loop.submit(self._call(offered.name, as_plain(arguments))))

        return Tool(
            call,
            name=self._prefix + offered.name,
            description=offered.description or "",
            schema=offered.input_schema,
            returns=offered.output_schema,
            needs_approval=needs_approval,
            **self._options,
        )

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        if not self._is_open:
            raise ToolError("The connection to the tool's MCP server is closed")
        try:
            result = await self._client.call_tool(name, arguments)
        except MCPError as error:
            raise ToolError(f"The MCP server failed: {error}") from None
        parts = [_as_data(block) for block in result.content]
        if result.is_error:
            raise ToolError("\n".join(part for part in parts if isinstance(part, str)) or f"{name} failed")
        if result.structured_content is not None:
            return result.structured_content
        return parts[0] if len(parts) == 1 else parts or None


def _as_data(block: types.ContentBlock) -> Any:
    if isinstance(block, types.TextContent):
        return block.text
    return block.model_dump(mode="json", by_alias=True, exclude_none=True)
