"""Finds the character set in which an answer says that it is written."""

from __future__ import annotations

import codecs
import re
from contextlib import suppress
from encodings import normalize_encoding
from encodings.aliases import aliases
from html.parser import HTMLParser

import httpx

# These keep ASCII as it is and decode in linear time. Many of Python's other codecs do not.
_SAFE = re.compile(
    r"utf_8|latin_1|iso8859_([1-9]|1[013-6])|cp(125[0-8]|866|874|932|949|950)|koi8_[ru]|mac_roman|tis_620"
    r"|gbk|gb2312|gb18030|big5|big5hkscs|shift_jis|euc_jp|iso2022_jp|euc_kr"
)
# Browsers read these names as the larger sets, and pages rely on that.
_IN_BROWSERS = {
    "latin_1": "cp1252",
    "iso_8859_8_i": "iso8859_8",
    "iso8859_9": "cp1254",
    "tis_620": "cp874",
    "windows_874": "cp874",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "x_gbk": "gb18030",
    "shift_jis": "cp932",
    "x_sjis": "cp932",
    "windows_31j": "cp932",
    "euc_kr": "cp949",
}
# HTML puts the declaration in the first 1,024 bytes, but many pages have it later.
_BYTES_SEARCHED = 4096
_XML_DECLARATION = re.compile(r"""<\?xml\s[^>]{0,200}?encoding\s*=\s*["']([\w.:-]+)""")
_CHARSET_PARAMETER = re.compile(r"""charset\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE)


def charset_of(response: httpx.Response, body: bytes) -> str:
    """The codec's name. As in a browser, a byte-order mark comes first, then the header, then the page's own word."""
    if body.startswith(codecs.BOM_UTF8):
        return "utf_8"
    kind = response.headers.get("content-type", "text/html").partition(";")[0].strip().lower()
    start = body[:_BYTES_SEARCHED].decode("latin_1")
    labels = [response.charset_encoding or ""]
    if kind.endswith(("/xml", "+xml", "/html")) and (declaration := _XML_DECLARATION.match(start)):
        labels.append(declaration[1])
    is_page = kind in ("text/html", "application/xhtml+xml")
    if is_page:
        labels += _MetaTags.labels_in(start)
    for label in labels:
        name = normalize_encoding(label.lower())
        name = aliases.get(name, name)
        name = _IN_BROWSERS.get(name, name) if is_page else name
        if _SAFE.fullmatch(name):
            return name
    return "utf_8"


class _MetaTags(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self._labels: list[str] = []

    @classmethod
    def labels_in(cls, page: str) -> list[str]:
        parser = cls()
        # The parser raises these for some broken markup.
        with suppress(AssertionError, ValueError):
            parser.feed(page)
        return parser._labels

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag != "meta":
            return
        given = {name: (value or "").strip() for name, value in attrs}
        if "charset" in given:
            self._labels.append(given["charset"])
        elif given.get("http-equiv", "").lower() == "content-type":
            self._labels += _CHARSET_PARAMETER.findall(given.get("content", ""))
