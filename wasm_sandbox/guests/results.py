"""Reads the result, or the error, that a guest hands in."""

from __future__ import annotations

from python_wasm.runner import protocol

from ..engine.faults import GuestFault
from ..limits import Limits, size_text
from . import data
from .outcome import Outcome, out_of_memory, previewed

_MAX_TEXT_BYTES = 4 * protocol.MAX_ERROR_CHARACTERS
_NO_RESULT = Outcome("ok", None, 0), Outcome("ok", None, 0, explicit=True)


def read_finish(body: memoryview, how: int, explicit: bool, exit_code: int, limits: Limits, keep: int) -> Outcome:
    if how == protocol.OK:
        return _read_value(body, explicit, limits, keep) if body else _NO_RESULT[explicit]
    if how == protocol.PREVIEW:
        return previewed(_text(body))
    error = _text(body) or "The code failed"
    if how == protocol.OUT_OF_MEMORY:
        return out_of_memory(limits, error)
    return Outcome("error", error, exit_code % 256 or 1)


def read_table(body: memoryview) -> str:
    return _text(body)[: protocol.MAX_TABLE_CHARACTERS]


def _text(body: memoryview) -> str:
    return str(body[:_MAX_TEXT_BYTES], "utf-8", "replace")


def _read_value(body: memoryview, explicit: bool, limits: Limits, keep: int) -> Outcome:
    if len(body) > limits.payload_bytes:
        limit = size_text(limits.payload_bytes)
        return _too_large(body, explicit, f"The result is {len(body):,} bytes, over the limit of {limit}. Return less")
    as_json, most = body.tobytes(), data.max_result_values(limits)
    if data.count_values(as_json, most) > most:
        return _too_large(body, explicit, f"The result holds more than {most:,} values. Return less, or write a file")
    try:
        return Outcome("ok", None, 0, *data.read_result(as_json, keep), explicit)
    except ValueError as error:
        raise GuestFault(f"its result is not valid JSON: {error}") from None


def _too_large(body: memoryview, explicit: bool, error: str) -> Outcome:
    """A last expression was only a glance, and does not fail the run."""
    if explicit:
        return Outcome("error", error, 1)
    return previewed(_text(body)[: protocol.MAX_PREVIEW_CHARACTERS - 3] + "...")
