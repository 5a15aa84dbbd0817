"""Turns an uncaught exception into text that lets a model repair its code."""

from __future__ import annotations

import traceback

from .protocol import MAX_ERROR_CHARACTERS, shorten

_NOT_THE_CODES_OWN = ("/python/", "/runner/", "/packages/", "/world/", "<frozen ")


def describe(error: BaseException) -> str:
    try:
        report = traceback.TracebackException.from_exception(error, lookup_lines=False, compact=True)
        waiting = [report]
        while waiting:
            item = waiting.pop()
            item.stack[:] = [frame for frame in item.stack if not frame.filename.startswith(_NOT_THE_CODES_OWN)]
            waiting += filter(None, [item.__cause__, item.__context__, *(item.exceptions or ())])
        return shorten("".join(report.format()).rstrip(), MAX_ERROR_CHARACTERS)
    except Exception:
        # The code may have left no memory or stack to format with.
        return type(error).__name__
