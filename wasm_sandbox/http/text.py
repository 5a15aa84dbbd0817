"""Turns what a server sent into text that holds no secret."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress

import httpx

from ..errors import ToolError
from .charsets import charset_of

_MARK = "[secret]"
_TEXT_TYPES = re.compile(r"text/|[^;]*[/+](json|xml|javascript)\b", re.IGNORECASE)


class Redactor:
    """Servers echo credentials in their error messages."""

    def __init__(self, secrets: Iterable[str]) -> None:
        parts = {part for secret in secrets for part in (secret, secret.rpartition(" ")[2]) if part}
        # Longest first, and the mark too, so that a short secret breaks up neither a longer one nor a mark.
        pattern = "|".join(map(re.escape, sorted({_MARK, *parts}, key=len, reverse=True)))
        self._in_text, self._in_bytes = re.compile(pattern), re.compile(pattern.encode())

    def text(self, text: str) -> str:
        return self._in_text.sub(_MARK, text)

    def body(self, response: httpx.Response, body: bytes) -> str:
        # Decoding can both garble a secret and bring one to light, so look before and after.
        redacted = self._in_bytes.sub(_MARK.encode(), body)
        errors = "replace" if _TEXT_TYPES.match(response.headers.get("content-type", "")) else "strict"
        if b"\0" not in body:
            with suppress(UnicodeDecodeError):
                return self.text(redacted.decode(charset_of(response, body), errors).removeprefix("\ufeff"))
        raise ToolError(f"The answer (status {response.status_code}) is not text, and only text can be fetched")
