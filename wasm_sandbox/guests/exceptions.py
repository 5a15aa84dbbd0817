"""Reads what a guest says of the exception that ended its code."""

from __future__ import annotations

from dataclasses import dataclass

from python_wasm.runner.protocol import MAX_ERROR_CHARACTERS, MAX_FRAMES, MAX_SOURCE_CHARACTERS, shorten

from . import data

_MAX_BYTES = 256 << 10


@dataclass(frozen=True, kw_only=True)
class Frame:
    """One call in the code's own traceback. `source` is the text of that line."""

    file: str
    line: int
    function: str
    source: str


@dataclass(frozen=True, kw_only=True)
class ExceptionInfo:
    """The exception that ended the code. The code chose all of it, so treat it as any other output."""

    type: str
    message: str
    # The outermost first.
    frames: tuple[Frame, ...] = ()


def read_exception(body: memoryview) -> ExceptionInfo | None:
    """None if it is malformed. The error's text is still to come, so the run need not fail for this."""
    if len(body) > _MAX_BYTES:
        return None
    try:
        described = data.parse(body.tobytes())
    except ValueError:
        return None
    match described:
        case {"type": str(kind), "message": str(message), "frames": list(frames)}:
            kept = tuple(filter(None, map(_frame, frames[-MAX_FRAMES:])))
            return ExceptionInfo(type=_short(kind), message=shorten(message, MAX_ERROR_CHARACTERS), frames=kept)
    return None


def _frame(described: object) -> Frame | None:
    match described:
        case {"file": str(file), "line": int(line), "function": str(function), "source": str(source)} if (
            0 <= line < 2**31
        ):
            return Frame(file=_short(file), line=int(line), function=_short(function), source=_short(source))
    return None


def _short(text: str) -> str:
    return shorten(text, MAX_SOURCE_CHARACTERS)
