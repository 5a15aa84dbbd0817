"""Bounds the large requests and answers that cross HTTP at once, since a slow client keeps each in memory."""

from __future__ import annotations

import asyncio

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .identity import Context

_LARGE_BYTES = 256 << 10
_MAX_UPLOADS, _MAX_DOWNLOADS = 64, 2
_IN_SCOPE = "wasm_sandbox.downloads"


class LargeTransfers:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._uploads: set[object] = set()
        self._downloads = asyncio.Semaphore(_MAX_DOWNLOADS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        answered: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if _may_be_large(Headers(scope=scope)):
            if len(self._uploads) >= _MAX_UPLOADS:
                detail = {"detail": f"The server is busy receiving {_MAX_UPLOADS} large requests"}
                return await JSONResponse(detail, 503, {"Retry-After": "1"})(scope, receive, send)
            self._uploads.add(answered)

        async def receive_body() -> Message:
            message = await receive()
            if not message.get("more_body"):
                self._uploads.discard(answered)
            return message

        try:
            await self._app({**scope, _IN_SCOPE: (self._downloads, answered)}, receive_body, send)
        finally:
            self._uploads.discard(answered)
            answered.set_result(None)


def _may_be_large(headers: Headers) -> bool:
    return "transfer-encoding" in headers or float(headers.get("content-length", 0)) > _LARGE_BYTES


async def wait_to_download(context: Context, size: int) -> None:
    """Waits for a place, which the request keeps until its answer is sent. Other transports have no such limit."""
    scope = getattr(context.request, "scope", {})
    if size > _LARGE_BYTES and _IN_SCOPE in scope:
        downloads, answered = scope[_IN_SCOPE]
        await downloads.acquire()
        answered.add_done_callback(lambda _: downloads.release())
