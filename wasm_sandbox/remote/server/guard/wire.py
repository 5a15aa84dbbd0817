"""A client's socket, as uvicorn sees it."""

from __future__ import annotations

import asyncio
import socket
import struct
from contextlib import suppress
from typing import Any

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Wire(asyncio.Transport):
    """Counts what is written, and keeps an upgrade to another protocol from taking the socket away from the guard."""

    def __init__(self, transport: asyncio.Transport, protocol: asyncio.Protocol) -> None:
        self._transport = transport
        self.protocol = protocol
        self.written_bytes = 0
        self._is_paused_by_protocol = False
        self._is_paused_by_guard = False

    def write(self, data: bytes | bytearray | memoryview) -> None:
        # uvicorn hears of a closed socket a little later, and uvloop would raise meanwhile.
        if not self._transport.is_closing():
            self.written_bytes += len(data)
            self._transport.write(data)

    def get_write_buffer_size(self) -> int:
        return self._transport.get_write_buffer_size()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._transport.get_extra_info(name, default)

    def set_protocol(self, protocol: Any) -> None:
        self.protocol = protocol

    def get_protocol(self) -> asyncio.Protocol:
        return self.protocol

    def pause_reading(self) -> None:
        self._is_paused_by_protocol = True
        self._update_reading()

    def resume_reading(self) -> None:
        self._is_paused_by_protocol = False
        self._update_reading()

    def hold_back(self, is_held: bool) -> None:
        """The guard's own pause, which the protocol cannot lift."""
        if is_held != self._is_paused_by_guard:
            self._is_paused_by_guard = is_held
            self._update_reading()

    def _update_reading(self) -> None:
        if self._transport.is_closing():
            return
        if self._is_paused_by_protocol or self._is_paused_by_guard:
            self._transport.pause_reading()
        else:
            self._transport.resume_reading()

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def close(self) -> None:
        self._transport.close()

    def abort(self) -> None:
        """Unlike `close`, it does not wait for the client to read."""
        if self.get_write_buffer_size():
            # The kernel would otherwise go on holding its part of the answer.
            with suppress(OSError):
                self.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self._transport.abort()
