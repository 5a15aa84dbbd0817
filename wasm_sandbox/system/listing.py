"""Hands a folder's listing to the guest in pages. WASI's own way costs two calls and two looks at the host an entry."""

from __future__ import annotations

import errno
from collections.abc import Mapping

from python_wasm.runner.process.reserved import PAGE_BYTES

from .nodes import failure


class Pages:
    """Holds only the latest listing. `python_wasm/runner/process/reserved.py` has the form of a page."""

    def __init__(self) -> None:
        self.is_offered = True
        self._text = b""
        self._position = self._number = 0

    def first(self, marks: Mapping[str, str]) -> str:
        self._text = "".join(f"{marks[name]}{name}/" for name in sorted(marks)).encode()
        self._position = 0
        self._number += 1
        return self.next(self._number)

    def next(self, number: int) -> str:
        if number != self._number:
            raise failure(errno.EBUSY)
        start = self._position
        self._position = max(start, self._text.rfind(b"/", start, start + PAGE_BYTES) + 1)
        page = self._text[start : self._position].decode()
        if self._position < len(self._text):
            return f"{page}{number}"
        self._text = b""
        return f"{page}0"
