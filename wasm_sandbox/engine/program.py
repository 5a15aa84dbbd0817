"""A compiled module, linked to the host's functions and ready to be instantiated."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from operator import methodcaller
from pathlib import Path
from struct import Struct
from typing import Any, NamedTuple

from .._util.objects import lazy
from .._util.progress import progress
from . import cache, module, native
from .engine import Engine
from .faults import GuestFault

# A handler takes the run's host object and the import's arguments, which are unsigned.
Handler = Callable[..., int | None]
Imports = Mapping[tuple[str, str], Handler]
# It is given the Instance, and calls into it.
Entry = Callable[[Any], object]


class Binding(NamedTuple):
    handler: Handler
    arguments: Struct
    result: Struct | None


class Program:
    def __init__(
        self, engine: Engine, compiled: Path | cache.InMemory, imports: Callable[[], Imports], callback: object
    ) -> None:
        """`imports` is called when a guest first calls one, which a small run never does."""
        self._imports = imports
        self.engine = engine
        self.entry: Entry = methodcaller("call", "run")
        self._wanted: list[tuple[str, str, module.Signature]] = []
        linker = native.linker_new(engine.address)
        try:
            native.linker_allow_shadowing(linker, True)
            with module.loaded(engine.address, compiled) as loaded:
                for wanted in module.imports_of(loaded):
                    self._define(linker, wanted, callback)
                self.functions, self.globals = module.exports_of(loaded)
                self.address = native.create(native.linker_prepare, linker, loaded)
        finally:
            native.linker_delete(linker)
        weakref.finalize(self, native.prepared_delete, self.address).atexit = False

    def _define(self, linker: int, wanted: module.Import, callback: object) -> None:
        place, name, function_type = wanted
        if function_type is None:
            raise GuestFault(f"it imports {name}, which is no function")
        names = [part for text in (place.encode(), name.encode()) for part in (text, len(text))]
        native.check(native.define_function(linker, *names, function_type, callback, len(self._wanted), None))
        self._wanted.append((place, name, module.signature_of(function_type)))

    @lazy
    def bindings(self) -> list[Binding]:
        handlers = self._imports()
        return [
            Binding(handlers.get((place, name)) or _missing(f"{place} {name}"), given, taken if taken.size else None)
            for place, name, (given, taken) in self._wanted
        ]


def _missing(name: str) -> Handler:
    def refuse(*_: object) -> None:
        raise GuestFault(f"it called {name}, which the sandbox does not provide")

    return refuse


def compiled_module(engine: Engine, wasm: Callable[[], bytes], wasm_hash: str) -> Path | cache.InMemory:
    def compile_module() -> bytes:
        with progress("compiling the guest for this machine, once"):
            return engine.compile(wasm())

    return cache.fetch("module", f"{wasm_hash} {engine.fingerprint}", compile_module)
