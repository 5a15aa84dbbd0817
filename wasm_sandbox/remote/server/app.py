"""The server's routes."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, TypeVar

from fastapi import Depends, FastAPI, Request, Response, WebSocket, WebSocketDisconnect
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ...contract import ExecutorInfo
from ...errors import SandboxError, UsageError
from ...sandbox import Sandbox
from ..hosting import HostedRun, as_raised
from ..protocol.connection import Connection, Lost
from ..protocol.failures import FAILURES, name_of
from ..protocol.messages import FROM_CALLER, MAX_REQUEST_HEADER, Start
from .admission import Admission, Refusal
from .bodies import json_body, problems, request_schema
from .run_route import RunRoute
from .session_router import refusing_router, session_router

T = TypeVar("T")


def make_app(sandbox: Sandbox, admission: Admission, max_request_bytes: int) -> FastAPI:
    app = FastAPI(title="wasm-sandbox", version="1", docs_url=None, redoc_url=None)
    app.add_middleware(admission.freeing_places)

    async def authorized(request: Request, _: Annotated[object, Depends(_BEARER)]) -> None:
        admission.require_token(request.headers.get("authorization"))

    def refuse(refusal: Refusal) -> Response:
        admission.refusals.labels(refusal.status).inc()
        # A message may quote a name that is not valid Unicode.
        detail = refusal.detail.encode(errors="backslashreplace").decode()
        more = {"error": refusal.error} if refusal.error else {}
        return JSONResponse({"detail": detail, **more}, refusal.status, refusal.headers)

    @app.exception_handler(Refusal)
    async def refused(request: Request, refusal: Refusal) -> Response:
        return refuse(refusal)

    @app.exception_handler(SandboxError)
    async def failed(request: Request, error: SandboxError) -> Response:
        return refuse(Refusal(FAILURES[name_of(error)][1], str(error), name_of(error)))

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return refuse(Refusal(400, f"{first['loc'][-1]}: {first['msg']}", "usage"))

    @app.get("/health", responses=problems(503))
    async def health() -> dict[str, str]:
        admission.require_service()
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def metrics() -> Response:
        return Response(generate_latest(admission.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/v1/info", dependencies=[Depends(authorized)], responses=problems(401))
    async def info() -> ExecutorInfo:
        # A session in one replica's memory would be of no use to a client.
        return replace(sandbox.describe(), sessions="none" if sandbox._stored is None else "stored")

    runs = RunRoute(sandbox, admission, max_request_bytes)
    app.router.add_api_route(
        "/v1/run",
        runs.run,
        methods=["POST"],
        route_class_override=_DirectRoute,
        dependencies=[Depends(_BEARER)],
        responses=problems(400, 401, 408, 413, 429, 503),
        openapi_extra=json_body(request_schema()),
    )
    sessions = (
        refusing_router() if sandbox._stored is None else session_router(sandbox, sandbox._stored, admission, runs)
    )
    app.include_router(sessions, dependencies=[Depends(authorized)])

    @app.get("/v1/connect", include_in_schema=False)
    async def not_upgraded() -> None:
        raise Refusal(426, "This is a WebSocket. A proxy must pass the Upgrade and Connection headers on")

    @app.websocket("/v1/connect")
    async def connect(socket: WebSocket) -> None:
        connection = Connection(_ServerLink(socket))
        try:
            admission.require_token(socket.headers.get("authorization"))
            admission.take_place(socket.scope)
            await socket.accept(headers=[(MAX_REQUEST_HEADER.encode(), b"%d" % max_request_bytes)])
            await _host_one_run(sandbox, admission, connection, max_request_bytes)
            await connection.flush()
        except Refusal as refusal:
            await socket.send_denial_response(refuse(refusal))
        except (Lost, WebSocketDisconnect, OSError):
            pass
        finally:
            await connection.stop_writing()

    return app


_BEARER = HTTPBearer(auto_error=False)


class _DirectRoute(APIRoute):
    """Hands the request straight to the endpoint, which must check the token itself.

    The route's dependencies are never run, which is faster. They only appear in the OpenAPI document.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


async def _host_one_run(sandbox: Sandbox, admission: Admission, connection: Connection, max_request_bytes: int) -> None:
    async def listen() -> None:
        while not isinstance(message := await connection.receive(FROM_CALLER), Start):
            run.hear(message)
            await asyncio.sleep(0)

    try:
        with connection.beating():
            start = await connection.receive(FROM_CALLER, max_request_bytes)
        if not isinstance(start, Start):
            raise Lost("it did not begin with a start")
    except Lost as loss:
        return connection.post(as_raised(UsageError(f"The client was refused, since {loss}")))
    run = HostedRun(sandbox, connection, start, None)
    if result := await _unless(listen(), run.perform()):
        admission.count(result)


async def _unless(gone: Awaitable[object], work: Coroutine[Any, Any, T]) -> T:
    """Cancels the work and raises Lost, if `gone` ends first."""
    watching, working = asyncio.ensure_future(gone), asyncio.create_task(work)
    try:
        await asyncio.wait([watching, working], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise Lost("it left")
        return working.result()
    finally:
        working.cancel()
        if not watching.cancel():
            with suppress(Lost):
                watching.result()


class _ServerLink:
    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket

    async def send(self, content: bytes) -> None:
        try:
            await self._socket.send_bytes(content)
        except (WebSocketDisconnect, RuntimeError):
            raise Lost("it left") from None

    async def receive(self) -> bytes:
        message = await self._socket.receive()
        if message["type"] != "websocket.receive":
            raise Lost("it left")
        return message.get("bytes") or (message.get("text") or "").encode()
