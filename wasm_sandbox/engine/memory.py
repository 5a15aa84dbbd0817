"""A guest's linear memory. Every address and size that a guest supplies is checked here."""

from __future__ import annotations

from struct import Struct
from typing import Any

from . import native
from .faults import GuestFault

PAGE_BYTES = 65536


class Memory:
    def __init__(self, context: int, handle: int) -> None:
        self._context = context
        self._handle = handle
        self.base: int = native.memory_data(context, handle)
        self.moved_bytes = 0
        self._known_size = self.size
        self._view = native.view(self.base, self._known_size)

    @property
    def size(self) -> int:
        return int(native.memory_size(self._context, self._handle))

    def _span(self, address: int, size: int) -> memoryview:
        end = address + size
        if end > self._known_size:
            # Memory never moves or shrinks, so a view goes stale only by being too short.
            self._known_size = self.size
            self._view = native.view(self.base, self._known_size)
        if not 0 <= address <= end <= self._known_size:
            raise GuestFault("it passed an address outside its memory")
        return self._view[address:end]

    def borrow(self, address: int, size: int) -> memoryview:
        """Only for use before the host call returns."""
        self.moved_bytes += size
        return self._span(address, size)

    def read(self, address: int, size: int) -> bytes:
        self.moved_bytes += size
        return self._span(address, size).tobytes()

    def write(self, address: int, data: bytes | bytearray | memoryview) -> None:
        size = len(data)
        self.moved_bytes += size
        self._span(address, size)[:] = data

    def unpack(self, layout: Struct, address: int) -> tuple[Any, ...]:
        if not 0 <= address <= self._known_size - layout.size:
            self._span(address, layout.size)
        return layout.unpack_from(self._view, address)

    def pack(self, layout: Struct, address: int, *values: int) -> None:
        if not 0 <= address <= self._known_size - layout.size:
            self._span(address, layout.size)
        layout.pack_into(self._view, address, *values)

    def close(self) -> None:
        """Later use raises, where it would otherwise touch unmapped memory."""
        self._view.release()
        # So that no address makes it ask the closed store for a new view.
        self._known_size = 1 << 64
