"""Posts a request to a model's server, with a time limit, retries, and server-sent events."""

from __future__ import annotations

import asyncio
import json
import logging
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import reduce
from typing import Any, Protocol

import httpx

from wasm_sandbox import UsageError
from wasm_sandbox._support import backoff, check_duration, require_count, retry_after, server_url, shorten

from ..messages import ModelError, ModelResponse, TokenUsage
from .connections import exchange
from .stop_reasons import UnfinishedReply

MAX_REPLY_BYTES = 64 << 20
MAX_RETRY_AFTER_SECONDS = 120
FIRST_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.5, 8.0
_DRAIN_SECONDS = 0.25
_LINE_END = re.compile(rb"\r\n|\n|\r")
_CREDENTIAL = re.compile("auth|key|token|secret|cookie")
_log = logging.getLogger("wasm_sandbox")


class Assembler(Protocol):
    """Builds a response from a whole body, or from the events of a stream."""

    def add_whole(self, body: Any) -> None: ...

    def add_event(self, event: Any) -> None: ...

    def response(self) -> ModelResponse:
        """Raises UnfinishedReply if the model did not stop for a known reason."""


class _Failure(Exception):
    def __init__(self, message: str, *, retry: bool, status_code: int | None = None, wait: float | None = None) -> None:
        super().__init__(message)
        self.retry, self.status_code, self.wait = retry, status_code, wait
        self.usage = TokenUsage()


class Transport:
    def __init__(
        self, base_url: str, path: str, headers: Mapping[str, str], *, timeout: float | None, max_retries: int
    ) -> None:
        check_duration("timeout", timeout)
        require_count("max_retries", max_retries, lowest=0)
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            raise UsageError("The API key, or a header, holds a character that cannot be sent")
        base = server_url("base_url", base_url)
        self._url = base.copy_with(path=base.path.rstrip("/").removesuffix(path) + path)
        self.host = base.host
        self._headers = {"content-type": "application/json", **{name.lower(): value for name, value in headers.items()}}
        values = (value.rpartition(" ")[2] for name, value in self._headers.items() if _CREDENTIAL.search(name))
        # A shorter one is a placeholder, such as "x", and hiding it would garble messages.
        self._keys = [value for value in values if len(value) >= 6]
        self._timeout = timeout
        self._max_retries = max_retries

    async def post(
        self,
        body: Mapping[str, Any],
        make: Callable[[Callable[[str], object]], Assembler],
        on_delta: Callable[[str], object],
        added_headers: Mapping[str, str] | None = None,
    ) -> ModelResponse:
        """One of `added_headers` that the user has set too gets both values."""
        content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        headers = dict(self._headers)
        for name, value in (added_headers or {}).items():
            headers[name] = f"{headers[name]},{value}" if name in headers else value
        request = httpx.Request("POST", self._url, content=content, headers=headers)
        attempt, has_spoken, wasted = 0, False, TokenUsage()

        def forward(text: str) -> None:
            nonlocal has_spoken
            has_spoken = True
            on_delta(text)

        while True:
            try:
                response = await self._attempt(request, make, forward)
                return replace(response, usage=response.usage + wasted)
            except _Failure as failure:
                wasted += failure.usage
                message = shorten(reduce(lambda text, key: text.replace(key, "[key]"), self._keys, str(failure)), 1000)
                status_code, wait, retry = failure.status_code, failure.wait, failure.retry
            # Text that was already streamed cannot be taken back.
            if not retry or has_spoken or attempt == self._max_retries or (wait or 0) > MAX_RETRY_AFTER_SECONDS:
                raise ModelError(f"{self._url.host}: {message}", status_code=status_code)
            if wait is None:
                wait = backoff(attempt, first=FIRST_BACKOFF_SECONDS, factor=2, longest=MAX_BACKOFF_SECONDS, jitter=0.25)
            _log.info("Asking %s again in %.1f s (status %s)", self._url.host, wait, status_code)
            await asyncio.sleep(wait)
            attempt += 1

    async def _attempt(
        self,
        request: httpx.Request,
        make: Callable[[Callable[[str], object]], Assembler],
        on_delta: Callable[[str], object],
    ) -> ModelResponse:
        try:
            async with asyncio.timeout(self._timeout):
                return await exchange(request, lambda response, emit: read_reply(response, make(emit)), on_delta)
        except TimeoutError:
            raise _Failure(f"no complete reply within {self._timeout:g} s", retry=True) from None
        except httpx.HTTPError as error:
            raise _Failure(f"the request failed with {type(error).__name__}: {error}", retry=True) from None


async def read_reply(response: httpx.Response, assembler: Assembler) -> ModelResponse:
    try:
        async with aclosing(_capped(response)) as chunks:
            await _read(response, chunks, assembler)
        return assembler.response()
    except UnfinishedReply as reply:
        failure = _Failure(str(reply), retry=reply.retry)
        failure.usage = reply.usage
        raise failure from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        problem = f"the reply is not in the expected format ({type(error).__name__}: {error})"
        raise _Failure(problem, retry=False) from None


async def _read(response: httpx.Response, chunks: AsyncIterator[bytes], assembler: Assembler) -> None:
    status = response.status_code
    if response.is_success and "event-stream" in response.headers.get("content-type", "").lower():
        async with aclosing(_events(chunks)) as events:
            async for data in events:
                if data.strip() == b"[DONE]":
                    return await _drain(chunks)
                assembler.add_event(_parsed(data))
        return
    body = b"".join([chunk async for chunk in chunks])
    if not response.is_success:
        retry = {"true": True, "false": False}.get(
            response.headers.get("x-should-retry", ""), status in (408, 409, 429) or status >= 500
        )
        raise _Failure(
            f"status {status}: {body[:100_000].decode(errors='replace')}",
            retry=retry,
            status_code=status,
            wait=retry_after(response.headers),
        )
    if not body.strip():
        raise _Failure("the reply has no body", retry=True)
    assembler.add_whole(_parsed(body))


async def _drain(chunks: AsyncIterator[bytes]) -> None:
    """A connection can be used again only once its response has ended. Some servers never end it."""
    with suppress(TimeoutError, httpx.HTTPError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            async for _ in chunks:
                pass


def _parsed(data: bytes) -> Any:
    value = json.loads(data)
    if error := value if value.get("object") == "error" else value.get("error"):
        raise _Failure(f"the server reported {json.dumps(error, ensure_ascii=False)}", retry=True)
    return value


async def _capped(response: httpx.Response) -> AsyncGenerator[bytes, None]:
    size = 0
    async for chunk in response.aiter_bytes():
        if (size := size + len(chunk)) > MAX_REPLY_BYTES:
            raise _Failure(f"the reply is over {MAX_REPLY_BYTES >> 20} MiB", retry=False)
        yield chunk


async def _events(chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
    """Each event's data. Lines are split as bytes: text may hold other characters that end a line."""
    line, data, after_return = bytearray(), list[bytes](), False
    async for chunk in chunks:
        *ends, rest = _LINE_END.split(chunk.removeprefix(b"\n") if after_return else chunk)
        after_return = chunk.endswith(b"\r")
        for end in ends:
            whole, line = bytes(line + end).removeprefix(b"\xef\xbb\xbf"), bytearray()
            if whole.startswith(b"data:") and whole[5:].strip():
                data.append(whole[5:])
            elif data and not whole:
                yield b"\n".join(data)
                data = []
        line += rest
