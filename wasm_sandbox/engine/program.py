"""A compiled module, linked to the host's functions and ready to be instantiated."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from operator import methodcaller
from pathlib import Path
from struct import Struct
from typing import TYPE_CHECKING, NamedTuple

from .._util.progress import progress
from . import cache, module, native
from .engine import Engine
from .faults import GuestFault

if TYPE_CHECKING:
    from .instance import Instance

# A handler takes the run's host object and the import's arguments, which are unsigned.
Handler = Callable[..., int | None]
Imports = Mapping[tuple[str, str], Handler]
Entry = Callable[["Instance"], object]


class Binding(NamedTuple):
    handler: Handler
    arguments: Struct
    result: Struct | None


class Program:
    def __init__(self, engine: Engine, compiled: Path | cache.InMemory, imports: Imports, callback: object) -> None:
        self.engine = engine
        self.entry: Entry = methodcaller("call", "run")
        self.bindings: list[Binding] = []
        linker = native.linker_new(engine.address)
        try:
            native.linker_allow_shadowing(linker, True)
            with module.loaded(engine.address, compiled) as loaded:
                for wanted in module.imports_of(loaded):
                    self._define(linker, wanted, imports, callback)
                self.functions, self.globals = module.exports_of(loaded)
                self.address = native.create(native.linker_prepare, linker, loaded)
        finally:
            native.linker_delete(linker)
        weakref.finalize(self, native.prepared_delete, self.address).atexit = False

    def _define(self, linker: int, wanted: module.Import, imports: Imports, callback: object) -> None:
        place, name, function_type = wanted
        if function_type is None:
            raise GuestFault(f"it imports {name}, which is no function")
        handler = imports.get((place, name)) or _missing(f"{place} {name}")
        names = [part for text in (place.encode(), name.encode()) for part in (text, len(text))]
        native.check(native.define_function(linker, *names, function_type, callback, len(self.bindings), None))
        parameters, results = module.signature_of(function_type)
        self.bindings.append(Binding(handler, parameters, results if results.size else None))


def _missing(name: str) -> Handler:
    def refuse(*_: object) -> None:
        raise GuestFault(f"it called {name}, which the sandbox does not provide")

    return refuse


def compiled_module(engine: Engine, wasm: Callable[[], bytes], wasm_hash: str) -> Path | cache.InMemory:
    def compile_module() -> bytes:
        with progress("compiling the guest for this machine, once"):
            return engine.compile(wasm())

    return cache.fetch("module", f"{wasm_hash} {engine.fingerprint}", compile_module)
