"""Keeps a model's connections open from one step of a run to the next.

pydantic-ai closes them when the last user leaves the model. The next user then pays for a new TLS context, which takes
far longer than a request, and for a new connection.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import Context

from pydantic_ai.models import Model

# httpx, under the SDKs, reuses no connection that was idle for longer.
IDLE_SECONDS = 5.0
_leaving: set[asyncio.Task[None]] = set()


@asynccontextmanager
async def connected(model: Model, *, keep_open: bool) -> AsyncIterator[None]:
    await model.__aenter__()
    try:
        yield
    finally:
        # It has its own task, since a cancel in the middle of closing would leave sockets open.
        task = asyncio.create_task(_leave(model, IDLE_SECONDS if keep_open else 0), context=Context())
        _leaving.add(task)
        task.add_done_callback(_leaving.discard)
        if not keep_open:
            await asyncio.shield(task)


async def _leave(model: Model, seconds: float) -> None:
    await asyncio.sleep(seconds)
    await model.__aexit__(None, None, None)
