"""For the clients of servers that the user names: a model's, and RemoteExecutor's."""

from __future__ import annotations

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache

import httpx

from ..errors import UsageError

tls_context = cache(httpx.create_ssl_context)


def server_url(name: str, text: object) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text.strip() if isinstance(text, str) else "")
        if url.scheme in ("http", "https") and url.host:
            return url
    raise UsageError(f"{name} must be a URL that starts with http:// or https://")


def retry_after(headers: httpx.Headers) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(ValueError):
            if (seconds := float(headers.get(name, "")) * unit) >= 0:
                return seconds
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None
