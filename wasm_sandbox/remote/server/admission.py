"""Who gets a place on the server, and the count of what came of it."""

from __future__ import annotations

import hmac

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Receive, Scope, Send

from ...contract import CodeExecutionResult

_BUCKETS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
_HAS_PLACE = "wasm_sandbox.has_place"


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
        self.taken = 0
        self._token = token.encode()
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

    def has_token(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode(errors="replace"), self._token)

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
        self.require_service()
        if self.taken >= self.places:
            raise Refusal(429, f"The server is busy with {self.places} runs")
        self.taken += 1
        scope[_HAS_PLACE] = True

    def freeing_places(self, app: ASGIApp) -> ASGIApp:
        """The middleware that gives back what `take_place` took."""

        async def answer(scope: Scope, receive: Receive, send: Send) -> None:
            try:
                await app(scope, receive, send)
            finally:
                if scope.pop(_HAS_PLACE, False):
                    self.taken -= 1

        return answer

    def count(self, result: CodeExecutionResult) -> None:
        self._runs.labels(result.status).inc()
        self._seconds.observe(result.usage.seconds)
        for record in result.tool_calls:
            self._calls.labels(record.outcome).inc()
