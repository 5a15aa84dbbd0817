"""A server that is connected to again whenever the connection is lost."""

from __future__ import annotations

import asyncio
import difflib
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Any

import anyio
from mcp import MCPError, types

from wasm_sandbox import Tool, ToolError
from wasm_sandbox._support import BackgroundLoop, as_plain, backoff, shorten

from .answers import answer_of, error_text
from .endpoints import Endpoint
from .link import Link, NotSent
from .secrets import Secrets

# A connection belongs to one loop, and its tools are called from any.
_loop = BackgroundLoop()
# A connection that ends sooner counts as a failure, so that a server which crashes at once is started less often.
_STEADY_SECONDS = 30
_REFUSALS = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
_SAYS_WHETHER_MORE = ("additionalProperties", "unevaluatedProperties")
_MOST_COMPARED = 20


class Connection:
    """`on_listing` gets the tools whenever they differ from before. `on_state` gets what is wrong, or None once
    the server is connected. Both are called on the connections' own thread."""

    def __init__(
        self,
        server: Any,
        *,
        on_listing: Callable[[list[types.Tool]], None],
        on_state: Callable[[BaseException | None], None],
        connect_timeout: float | None,
        label: str = "The MCP server",
        secrets: Secrets | None = None,
        reads_linked_files: bool = False,
    ) -> None:
        self._endpoint = Endpoint(server)
        self._on_listing = on_listing
        self._on_state = on_state
        self._connect_timeout = connect_timeout
        self._label = label
        self._secrets = secrets or Secrets()
        self._reads_linked_files = reads_linked_files
        self._listing: dict[str, types.Tool] | None = None
        self._link = Link(self._endpoint, self._take_listing)
        self._is_wanted = asyncio.Event()
        self._is_closed = asyncio.Event()

    def open(self) -> None:
        self._running = _loop.submit(self._run())

    def close(self) -> Future[None]:
        """The future ends when a server that was started has ended too."""
        _loop.get().call_soon_threadsafe(self._is_closed.set)
        return self._running

    def tool(self, offered: types.Tool, **options: Any) -> Tool:
        async def call(**arguments: Any) -> Any:
            if is_silent:
                _refuse_misspelt(arguments, offered.input_schema.get("properties") or {})
            return await asyncio.wrap_future(_loop.submit(self._call(offered.name, as_plain(arguments))))

        schema, returns = self._secrets.hide_in_schema([offered.input_schema, offered.output_schema])
        is_silent = not any(key in schema for key in _SAYS_WHETHER_MORE)
        if is_silent:
            # That is JSON Schema's default, and not the gate's.
            schema = {**schema, "additionalProperties": True}
        description = self._secrets.hide(offered.description or "")
        return Tool(call, description=description, schema=schema, returns=returns, **options)

    def explain(self, problem: BaseException) -> str:
        """One line, with no secret in it."""
        return shorten(" ".join(self._secrets.hide(f"{type(problem).__name__}: {problem}").split()), 300)

    async def _run(self) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(self._keep_connected, group)
            await self._is_closed.wait()
            group.cancel_scope.cancel()
        # Calls may be waiting for a link that was never tried.
        self._link.lost.set()
        self._link.settled.set()

    async def _keep_connected(self, group: Any) -> None:
        failures = 0
        while True:
            link = self._link
            group.start_soon(link.hold, self._connect_timeout)
            await link.settled.wait()
            if self._link is link:
                self._is_wanted.clear()
            opened = time.monotonic()
            if link.was_open:
                self._on_state(None)
            await link.lost.wait()
            self._on_state(link.problem)
            if not self._endpoint.can_reconnect:
                self._is_closed.set()
                return
            failures = 0 if time.monotonic() - opened > _STEADY_SECONDS else failures + 1
            self._replace(link)
            with anyio.move_on_after(backoff(failures, first=0.25, factor=2, longest=60, jitter=0.2)):
                await self._is_wanted.wait()

    def _replace(self, lost: Link) -> None:
        if self._link is lost:
            self._link = Link(self._endpoint, self._take_listing)

    def _take_listing(self, tools: list[types.Tool]) -> None:
        if (listing := {item.name: item for item in tools}) != self._listing:
            self._on_listing(tools)
            self._listing = listing

    async def _open_link(self) -> Link:
        """The current link, or else the next."""
        if self._link.lost.is_set() and self._endpoint.can_reconnect and not self._is_closed.is_set():
            self._replace(self._link)
        link = self._link
        if not link.settled.is_set():
            self._is_wanted.set()
            await link.settled.wait()
        if self._is_closed.is_set():
            raise ToolError("The connection to the tool's MCP server is closed")
        if link.lost.is_set():
            raise self._not_made(link)
        return link

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        for _ in range(2):
            link = await self._open_link()
            if name not in (self._listing or ()):
                raise ToolError(f"{self._label} no longer offers {name}. The call was not made")
            try:
                result = await link.call(name, arguments)
            except NotSent:
                continue
            except Exception as error:
                raise self._failure(error) from None
            if result.is_error:
                raise ToolError(self._secrets.hide(error_text(result)) or f"{name} failed")
            return answer_of(result, await link.read_linked_files(result) if self._reads_linked_files else {})
        raise self._not_made(link)

    def _not_made(self, link: Link) -> ToolError:
        return ToolError(f"{self._label} cannot be reached ({self.explain(link.problem)}). The call was not made")

    def _failure(self, error: Exception) -> ToolError:
        text = f"{self._label} failed: {shorten(self._secrets.hide(str(error)), 2000) or type(error).__name__}"
        if isinstance(error, MCPError) and error.code in _REFUSALS:
            return ToolError(text)
        return ToolError(f"{text}. The call may have happened, so it was not repeated")


def _refuse_misspelt(given: Collection[str], declared: Collection[str]) -> None:
    """Most servers ignore an argument that they do not know, and would answer another question than was asked."""
    absent = {name[:64].lower(): name for name in declared if name not in given}
    for name in [name for name in given if name not in declared][:_MOST_COMPARED]:
        if near := difflib.get_close_matches(name[:64].lower(), absent, 1, cutoff=0.8):
            raise ToolError(
                f"The call was not made. There is no argument {name!r:.80}. Did you mean {absent[near[0]]!r}?"
            )
