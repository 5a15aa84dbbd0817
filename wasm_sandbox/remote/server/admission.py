"""Who gets a place on the server, and the count of what came of it."""

from __future__ import annotations

from collections.abc import AsyncIterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from ...contract import CodeExecutionResult
from ..protocol.token import has_token
from .guard.exchange import EXCHANGE, Exchange

_BUCKETS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
# This much of a body may arrive without a place. The limit on connections bounds the memory of all such bodies.
_BYTES_WITHOUT_PLACE = 16 << 10


class Refusal(Exception):
    def __init__(self, status: int, detail: str, error: str | None = None) -> None:
        """`error` names the exception that a RemoteExecutor raises for it."""
        self.status, self.detail, self.error = status, detail, error
        self.headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}.get(
            status, {}
        )


class Admission:
    """Checks tokens, bounds the runs in flight and keeps the metrics. It has no lock: only the event loop uses it."""

    def __init__(self, token: str, places: int) -> None:
        self.is_draining = False
        self._holders: set[Exchange] = set()
        self._token = token
        self.places = places
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Gauge("wasm_sandbox_runs_in_flight", "Places taken", registry=registry).set_function(lambda: self.taken)
        Gauge("wasm_sandbox_max_concurrency", "Places in all", registry=registry).set(places)
        self.refusals = Counter("wasm_sandbox_refusals", "Requests refused", ["code"], registry=registry)
        self.dropped = Counter("wasm_sandbox_dropped_clients", "Connections cut off", ["reason"], registry=registry)
        self._runs = Counter("wasm_sandbox_runs", "Runs ended", ["status"], registry=registry)
        self._calls = Counter("wasm_sandbox_tool_calls", "Tool calls", ["outcome"], registry=registry)
        self._seconds = Histogram("wasm_sandbox_run_seconds", "Run time", buckets=_BUCKETS, registry=registry)

    @property
    def taken(self) -> int:
        return len(self._holders)

    def has_token(self, authorization: str) -> bool:
        return has_token(self._token, authorization)

    def require_token(self, authorization: str | None) -> None:
        if not authorization or authorization.partition(" ")[0].lower() != "bearer":
            raise Refusal(401, "A token is needed. Send the header Authorization: Bearer TOKEN")
        if not self.has_token(authorization):
            raise Refusal(401, "The token is wrong")

    def require_service(self) -> None:
        if self.is_draining:
            raise Refusal(503, "The server is shutting down")

    def take_place(self, scope: Scope) -> None:
        """The request keeps it until its answer is sent, be that a result or a refusal."""
        if scope[EXCHANGE] in self._holders:
            return
        if stalled := self._find_place():
            self._holders.remove(stalled)
            stalled.peer.drop_upload()
        self._holders.add(scope[EXCHANGE])

    def _find_place(self) -> Exchange | None:
        """Gives None if a place is free, or else a stalled upload that can give up its own. Refuses if neither."""
        self.require_service()
        if self.taken < self.places:
            return None
        for holder in self._holders:
            if holder.awaits_request and holder.peer.is_upload_stalled:
                return holder
        raise Refusal(429, f"The server is busy with {self.places} runs")

    async def stream_body(self, request: Request) -> AsyncIterator[bytes]:
        """Takes the request's place once its body is whole or large, so that one which has sent little holds none."""
        # A busy server says so before the client sends the body.
        self._find_place()
        size = 0
        async for piece in request.stream():
            size += len(piece)
            if size > _BYTES_WITHOUT_PLACE:
                self.take_place(request.scope)
            yield piece
        self.take_place(request.scope)

    def freeing_places(self, app: ASGIApp) -> ASGIApp:
        """The middleware that gives back what `take_place` took."""

        async def answer(scope: Scope, receive: Receive, send: Send) -> None:
            try:
                await app(scope, receive, send)
            finally:
                self._holders.discard(scope[EXCHANGE])

        return answer

    def count(self, result: CodeExecutionResult) -> None:
        self._runs.labels(result.status).inc()
        self._seconds.observe(result.usage.seconds)
        for record in result.tool_calls:
            self._calls.labels(record.outcome).inc()
