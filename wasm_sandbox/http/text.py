"""Turns what a server sent into text that holds no secret."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from encodings import normalize_encoding
from encodings.aliases import aliases

import httpx

from ..errors import ToolError

_MARK = "[secret]"
# These keep ASCII as it is and decode in linear time. Many of Python's other codecs do not.
_CHARSETS = re.compile(
    r"latin_1|iso8859_([1-9]|1[013-6])|cp(125[0-8]|866|874|932|949|950)|koi8_[ru]|mac_roman|tis_620"
    r"|gbk|gb2312|gb18030|big5|big5hkscs|shift_jis|euc_jp|iso2022_jp|euc_kr"
)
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
                return self.text(redacted.decode(_charset(response), errors).removeprefix("\ufeff"))
        raise ToolError(f"The answer (status {response.status_code}) is not text, and only text can be fetched")


def _charset(response: httpx.Response) -> str:
    name = normalize_encoding((response.charset_encoding or "").lower())
    name = aliases.get(name, name)
    return name if _CHARSETS.fullmatch(name) else "utf_8"
