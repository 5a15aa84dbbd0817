"""A compiled module, linked to the host's functions and ready to be instantiated."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from struct import Struct
from typing import TYPE_CHECKING, NamedTuple

import wasmtime

from .._util.progress import progress
from . import cache, native
from .engine import Engine
from .faults import GuestFault

if TYPE_CHECKING:
    from .instance import Instance

# A handler takes the run's host object and the import's arguments, which are unsigned.
Handler = Callable[..., int | None]
Imports = Mapping[tuple[str, str], Handler]
Entry = Callable[["Instance"], object]
_FORMATS = {"i32": "I", "i64": "Q", "f32": "f", "f64": "d"}


class Binding(NamedTuple):
    handler: Handler
    arguments: Struct
    result: Struct | None


def raw_layout(types: list[wasmtime.ValType]) -> Struct:
    codes = [_FORMATS[str(item)] for item in types]
    return Struct("<" + "".join(f"{code}{native.RAW_VALUE_BYTES - Struct(code).size}x" for code in codes))


class Program:
    def __init__(self, engine: Engine, module: wasmtime.Module, imports: Imports, callback: object) -> None:
        self.engine = engine
        self.entry: Entry = lambda instance: instance.call("run")
        self.bindings: list[Binding] = []
        self.functions: dict[str, tuple[Struct, Struct]] = {}
        self.globals: list[str] = []
        with wasmtime.Linker(engine.wasmtime) as linker:
            linker.allow_shadowing = True
            for wanted in module.imports:
                self._define(linker, wanted, imports, callback)
            self._prepared = linker.instantiate_pre(module)
        self.address = native.address(self._prepared)
        for export in module.exports:
            kind = export.type
            if isinstance(kind, wasmtime.FuncType):
                self.functions[export.name] = raw_layout(kind.params), raw_layout(kind.results)
            elif isinstance(kind, wasmtime.GlobalType) and kind.mutable:
                self.globals.append(export.name)

    def _define(self, linker: wasmtime.Linker, wanted: wasmtime.ImportType, imports: Imports, callback: object) -> None:
        kind, place, name = wanted.type, wanted.module, wanted.name or ""
        if not isinstance(kind, wasmtime.FuncType):
            raise GuestFault(f"it imports {name}, which is no function")
        handler = imports.get((place, name)) or _missing(f"{place} {name}")
        names = [part for text in (place.encode(), name.encode()) for part in (text, len(text))]
        index = len(self.bindings)
        native.check(
            native.define_function(native.address(linker), *names, native.address(kind), callback, index, None)
        )
        self.bindings.append(
            Binding(handler, raw_layout(kind.params), raw_layout(kind.results) if kind.results else None)
        )


def _missing(name: str) -> Handler:
    def refuse(*_: object) -> None:
        raise GuestFault(f"it called {name}, which the sandbox does not provide")

    return refuse


def load_module(engine: Engine, wasm: Callable[[], bytes], wasm_hash: str) -> wasmtime.Module:
    def compile_module() -> bytearray:
        with progress("compiling the guest for this machine, once"):
            return engine.compile(wasm())

    entry = cache.fetch("module", f"{wasm_hash} {engine.fingerprint}", compile_module)
    if isinstance(entry, Path):
        return wasmtime.Module.deserialize_file(engine.wasmtime, str(entry))
    return wasmtime.Module.deserialize(engine.wasmtime, entry.content)
