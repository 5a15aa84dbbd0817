"""The process's one wasmtime engine, and its settings."""

from __future__ import annotations

import platform
import sys
from contextlib import suppress
from importlib import metadata
from itertools import takewhile

import wasmtime

from .._util import forking
from .threads import WASM_STACK_BYTES
from . import native, room
from .signals import TrapHandlers

_forked = False


class Engine:
    def __init__(self) -> None:
        self.max_memory_bytes = room.reservation_bytes()
        self._settings: dict[str, object] = {
            "consume_fuel": True,
            "epoch_interruption": True,
            "max_wasm_stack": WASM_STACK_BYTES,
            # The host keeps a view of each memory, and maps images over it.
            "memory_may_move": False,
            "memory_reservation": self.max_memory_bytes,
            "memory_reservation_for_growth": 0,
            # Mach ports do not survive fork().
            "macos_use_mach_ports": False,
        }
        self.wasmtime = wasmtime.Engine(self._config())
        self.address = native.address(self.wasmtime)
        self.trap_handlers = TrapHandlers()
        self.fingerprint = f"{metadata.version('wasmtime')} {self._settings} {sys.platform} {_processor()}"

    def _config(self, **extra: object) -> wasmtime.Config:
        config = wasmtime.Config()
        # Without this, a wasm stack above 2 MiB aborts the process.
        native.set_async_stack_size(native.address(config), 2 * WASM_STACK_BYTES)
        for name, value in (self._settings | extra).items():
            # Through the property, since a misspelt attribute would be accepted and ignored.
            getattr(wasmtime.Config, name).__set__(config, value)
        return config

    def compile(self, wasm: bytes) -> bytearray:
        # A forked child has none of the compiler's threads, and would wait for them for ever.
        engine = wasmtime.Engine(self._config(parallel_compilation=not _forked))
        with engine, wasmtime.Module(engine, wasm) as module:
            compiled: bytearray = module.serialize()
        return compiled


def _processor() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        return "".join(line for line in takewhile(str.strip, lines) if line.startswith(("flags", "Features")))
    return f"{platform.machine()} {platform.node()}"


def _note_fork() -> None:
    global _forked
    _forked = True


forking.in_child(_note_fork)
