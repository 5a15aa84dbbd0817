"""`RemoteExecutor`'s plain HTTP requests: all but its runs."""

from __future__ import annotations

import itertools
import json
import random
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import httpx
from pydantic import TypeAdapter

from ..._util.backoff import backoff
from ...contract import ExecutorInfo
from ...errors import SandboxError, SetupError, UsageError
from ...http.servers import retry_after, server_url, tls_context
from ...limits import MIB, size_text
from ..protocol.failures import failure_named
from ..protocol.messages import TRANSFER_SECONDS, decode
from ..protocol.token import TOKEN_VARIABLE, clean_token

BUSY = (429, 503)
GATEWAY_FAILED = (502, 504)
CONNECT_SECONDS = 10.0
_MAX_SMALL_ANSWER_BYTES = MIB
_INFO = TypeAdapter(ExecutorInfo)
pause_after = partial(backoff, first=0.1, factor=3, longest=5, jitter=0.5)


class Busy(Exception):
    def __init__(self, response: httpx.Response) -> None:
        self.wait = max(retry_after(response.headers) or 1, 0.05)


class _Failed(Exception):
    def __init__(self, cause: str, *, may_have_arrived: bool) -> None:
        super().__init__(cause)
        self.may_have_arrived = may_have_arrived


class Api:
    def __init__(self, url: str, token: str | None, max_retries: int, queue_timeout: float) -> None:
        base = server_url("url", url)
        self.url = base.copy_with(path=base.path.rstrip("/") + "/")
        self.headers = {"authorization": f"Bearer {clean_token(token)}"}
        self.max_retries = max_retries
        self.queue_timeout = queue_timeout
        self._info: ExecutorInfo | None = None

    def info(self) -> ExecutorInfo:
        """Only the first call asks the server."""
        if self._info is None:
            answer = self.ask("GET", "v1/info", {})
            try:
                self._info = decode(answer, _INFO)
            except UsageError:
                raise self.unusable("it does not answer as a sandbox server does. Check the URL") from None
        return self._info

    def ask(
        self,
        method: str,
        path: str,
        options: Mapping[str, Any],
        body: bytes | dict[str, Any] | None = None,
        *,
        most: int = _MAX_SMALL_ANSWER_BYTES,
        is_repeatable: bool = False,
    ) -> bytes:
        """`most` bounds the answer. A change is sent again only if it `is_repeatable`, or cannot have arrived."""
        give_up, failures = time.monotonic() + self.queue_timeout, itertools.count()
        while True:
            try:
                return self._ask_once(method, path, options, body, most)
            except Busy as busy:
                if time.monotonic() + busy.wait > give_up:
                    raise self.unusable("it is busy") from None
                time.sleep(busy.wait * random.uniform(1, 1.5))
            except _Failed as failure:
                if failure.may_have_arrived and method != "GET" and not is_repeatable:
                    raise self.unusable(f"{failure}. The change may or may not have been made") from None
                if (count := next(failures)) == self.max_retries:
                    raise self.unusable(failure) from None
                time.sleep(pause_after(count))

    def _ask_once(
        self, method: str, path: str, options: Mapping[str, Any], body: bytes | dict[str, Any] | None, most: int
    ) -> bytes:
        given: dict[str, Any] = {"json": body} if isinstance(body, dict) else {"content": body}
        given["params"] = {name: value for name, value in options.items() if value is not None}
        given["timeout"] = httpx.Timeout(TRANSFER_SECONDS if self._info else CONNECT_SECONDS, connect=CONNECT_SECONDS)
        headers = self.headers | {"accept-encoding": "identity"}
        try:
            with httpx.stream(method, f"{self.url}{path}", headers=headers, verify=tls_context(), **given) as response:
                return self._answer(response, most)
        except httpx.TransportError as error:
            was_unreachable = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            raise _Failed(cause_of(error), may_have_arrived=not was_unreachable) from None

    def _answer(self, response: httpx.Response, most: int) -> bytes:
        status = response.status_code
        # The server's own 503 has the header. Some proxies answer 503 for a server that broke off.
        if self._info is not None and (status == 429 or (status == 503 and "retry-after" in response.headers)):
            raise Busy(response)
        if status in BUSY + GATEWAY_FAILED:
            raise _Failed(f"it answered {status}", may_have_arrived=True)
        if response.is_success:
            return self._content(response, most)
        content = self._content(response, _MAX_SMALL_ANSWER_BYTES)
        try:
            problem = json.loads(content)
            failure = failure_named(problem["error"], str(problem["detail"]))
        except (ValueError, LookupError, TypeError, RecursionError):
            failure = self.refusal(response)
        raise failure

    def _content(self, response: httpx.Response, most: int) -> bytes:
        content, due = bytearray(), time.monotonic() + TRANSFER_SECONDS
        for piece in response.iter_raw():
            content += piece
            if len(content) > most:
                raise self.unusable(f"its answer is over the {size_text(most)} that this end's limits allow")
            if time.monotonic() > due:
                raise self.unusable("its answer did not arrive in time")
        return bytes(content)

    def unusable(self, cause: object) -> SetupError:
        return SetupError(f"Cannot use the server at {self.url.netloc.decode()}: {cause}")

    def refusal(self, response: httpx.Response) -> SandboxError:
        place, status = self.url.netloc.decode(), response.status_code
        if status == 401:
            return UsageError(f"The server at {place} refused the token. It must equal its {TOKEN_VARIABLE}")
        advice = {
            413: "The request is too large for it, or for a proxy in front of it",
            426: "A proxy must pass WebSocket upgrades on",
        }
        return SetupError(f"The server at {place} answered {status}. {advice.get(status, 'Check the URL')}")


def cause_of(error: Exception) -> str:
    return str(error) or type(error).__name__
