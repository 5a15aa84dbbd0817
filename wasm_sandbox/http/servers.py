"""For the clients of servers that the user names: a model's, and RemoteExecutor's."""

from __future__ import annotations

import time
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from ..errors import UsageError

# httpx and email are slow to import, so they are left until a server is asked.
if TYPE_CHECKING:
    from ssl import SSLContext

    import httpx


@cache
def tls_context() -> SSLContext:
    import httpx

    return httpx.create_ssl_context()


def server_url(name: str, text: object) -> httpx.URL:
    import httpx

    with suppress(httpx.InvalidURL):
        url = httpx.URL(text.strip() if isinstance(text, str) else "")
        if url.scheme in ("http", "https") and url.host:
            return url
    raise UsageError(f"{name} must be a URL that starts with http:// or https://")


def retry_after(headers: httpx.Headers) -> float | None:
    from email.utils import parsedate_to_datetime

    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(ValueError):
            if (seconds := float(headers.get(name, "")) * unit) >= 0:
                return seconds
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None
