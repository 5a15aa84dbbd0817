"""Turns an uncaught exception into text that lets a model repair its code."""

from __future__ import annotations

import json
import linecache
import os
import traceback
from collections import deque
from types import TracebackType

from ..protocol import MAX_ERROR_CHARACTERS, MAX_FRAMES, MAX_SOURCE_CHARACTERS, shorten

LIBRARY = os.path.dirname(traceback.__file__)
# Python 3.15 adds this to a failed import, after our own advice.
_SITE_HINT = (
    " Site initialization is disabled, did you forget to add the site-packages directory to sys.path"
    " or to enable your virtual environment?"
)
NOT_THE_CODES_OWN = (f"{LIBRARY}/", "<reactor>", "/runner/", "/packages/", "/world/", "<frozen ")
_FRAMES_AT_EACH_END = MAX_FRAMES // 2


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(MemoryError) is not None
    if isinstance(error, SystemError):
        # Some of the compiler's allocations fail without a word.
        return str(error).startswith("<built-in function compile> returned NULL")
    # The parser raises this too, for source that is nested too deeply.
    return isinstance(error, MemoryError) and not str(error).startswith("Parser stack overflowed")


def describe(error: BaseException) -> str:
    try:
        left_out = sum(map(_keep_own_frames, _related(error)))
        text = "".join(traceback.format_exception(error)).rstrip().replace(_SITE_HINT, "")
        if left_out:
            text = text.replace("call last)", f"call last; {left_out} calls in the middle are left out)", 1)
        return shorten(text, MAX_ERROR_CHARACTERS)
    except Exception:
        # The code may have left no memory or stack to format with.
        return type(error).__name__


def as_data(error: BaseException) -> bytes | None:
    """The JSON for `result.exception`, or None if the code has left no memory or stack to make it."""
    try:
        _keep_own_frames(error)
        places = [
            (frame.f_code.co_filename, line or 0, frame.f_code.co_name)
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        if isinstance(error, SyntaxError) and isinstance(error.lineno, int) and error.filename:
            places = [*places[1 - MAX_FRAMES :], (str(error.filename), error.lineno, "<module>")]
        frames = [
            {"file": file, "line": line, "function": function, "source": _source(file, line)}
            for file, line, function in places
        ]
        message = shorten(_message(error), MAX_ERROR_CHARACTERS)
        described = {"type": type(error).__name__, "message": message, "frames": frames}
        return json.dumps(described, ensure_ascii=False).encode(errors="replace")
    except Exception:
        return None


def _source(file: str, line: int) -> str:
    return shorten(linecache.getline(file, line).strip(), MAX_SOURCE_CHARACTERS)


def _message(error: BaseException) -> str:
    try:
        return str(error.msg if isinstance(error, SyntaxError) else error)
    except Exception:
        return "<exception str() failed>"


def _related(error: BaseException) -> list[BaseException]:
    found, seen = [error], {id(error)}
    for item in found:
        for other in (
            item.__cause__,
            item.__context__,
            *(item.exceptions if isinstance(item, BaseExceptionGroup) else ()),
        ):
            if other is not None and id(other) not in seen:
                seen.add(id(other))
                found.append(other)
    return found


def _keep_own_frames(error: BaseException) -> int:
    """Returns how many of the code's own frames it left out, as formatting each one is slow."""
    first: list[TracebackType] = []
    last: deque[TracebackType] = deque(maxlen=_FRAMES_AT_EACH_END)
    entry, count = error.__traceback__, 0
    while entry is not None:
        name = entry.tb_frame.f_code.co_filename
        if not name.startswith(NOT_THE_CODES_OWN) and not name.endswith((".pyx", ".pxi", ".pxd")):
            (first if count < _FRAMES_AT_EACH_END else last).append(entry)
            count += 1
        entry = entry.tb_next
    for kept in reversed([*first, *last]):
        entry = TracebackType(entry, kept.tb_frame, kept.tb_lasti, kept.tb_lineno)
    BaseException.with_traceback(error, entry)
    return count - len(first) - len(last)
