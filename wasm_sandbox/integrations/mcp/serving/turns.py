"""Makes the calls of one conversation take turns."""

from __future__ import annotations

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import anyio


@dataclass
class _Queue:
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    id: str = field(default_factory=secrets.token_hex)


class Turns:
    def __init__(self) -> None:
        self._queues: WeakValueDictionary[tuple[str | None, str], _Queue] = WeakValueDictionary()

    @asynccontextmanager
    async def take(self, user: str | None, conversation: str) -> AsyncIterator[str]:
        """Gives an id that calls share if they overlap. MCP does not say which calls came from one reply of the
        model, and one of those must not give up another that waits for approval."""
        queue = self._queues.setdefault((user, conversation), _Queue())
        async with queue.lock:
            yield queue.id
