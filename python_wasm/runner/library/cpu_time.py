"""WASI has no clock for processor time. This one is the time that has passed, less sleeps and waits for tools."""

from __future__ import annotations

import time
from types import SimpleNamespace
from typing import Any

from .. import channel
from ..concurrency import scheduler
from ..protocol import CALL, CALL_NOW, WAIT

_native_send, _native_info = channel.send_packed, time.get_clock_info
_waited = 0.0
_latest = 0.0


def _timed_send(message: bytes) -> bytes:
    global _waited
    if message[0] not in (CALL, CALL_NOW, WAIT):
        return _native_send(message)
    start = time.monotonic()
    try:
        return _native_send(message)
    finally:
        _waited += time.monotonic() - start


def process_time() -> float:
    global _latest
    # Only differences between readings mean anything, so code that takes none need not pay for timing its tool calls.
    vars(channel)["send_packed"] = _timed_send
    # The clock moves in steps, so a short sleep can count for more than the clock has moved.
    _latest = max(_latest, time.monotonic() - scheduler.slept - _waited)
    return _latest


def process_time_ns() -> int:
    return int(process_time() * 1e9)


def get_clock_info(name: Any, /) -> Any:
    if name in ("process_time", "thread_time"):
        return SimpleNamespace(**vars(_native_info("monotonic")))
    return _native_info(name)


def install() -> None:
    vars(time).update(process_time=process_time, process_time_ns=process_time_ns, get_clock_info=get_clock_info)
    vars(time).update(thread_time=process_time, thread_time_ns=process_time_ns)
