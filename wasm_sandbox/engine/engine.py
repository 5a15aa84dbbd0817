"""The process's one wasmtime engine, and its settings."""

from __future__ import annotations

import json
import sys
from contextlib import suppress
from itertools import takewhile

from .._util import forking
from .._util.threads import WASM_STACK_BYTES
from . import cache, library, native
from .module import compile_module
from .signals import TrapHandlers

_WHOLE_ADDRESS_SPACE = 1 << 32
_SMALL_RESERVATION = 512 << 20
_AMPLE_ADDRESS_LIMIT = 1 << 40
_forked = False


class Engine:
    def __init__(self) -> None:
        self.max_memory_bytes = _SMALL_RESERVATION if _address_space_is_limited() else _WHOLE_ADDRESS_SPACE
        self._settings: dict[str, bool | int] = {
            "consume_fuel": True,
            "epoch_interruption": True,
            # Without this, a wasm stack above 2 MiB aborts the process.
            "async_stack_size": 2 * WASM_STACK_BYTES,
            "max_wasm_stack": WASM_STACK_BYTES,
            # The host keeps a view of each memory, and maps images over it.
            "memory_may_move": False,
            "memory_reservation": self.max_memory_bytes,
            "memory_reservation_for_growth": 0,
            # Mach ports do not survive fork().
            "macos_use_mach_ports": False,
        }
        version = library.version()
        native.trap_names.update(json.loads(bytes(cache.mapped(cache.fetch("traps", version, _check_and_list_traps)))))
        self.address = _new_engine(self._settings)
        self.trap_handlers = TrapHandlers()
        self.fingerprint = f"{version} {self._settings} {sys.platform} {_processor()}"

    def compile(self, wasm: bytes) -> bytes:
        # A forked child has none of the compiler's threads, and would wait for them for ever.
        compiler = _new_engine(self._settings | {"parallel_compilation": not _forked})
        try:
            return compile_module(compiler, wasm)
        finally:
            native.engine_delete(compiler)


def _new_engine(settings: dict[str, bool | int]) -> int:
    config = native.config_new()
    for name, value in settings.items():
        native.set_option(config, name, value)
    return int(native.engine_new(config))


def _check_and_list_traps() -> bytes:
    native.check_layouts()
    return json.dumps(list(native.declared_trap_names().items())).encode()


def _address_space_is_limited() -> bool:
    if sys.platform == "win32":
        return False
    import resource

    return 0 <= resource.getrlimit(resource.RLIMIT_AS)[0] < _AMPLE_ADDRESS_LIMIT


def _processor() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        return "".join(line for line in takewhile(str.strip, lines) if line.startswith(("flags", "Features")))
    import platform

    return f"{platform.machine()} {platform.node()}"


def _note_fork() -> None:
    global _forked
    _forked = True


forking.in_child(_note_fork)
