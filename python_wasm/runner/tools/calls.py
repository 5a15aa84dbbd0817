"""Tool calls on their way to the host and back."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Generator
from typing import Any

from .. import channel
from ..protocol import ABANDON, ANSWER, CALL, CALL_NOW, FOREVER, HEADERS, MAX_CALLS_IN_FLIGHT, MAX_NAME_CHARACTERS, WAIT
from ..values import incoming


class ToolError(Exception):
    """The host refused a tool call, or the tool failed."""

    __module__ = "builtins"


class Call:
    """One call. Nothing is sent until it is awaited, or asked for its answer."""

    def __init__(self, name: str, arguments: bytes) -> None:
        self.name = name
        self.arguments = arguments
        self.number = 0
        self.answer: tuple[bool, bytes] | None = None
        self._arrival: asyncio.Future[None] | None = None

    def __repr__(self) -> str:
        return f"<call of {self.name}; await it>"

    def __await__(self) -> Generator[Any, None, Any]:
        if self._arrival is None:
            self._arrival = asyncio.get_running_loop().create_future()
            _waiting.append(self)
            _send_waiting()
        try:
            yield from self._arrival.__await__()
        except asyncio.CancelledError:
            self._abandon()
            raise
        return self._result()

    def run_beside_others(self) -> Any:
        while len(_in_flight) >= MAX_CALLS_IN_FLIGHT:
            _receive(channel.send(WAIT, FOREVER))
        self.send(FOREVER)
        while self.answer is None:
            wait(FOREVER)
        if _waiting:
            _send_waiting()
        return self._result()

    def send(self, wait_ns: int) -> None:
        global _last_number
        self.number = _last_number = _last_number + 1
        name = encode_name(self.name)
        reply = channel.send(CALL, self.number, wait_ns, len(name), body=name + self.arguments)
        _in_flight[self.number] = self
        _receive(reply)

    def answered(self, ok: bool, body: bytes) -> None:
        self.answer = ok, body
        if self._arrival is not None and not self._arrival.done() and not self._arrival.get_loop().is_closed():
            self._arrival.set_result(None)

    def _abandon(self) -> None:
        if _in_flight.pop(self.number, None):
            channel.send(ABANDON, self.number)
            _send_waiting()

    def _result(self) -> Any:
        assert self.answer is not None
        ok, body = self.answer
        if not ok:
            raise ToolError(body.decode())
        return incoming.read(body)


_in_flight: dict[int, Call] = {}
_waiting: deque[Call] = deque()
_last_number = 0
_uses_tray = False
_pack_call_now = HEADERS[CALL_NOW].pack
_OK_AT, _BODY_AT = ANSWER.size - 1, ANSWER.size


def answer_to(name: str, encoded_name: bytes, arguments: bytes) -> Any:
    """Makes a call, and waits for it."""
    global _last_number, _uses_tray
    # A profiler or a finalizer can make a call while another's answer lies in the tray.
    if _in_flight or _waiting or _uses_tray:
        return Call(name, arguments).run_beside_others()
    _last_number += 1
    header = _pack_call_now(CALL_NOW, _last_number, len(encoded_name))
    _uses_tray = True
    try:
        reply = channel.send_packed(header + encoded_name + arguments) or channel.take()
    finally:
        _uses_tray = False
    if not reply[_OK_AT]:
        raise ToolError(reply[_BODY_AT:].decode())
    return incoming.read(reply[_BODY_AT:])


def encode_name(name: str) -> bytes:
    return name[: MAX_NAME_CHARACTERS + 1].encode("utf-8", "replace")


def reset() -> None:
    """The host abandons a run's calls when the run ends."""
    global _last_number
    if not (_last_number or _waiting):
        return
    _last_number = 0
    for call in (*_in_flight.values(), *_waiting):
        call.answered(False, b"The run that made this call ended before the answer came")
    _in_flight.clear()
    _waiting.clear()


def any_in_flight() -> bool:
    return bool(_in_flight)


def wait(timeout_ns: int) -> None:
    """Waits for one answer."""
    _receive(channel.send(WAIT, timeout_ns))
    _send_waiting()


def _send_waiting() -> None:
    while _waiting and len(_in_flight) < MAX_CALLS_IN_FLIGHT:
        call = _waiting.popleft()
        if call._arrival is not None and not call._arrival.cancelled():
            call.send(0)


def _receive(reply: bytes) -> None:
    if reply:
        number, ok = ANSWER.unpack_from(reply)
        _in_flight.pop(number).answered(ok, reply[ANSWER.size :])
