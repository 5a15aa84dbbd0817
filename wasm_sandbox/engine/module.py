"""A compiled module: how it is made and loaded, and what it imports and exports."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from os import fsencode
from pathlib import Path
from struct import Struct
from typing import NamedTuple

from . import native
from .cache import InMemory

# For each of wasm.h's kinds of number: i32, i64, f32 and f64.
_FORMATS = {kind: f"{code}{native.RAW_VALUE_BYTES - Struct(code).size}x" for kind, code in enumerate("IQfd")}


class Signature(NamedTuple):
    """How a function's values lie in the array that it is called with."""

    parameters: Struct
    results: Struct


class Import(NamedTuple):
    place: str
    name: str
    # The address of its type, which lasts until the next import. None unless it is a function.
    function_type: int | None


def compile_module(engine: int, wasm: bytes) -> bytes:
    module, compiled = native.create(native.module_new, engine, wasm, len(wasm)), native.Vector()
    try:
        native.check(native.module_serialize(module, ctypes.byref(compiled)))
    finally:
        native.module_delete(module)
    return native.take_bytes(compiled)


def wasm_from_text(text: str) -> bytes:
    encoded, wasm = text.encode(), native.Vector()
    native.check(native.wat_to_wasm(encoded, len(encoded), ctypes.byref(wasm)))
    return native.take_bytes(wasm)


@contextmanager
def loaded(engine: int, compiled: Path | InMemory) -> Iterator[int]:
    if isinstance(compiled, Path):
        module = native.create(native.module_deserialize_file, engine, fsencode(compiled))
    else:
        module = native.create(native.module_deserialize, engine, bytes(compiled.content), len(compiled.content))
    try:
        yield module
    finally:
        native.module_delete(module)


def imports_of(module: int) -> Iterator[Import]:
    items = native.Vector()
    native.module_imports(module, ctypes.byref(items))
    try:
        for item in items.addresses():
            place, name = native.import_module(item)[0].text(), native.import_name(item)[0].text()
            yield Import(place, name, native.as_function_type(native.import_type(item)))
    finally:
        native.imports_delete(ctypes.byref(items))


def exports_of(module: int) -> tuple[dict[str, Signature], list[str]]:
    """Its functions, and the names of its mutable globals."""
    functions, variables, items = {}, [], native.Vector()
    native.module_exports(module, ctypes.byref(items))
    try:
        for item in items.addresses():
            name, kind = native.export_name(item)[0].text(), native.export_type(item)
            if function_type := native.as_function_type(kind):
                functions[name] = signature_of(function_type)
            elif (global_type := native.as_global_type(kind)) and native.is_mutable(global_type):
                variables.append(name)
    finally:
        native.exports_delete(ctypes.byref(items))
    return functions, variables


def signature_of(function_type: int) -> Signature:
    return Signature(_layout(native.parameter_types(function_type)[0]), _layout(native.result_types(function_type)[0]))


def _layout(types: native.Vector) -> Struct:
    return Struct("<" + "".join([_FORMATS[native.value_kind(item)] for item in types.addresses()]))
