"""The state of an instance between two calls, as a file that new instances map copy-on-write."""

from __future__ import annotations

import ctypes
import json
import mmap
import os
import sys
import weakref
from pathlib import Path
from typing import NamedTuple

from .._util import real
from .cache import InMemory
from .memory import Memory
from .native import buffer_address

_MAP_FIXED = 0x10
_TRAILER_BYTES = 4096
# Beside the globals, in the trailer. No global can have this name.
_ADDRESSES = " addresses"

if sys.platform != "win32":
    _mmap = ctypes.PyDLL(None, use_errno=True).mmap
    _mmap.restype = ctypes.c_ssize_t
    _mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64)


class Addresses(NamedTuple):
    """Where in its memory a guest keeps the buffers that it shares with the host."""

    stdout: int
    stderr: int
    # 0 for a guest that has none.
    tray: int = 0


def encode_image(memory: bytes, globals_: dict[str, int], addresses: Addresses | None = None) -> bytes:
    return memory + json.dumps(globals_ | {_ADDRESSES: addresses}).encode().ljust(_TRAILER_BYTES)


class Image:
    def __init__(self, entry: Path | InMemory) -> None:
        self._descriptor: int | None = None
        # Of `memory` in the host, or 0 if it is not mapped.
        self.address = 0
        if isinstance(entry, Path):
            self._descriptor = os.open(entry, os.O_RDONLY)
        elif hasattr(os, "memfd_create"):
            self._descriptor = os.memfd_create("wasm-sandbox-image")
            with open(self._descriptor, "wb", closefd=False) as file:
                file.write(entry.content)
        else:
            content = memoryview(entry.content)
        if self._descriptor is not None:
            weakref.finalize(self, real.close, self._descriptor).atexit = False
            # ctypes tells the address only of what is writable.
            mapped = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_COPY)
            self.address, content = buffer_address(mapped), memoryview(mapped).toreadonly()
        self.memory = content[:-_TRAILER_BYTES]
        trailer = json.loads(bytes(content[-_TRAILER_BYTES:]))
        addresses = trailer.pop(_ADDRESSES, None)
        self.globals: dict[str, int] = trailer
        # None for a guest that speaks version 1 of the channel, and tells its addresses anew in each run.
        self.addresses = Addresses(*addresses) if addresses else None

    def load_into(self, memory: Memory) -> None:
        """The memory must already be as large as the image."""
        if sys.platform == "win32" or self._descriptor is None:
            memory.write(0, self.memory)
            return
        assert memory.size >= len(self.memory)
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
        if _mmap(memory.base, len(self.memory), access, flags, self._descriptor, 0) == -1:
            raise OSError(ctypes.get_errno(), "cannot map the guest's image")


def discard(memory: Memory) -> None:
    """Gives the pages of a guest that will never run again back to the system, before its store can be closed."""
    if sys.platform != "win32":
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
        _mmap(memory.base, memory.size, access, flags, -1, 0)
