"""All of a server's connections, and who has to go when there are too many."""

from __future__ import annotations

import asyncio
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from starlette.types import Scope

from .client import Client, Reason

# Beside those that hold a place.
_MAX_CONNECTIONS = 4096
# A new connection has this long to show the token, before it can be crowded out.
_GRACE_SECONDS = 0.1
_STALLED_SECONDS = 1.0
_MAX_UNSENT_BYTES = 64 << 10
# A Python that was built for old systems, as conda's is, lacks the name, though Linux has the option.
_LIMIT_UNSENT = getattr(socket, "TCP_NOTSENT_LOWAT", 25 if sys.platform == "linux" else None)


def room_for_connections(places: int) -> int:
    """Raises the limit on descriptors if need be, and leaves a quarter of them for stores, mounts and logs."""
    wanted = _MAX_CONNECTIONS + places
    if sys.platform == "win32":
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = (wanted + 16) * 4 // 3
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return wanted
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (needed if hard == resource.RLIM_INFINITY else min(needed, hard), hard)
        )
    return max(resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4 - 16, 4)


class Clients:
    def __init__(
        self,
        make_protocol: Callable[[Client], asyncio.Protocol],
        most: int,
        timeout: float,
        on_drop: Callable[[Reason], object],
        is_listening: Callable[[Scope], bool],
    ) -> None:
        self._make_protocol = make_protocol
        self._most = most
        self._timeout = timeout
        self._on_drop = on_drop
        self._is_listening = is_listening
        self._all: set[Client] = set()
        self._connecting: set[asyncio.Task[None]] = set()

    async def accept(self, listener: socket.socket) -> None:
        """While there is no room, new connections wait in the kernel's queue, where they take no descriptor."""
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        while True:
            try:
                accepted, _ = await loop.sock_accept(listener)
            except ConnectionError:
                continue
            except OSError:
                # Something else has used up the descriptors.
                await self._make_room()
                await asyncio.sleep(_GRACE_SECONDS)
                continue
            try:
                while len(self._all) >= self._most:
                    await self._make_room()
            except asyncio.CancelledError:
                accepted.close()
                raise
            client = Client(self._make_protocol, self._timeout, self._on_drop, self._all.discard)
            self._all.add(client)
            task = loop.create_task(self._connect(accepted, client))
            self._connecting.add(task)
            task.add_done_callback(self._connecting.discard)

    async def _connect(self, accepted: socket.socket, client: Client) -> None:
        try:
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # The kernel would take megabytes of an answer at a time, and a slow reader would seem to stand still.
            if _LIMIT_UNSENT is not None:
                with suppress(OSError):
                    accepted.setsockopt(socket.IPPROTO_TCP, _LIMIT_UNSENT, _MAX_UNSENT_BYTES)
            await asyncio.get_running_loop().connect_accepted_socket(lambda: client, accepted)
        except OSError:
            accepted.close()
            self._all.discard(client)

    async def _make_room(self) -> None:
        """Drops those that will be missed least. A run, or a transfer that keeps up, is never among them."""
        leaving = self._idle()
        if not leaving:
            await asyncio.sleep(_GRACE_SECONDS)
            if len(self._all) < self._most:
                return
            leaving = self._idle() or self._stalled() or self._listening()
        # Several at once, so that a flood does not cost a search for each connection.
        for client in leaving[: 1 + self._most // 16]:
            client.drop("crowded_out")
        await asyncio.sleep(0)

    def _idle(self) -> list[Client]:
        latest = time.monotonic() - _GRACE_SECONDS
        idle = [client for client in self._open() if client.is_idle and client.idle_since < latest]
        return sorted(idle, key=lambda client: client.idle_since)

    def _stalled(self) -> list[Client]:
        stalled = [client for client in self._open() if client.pace.seconds_behind > _STALLED_SECONDS]
        return sorted(stalled, key=lambda client: -client.pace.seconds_behind)

    def _listening(self) -> list[Client]:
        return [client for client in self._open() if client.exchange and self._is_listening(client.exchange.scope)]

    def _open(self) -> list[Client]:
        return [client for client in self._all if client.is_open]

    async def watch(self) -> None:
        interval = min(0.25, self._timeout / 10)
        while True:
            await asyncio.sleep(interval)
            # Not the time that has really passed: a server that was held up must not blame its clients.
            for client in self._open():
                client.check(interval)

    def drop_awaited(self) -> None:
        for client in self._open():
            if client.awaited():
                client.drop("shutdown")
