"""Tells clients that the list of tools has changed."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from ..upstream.servers import Servers
from .identity import Context, connection_of

MAX_SESSIONS = 1000
_SENDING_SECONDS = 5


class Changes:
    """Under the stateless protocol a client subscribes, through `listen`. Under the older one, each is told."""

    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self._bus = InMemorySubscriptionBus()
        self.listen = ListenHandler(self._bus)
        self._sessions: OrderedDict[str, ServerSession] = OrderedDict()

    def note_listing(self, context: Context) -> None:
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS and (connection := connection_of(context)):
            self._sessions[connection] = context.session
            self._sessions.move_to_end(connection)
            if len(self._sessions) > MAX_SESSIONS:
                self._sessions.popitem(last=False)

    @asynccontextmanager
    async def announcing(self) -> AsyncIterator[None]:
        loop, has_changed = asyncio.get_running_loop(), asyncio.Event()

        def on_change() -> None:
            with suppress(RuntimeError):  # the loop has ended
                loop.call_soon_threadsafe(has_changed.set)

        self._servers.on_change = on_change
        async with anyio.create_task_group() as group:
            group.start_soon(self._announce, has_changed)
            yield
            group.cancel_scope.cancel()

    async def _announce(self, has_changed: asyncio.Event) -> None:
        while True:
            await has_changed.wait()
            has_changed.clear()
            await self._bus.publish(ToolsListChanged())
            with anyio.move_on_after(_SENDING_SECONDS):
                told = [session.send_tool_list_changed() for session in self._sessions.values()]
                await asyncio.gather(*told, return_exceptions=True)
