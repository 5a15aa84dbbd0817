"""Answers `POST /v1/run`, and a session's run."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ...contract import CodeExecutionRequest, CodeExecutionResult, as_json
from ...errors import UsageError
from ...limits import size_text
from ...sandbox import Sandbox
from .admission import Admission, Refusal
from .bodies import read_request

# Watching for the client to leave takes a task. A run that ends sooner than this is spared the cost.
_WATCH_AFTER_SECONDS = 0.1
Execute = Callable[[CodeExecutionRequest], Awaitable[CodeExecutionResult]]


class RunRoute:
    """Checks the token, reads the body, takes a place and runs its code. The OpenAPI document shows `run`'s text."""

    def __init__(self, sandbox: Sandbox, admission: Admission, max_request_bytes: int) -> None:
        self._sandbox = sandbox
        self._admission = admission
        self.max_request_bytes = max_request_bytes

    async def run(self, request: Request) -> Response:
        """Runs code that calls no tool."""
        return await self.answer(request, self._sandbox.aexecute)

    async def answer(self, request: Request, execute: Execute) -> Response:
        self._admission.require_token(request.headers.get("authorization"))
        # The parser lets any number of leading zeros pass, and `int` does not.
        self._require_room(int(request.headers.get("content-length", "").lstrip("0") or 0))
        try:
            result = await self._read_and_execute(request, execute)
        except UsageError as error:
            raise Refusal(400, str(error), "usage") from None
        except (TimeoutError, ClientDisconnect):
            raise Refusal(408, "The request did not arrive in time, or its client left") from None
        except asyncio.CancelledError:
            # uvicorn cancels the requests that outlast the drain. They get 503.
            self._admission.require_service()
            raise
        self._admission.count(result)
        return Response(as_json(result), media_type="application/json")

    async def _read_and_execute(self, request: Request, execute: Execute) -> CodeExecutionResult:
        """Raises TimeoutError if the client leaves during the run, which stops the guest."""
        body = await self._read_body(self._admission.stream_body(request))
        async with asyncio.timeout(None) as timeout:
            with _expiring_on_disconnect(timeout, request):
                return await execute(read_request(body, self._sandbox._settings.limits))

    async def _read_body(self, chunks: AsyncIterator[bytes]) -> bytes:
        body = bytearray()
        async for chunk in chunks:
            body += chunk
            self._require_room(len(body))
        return bytes(body)

    def _require_room(self, size: int) -> None:
        if size > self.max_request_bytes:
            raise Refusal(413, f"The request is over the server's limit of {size_text(self.max_request_bytes)}")


@contextmanager
def _expiring_on_disconnect(timeout: asyncio.Timeout, request: Request) -> Iterator[None]:
    """Makes `timeout` expire if the client leaves during the block."""
    watcher: asyncio.TimerHandle | asyncio.Task[None]

    async def watch() -> None:
        # Once the body is read, the only message left is that the client has gone.
        await request.receive()
        timeout.reschedule(0)

    def start_watching() -> None:
        nonlocal watcher
        watcher = asyncio.create_task(watch())

    watcher = asyncio.get_running_loop().call_later(_WATCH_AFTER_SECONDS, start_watching)
    try:
        yield
    finally:
        watcher.cancel()
