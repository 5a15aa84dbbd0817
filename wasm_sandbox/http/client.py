"""Makes one request for the HTTP tool, checking each hop."""

from __future__ import annotations

import asyncio
import ipaddress
import re
import socket
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import httpx

from ..errors import ToolError
from ..limits import size_text
from .policy import Address, HostPattern, Policy, host_of, is_public, port_of
from .text import Redactor

MAX_REDIRECTS = 5
# These decide where a request goes and how it is framed.
_THE_HOSTS_HEADERS = re.compile(r"host|connection|upgrade|te|expect|content-length|(transfer|accept)-encoding|proxy-.*")
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_tls = cache(httpx.create_ssl_context)


def is_sound_header(name: str, value: str) -> bool:
    return bool(_TOKEN.fullmatch(name)) and value.isascii() and value.isprintable()


@dataclass(frozen=True, repr=False)
class Client:
    policy: Policy
    secrets: Mapping[HostPattern, Mapping[str, str]]
    redactor: Redactor
    methods: Collection[str]
    max_bytes: int
    timeout: float

    async def fetch(
        self, method: str, url: str, params: Mapping[str, Any], headers: Mapping[str, str], **body: Any
    ) -> dict[str, Any]:
        for name, value in headers.items():
            if _THE_HOSTS_HEADERS.fullmatch(name.lower()) or not is_sound_header(name, value):
                raise ToolError(f"The header {name[:80]!r} cannot be set, or is not plain ASCII")
        if not url.strip().lower().startswith(("http://", "https://")):
            raise ToolError("The URL must start with http:// or https://")
        params = {
            name: [item for item in value if item is not None] if isinstance(value, list) else value
            for name, value in params.items()
            if value is not None
        }
        try:
            target = httpx.URL(url.strip())
            request = httpx.Request(method, target.copy_merge_params(params) if params else target, **body)
            if len(request.content) > self.max_bytes:
                raise ToolError(f"The request's body is over the limit of {size_text(self.max_bytes)}")
            async with asyncio.timeout(self.timeout):
                return await self._follow(request, {name: value.strip() for name, value in headers.items()})
        except (TimeoutError, httpx.TimeoutException):
            raise ToolError(f"The request did not finish within {self.timeout:g} s") from None
        except (httpx.InvalidURL, UnicodeError):
            raise ToolError("The URL, or one that it redirects to, is not valid") from None
        except (httpx.HTTPError, OSError) as error:
            raise ToolError(f"The request failed with {type(error).__name__}") from None

    async def _follow(self, request: httpx.Request, headers: Mapping[str, str]) -> dict[str, Any]:
        for _ in range(MAX_REDIRECTS + 1):
            # A bare transport: no cookies, proxies or connections are shared between calls, and so between users.
            async with httpx.AsyncHTTPTransport(verify=await asyncio.to_thread(_tls)) as transport:
                response = await self._send(transport, request, headers)
                same_method = response.status_code in (307, 308) or request.method == "HEAD"
                # No error: the request has had its effect, and must not look like one to try again.
                if not response.has_redirect_location or not (same_method or "GET" in self.methods):
                    return await self._read(response, request)
            target = request.url.join(response.headers["location"])
            if (target.scheme, target.netloc) != (request.url.scheme, request.url.netloc):
                headers = {
                    name: value for name, value in headers.items() if name.lower() not in ("authorization", "cookie")
                }
            if same_method:
                kept = {name: value for name, value in request.headers.items() if name == "content-type"}
                request = httpx.Request(request.method, target, headers=kept, content=request.content)
            else:
                request = httpx.Request("GET", target)
        raise ToolError(f"The request was redirected more than {MAX_REDIRECTS} times")

    async def _send(
        self, transport: httpx.AsyncHTTPTransport, request: httpx.Request, headers: Mapping[str, str]
    ) -> httpx.Response:
        url = request.url
        if not self.policy.allows_url(url):
            raise ToolError(
                f"{self.redactor.text(str(url.copy_with(query=None)))[:300]} is not on the list of allowed hosts"
            )
        addresses = await self._resolve(url)
        sent = httpx.Headers({"user-agent": "wasm-sandbox", "accept-encoding": "identity", **request.headers})
        sent.update(headers)
        for pattern, secret in self.secrets.items():
            if pattern.matches(url):
                if url.scheme != "https" and any(map(is_public, addresses)):
                    raise ToolError(self.redactor.text(f"{url.host} must be reached over https"))
                sent.update(secret)
        for address in addresses:
            # To the address that was checked, so that a second lookup cannot give another.
            pinned = url.copy_with(host=str(address))
            outgoing = httpx.Request(
                request.method, pinned, headers=sent, content=request.content, extensions={"sni_hostname": host_of(url)}
            )
            try:
                return await transport.handle_async_request(outgoing)
            except httpx.ConnectError:
                continue
        raise ToolError(self.redactor.text(f"Cannot connect to {url.host}, or its certificate is not valid"))

    async def _resolve(self, url: httpx.URL) -> list[Address]:
        found = await asyncio.get_running_loop().getaddrinfo(host_of(url), port_of(url), type=socket.SOCK_STREAM)
        addresses = list(dict.fromkeys(ipaddress.ip_address(item[4][0]) for item in found))
        if not all(self.policy.allows_address(url, address) for address in addresses):
            raise ToolError(self.redactor.text(f"{url.host} leads to a private address, which is not allowed"))
        return addresses

    async def _read(self, response: httpx.Response, request: httpx.Request) -> dict[str, Any]:
        is_compressed = response.headers.get("content-encoding", "").strip().lower() not in ("", "identity")
        body = bytearray()
        async for chunk in response.aiter_raw():
            # Only here, since an answer with no body, as to HEAD, has the header that a body would have had.
            if is_compressed and chunk:
                raise ToolError("The server compressed its answer, although it was asked not to")
            body += chunk
            if len(body) > self.max_bytes:
                raise ToolError(f"The answer is over the limit of {size_text(self.max_bytes)}")
        # A cookie can be a session that a secret header opened.
        headers = {name: self.redactor.text(value) for name, value in response.headers.items() if name != "set-cookie"}
        return {
            "status": response.status_code,
            "url": self.redactor.text(str(request.url)),
            "headers": headers,
            "text": self.redactor.body(response, bytes(body)),
        }
