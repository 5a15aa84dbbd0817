"""The tools of an MCP server, as `Tool`s."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from mcp import types

from wasm_sandbox import SetupError, Tool, UsageError
from wasm_sandbox._support import check_duration

from ..code import guarded
from .upstream.connection import Connection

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
        self._prefix = prefix
        self._needs_approval = needs_approval
        self._guarded: set[str] | None = None
        self._tools: list[Tool] = []
        self._listed: Future[list[Tool]] = Future()
        self._connection = Connection(
            server, on_listing=self._take_listing, on_state=self._take_state, connect_timeout=connect_timeout
        )

    @property
    def tools(self) -> list[Tool]:
        """What the server offers now. The list that `with` gave does not change."""
        return list(self._tools)

    def __enter__(self) -> list[Tool]:
        self._connect()
        try:
            return self._listed.result()
        except BaseException:
            self._connection.close()
            raise

    async def __aenter__(self) -> list[Tool]:
        self._connect()
        try:
            return await asyncio.wrap_future(self._listed)
        except BaseException:
            self._connection.close()
            raise

    def __exit__(self, *_: object) -> None:
        self._connection.close().result()

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(asyncio.wrap_future(self._connection.close()))

    def _connect(self) -> None:
        if self._listed.running() or self._listed.done():
            raise UsageError("An MCPTools connects once. Make another")
        self._listed.set_running_or_notify_cancel()
        self._connection.open()

    def _take_state(self, problem: BaseException | None) -> None:
        if self._listed.done():
            if problem is not None:
                _log.warning("An MCP server is not connected: %s", self._connection.explain(problem))
        elif problem is None:
            self._listed.set_result(self.tools)
        else:
            failure = SetupError(f"Cannot use the MCP server: {self._connection.explain(problem)}")
            self._listed.set_exception(problem if isinstance(problem, UsageError) else failure)

    def _take_listing(self, listing: list[types.Tool]) -> None:
        if self._guarded is None:
            self._guarded = guarded(self._needs_approval, [item.name for item in listing])
        tools = []
        for item in listing:
            is_guarded = self._needs_approval is True or item.name in self._guarded
            try:
                name = self._prefix + item.name
                tools.append(self._connection.tool(item, name=name, needs_approval=is_guarded, **self._options))
            except UsageError as error:
                _log.warning("The MCP tool %r is left out: %r", item.name, str(error))
        self._tools = tools
