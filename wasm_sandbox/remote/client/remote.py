from __future__ import annotations

import asyncio
import itertools
import logging
import os
import random
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import httpx
from pydantic import TypeAdapter

from ..._util.backoff import backoff
from ..._util.extras import needing
from ...audit.log import AuditLog, as_audit_log
from ...contract import CodeExecutionResult, ExecutorInfo, Values
from ...errors import SetupError, UsageError
from ...guests.job import Rejected
from ...http.servers import retry_after, server_url, tls_context
from ...limits import DEFAULTS, Limits, capped, check_duration, require_count, size_text
from ...precheck import Precheck
from ...run.plan import make_settings
from ...tools.gate import Approver
from ...tools.tool import ToolLike
from ..protocol.connection import Connection, Lost
from ..protocol.messages import MAX_REQUEST_HEADER, decode, max_result_bytes
from ..protocol.token import TOKEN_VARIABLE, clean_token
from .relay import Relay
from .relayed import RelayedRun, asked_for

_BUSY = (429, 503)
_GATEWAY_FAILED = (502, 504)
_CONNECT_SECONDS = 10.0
_BATCH_CONCURRENCY = 16
_backoff = partial(backoff, first=0.1, factor=3, longest=5, jitter=0.5)
_log = logging.getLogger("wasm_sandbox")


class _Busy(Exception):
    def __init__(self, wait: float) -> None:
        self.wait = wait


class RemoteExecutor(Relay):
    """Runs code on a `wasm-sandbox serve`. Tools run here, behind this process's gate."""

    _host = "its server"

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        tools: Iterable[ToolLike] = (),
        limits: Limits | None = None,
        approve: Approver | None = None,
        precheck: Precheck | None = None,
        audit: AuditLog | str | os.PathLike[str] | None = None,
        max_retries: int = 3,
        queue_timeout: float | None = 60,
        values: Values = "json",
    ) -> None:
        with needing("remote"):
            from . import websocket  # noqa: F401
        require_count("max_retries", max_retries, lowest=0)
        check_duration("queue_timeout", queue_timeout)
        super().__init__(
            make_settings(tools, limits, DEFAULTS, approve, (), precheck, as_audit_log(audit), values),
            _BATCH_CONCURRENCY,
        )
        base = server_url("url", url)
        self._url = base.copy_with(path=base.path.rstrip("/") + "/")
        self._headers = {"authorization": f"Bearer {clean_token(token)}"}
        self._max_retries = max_retries
        self._queue_timeout = queue_timeout or float("inf")
        self._info: ExecutorInfo | None = None

    def describe(self) -> ExecutorInfo:
        """What the server offers, within this executor's limits. Only the first call asks the server."""
        if self._info is None:
            info = decode(self._fetch_info(), TypeAdapter(ExecutorInfo))
            limits = capped(Limits(**asked_for(self._settings.limits)), info.limits)
            self._info = replace(info, limits=limits, values="exact" if self._settings.values == "exact" else "json")
        return self._info

    def _fetch_info(self) -> bytes:
        for count in range(self._max_retries + 1):
            time.sleep(count and _backoff(count - 1))
            try:
                response = httpx.get(self._url.join("v1/info"), headers=self._headers, verify=tls_context())
            except httpx.TransportError as error:
                cause = _cause(error)
                continue
            if response.status_code == 200:
                return response.content
            if response.status_code not in _BUSY + _GATEWAY_FAILED:
                raise self._refusal(response)
            cause = f"it answered {response.status_code}"
        raise self._unusable(cause)

    def _unusable(self, cause: object) -> SetupError:
        return SetupError(f"Cannot use the server at {self._url.netloc.decode()}: {cause}")

    async def _carry_out(self, run: RelayedRun, start: bytes) -> CodeExecutionResult:
        if run.plan.mounts:
            raise UsageError("A server takes no mounts from a client. Use files= instead")
        give_up, failures = time.monotonic() + self._queue_timeout, itertools.count()
        while True:
            try:
                return await self._attempt(run, start)
            except _Busy as busy:
                wait = busy.wait * random.uniform(1, 1.5)
                if time.monotonic() + busy.wait > give_up:
                    raise Rejected("The server is busy, so the code was not run. Try again later") from None
            except Lost as loss:
                count = next(failures)
                if not run.facts.was_run and count == self._max_retries:
                    raise self._unusable(loss) from None
                if run.has_called_tools or count == self._max_retries:
                    raise
                wait = _backoff(count)
                _log.info("Trying run %s again in %.1f s, since %s", run.facts.id, wait, loss)
            await asyncio.sleep(wait)

    async def _attempt(self, run: RelayedRun, start: bytes) -> CodeExecutionResult:
        from .websocket import WebSocketLink

        link = WebSocketLink(max_result_bytes(run.plan.limits, recorded=run.plan.is_recorded))
        headers = self._headers | link.handshake_headers()
        try:
            async with (
                httpx.AsyncClient(verify=tls_context(), timeout=_CONNECT_SECONDS) as client,
                client.stream("GET", self._url.join("v1/connect"), headers=headers) as reply,
            ):
                self._require_open(reply, len(start))
                link.open(reply)
                connection = Connection(link)
                try:
                    return await run.follow(connection, start)
                finally:
                    await connection.stop_writing()
        except httpx.TransportError as error:
            raise Lost(_cause(error)) from None

    def _require_open(self, response: httpx.Response, size: int) -> None:
        if response.status_code in _BUSY:
            raise _Busy(max(retry_after(response.headers) or 1, 0.05))
        if response.status_code in _GATEWAY_FAILED:
            raise Lost(f"a proxy answered {response.status_code}")
        most = response.headers.get(MAX_REQUEST_HEADER, "")
        if response.status_code != 101 or not most.isdecimal():
            raise self._refusal(response)
        if size > int(most):
            raise Rejected(f"The request takes {size:,} bytes, over the server's limit of {size_text(int(most))}")

    def _refusal(self, response: httpx.Response) -> Exception:
        place, status = self._url.netloc.decode(), response.status_code
        if status == 401:
            return UsageError(f"The server at {place} refused the token. It must equal its {TOKEN_VARIABLE}")
        advice = "A proxy must pass WebSocket upgrades on" if status == 426 else "Check the URL"
        return SetupError(f"The server at {place} answered {status}. {advice}")


def _cause(error: Exception) -> str:
    return str(error) or type(error).__name__
