from __future__ import annotations

import asyncio
import itertools
import logging
import os
import random
import time
from collections.abc import Iterable
from dataclasses import replace

import httpx

from ..._util.extras import needing
from ...audit.log import AuditLog, as_audit_log
from ...contract import CodeExecutionResult, ExecutorInfo, Values
from ...errors import UsageError
from ...guests.job import Rejected
from ...http.servers import tls_context
from ...limits import DEFAULTS, Limits, capped, check_duration, require_count, size_text
from ...precheck import Precheck
from ...run.plan import make_settings
from ...tools.gate import Approver
from ...tools.tool import ToolLike
from ..protocol.connection import Connection, Lost
from ..protocol.messages import MAX_REQUEST_HEADER
from .api import BUSY, CONNECT_SECONDS, GATEWAY_FAILED, Api, Busy, cause_of, pause_after
from .relay import Relay
from .relayed import RelayedRun, asked_for
from .server_sessions import ServerHome

_BATCH_CONCURRENCY = 16
_log = logging.getLogger("wasm_sandbox")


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
        type_check: bool = False,
    ) -> None:
        with needing("remote"):
            from . import websocket  # noqa: F401
        require_count("max_retries", max_retries, lowest=0)
        check_duration("queue_timeout", queue_timeout)
        checker = None
        if type_check:
            from ...typecheck.checker import TypeChecker

            checker = TypeChecker()
        super().__init__(
            make_settings(tools, limits, DEFAULTS, approve, (), precheck, as_audit_log(audit), values, checker),
            _BATCH_CONCURRENCY,
        )
        self._api = Api(url, token, max_retries, queue_timeout or float("inf"))
        self._sessions = ServerHome(self._api, self, self.describe)

    def describe(self) -> ExecutorInfo:
        """What the server offers, within this executor's limits. Only the first call asks the server."""
        info = self._api.info()
        limits = capped(Limits(**asked_for(self._settings.limits)), info.limits)
        return replace(info, limits=limits, values="exact" if self._settings.values == "exact" else "json")

    def _home(self) -> ServerHome:
        return self._sessions

    def close(self) -> None:
        """Cancels the runs that are under way or queued, and deletes its sessions that have no id."""
        super().close()
        self._sessions.temporaries.delete_all()

    async def _carry_out(self, run: RelayedRun) -> CodeExecutionResult:
        if run.plan.mounts:
            raise UsageError("A server takes no mounts from a client. Use files= instead")
        start = run.start_message()
        give_up, failures = time.monotonic() + self._api.queue_timeout, itertools.count()
        while True:
            try:
                return await self._attempt(run, start)
            except Busy as busy:
                wait = busy.wait * random.uniform(1, 1.5)
                if time.monotonic() + busy.wait > give_up:
                    raise Rejected("The server is busy, so the code was not run. Try again later") from None
            except Lost as loss:
                count = next(failures)
                if not run.may_be_repeated:
                    raise
                if not run.facts.was_run and count == self._api.max_retries:
                    raise self._api.unusable(loss) from None
                if count == self._api.max_retries:
                    raise
                wait = pause_after(count)
                _log.info("Trying run %s again in %.1f s, since %s", run.facts.id, wait, loss)
            await asyncio.sleep(wait)

    async def _attempt(self, run: RelayedRun, start: bytes) -> CodeExecutionResult:
        from .websocket import WebSocketLink

        link = WebSocketLink(run.max_message_bytes)
        headers = self._api.headers | link.handshake_headers()
        try:
            async with (
                httpx.AsyncClient(verify=tls_context(), timeout=CONNECT_SECONDS) as client,
                client.stream("GET", self._api.url.join("v1/connect"), headers=headers) as reply,
            ):
                self._require_open(reply, len(start))
                link.open(reply)
                connection = Connection(link)
                try:
                    return await run.follow(connection, start)
                finally:
                    await connection.stop_writing()
        except httpx.TransportError as error:
            raise Lost(cause_of(error)) from None

    def _require_open(self, response: httpx.Response, size: int) -> None:
        if response.status_code in BUSY:
            raise Busy(response)
        if response.status_code in GATEWAY_FAILED:
            raise Lost(f"a proxy answered {response.status_code}")
        most = response.headers.get(MAX_REQUEST_HEADER, "")
        if response.status_code != 101 or not most.isdecimal():
            raise self._api.refusal(response)
        if size > int(most):
            raise Rejected(f"The request takes {size:,} bytes, over the server's limit of {size_text(int(most))}")
