"""wasmtime's C interface, called directly: the Python wrappers cost 10 to 20 times as much for each crossing.

The `wasmtime` package is imported only to compare its declarations with these, once for each version. This is the only
module that reaches into `wasmtime._ffi`. `self_test` checks at each start that the interface works as assumed here.
"""

from __future__ import annotations

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint64, c_void_p
from typing import Any

from . import library


def _library_chosen_by_wasmtime() -> str:
    from wasmtime import _ffi

    return str(_ffi.dll._name)


_slow = ctypes.CDLL(library.path() or _library_chosen_by_wasmtime())
# Calls that return at once keep the GIL: giving it up can cost 5 ms beside a busy thread.
_quick = ctypes.PyDLL(_slow._name, handle=_slow._handle)

# More than any of wasmtime's handles and values takes, so that a later version may add to them.
_Room = c_uint64 * 8


class _Payload(ctypes.Union):
    _fields_ = (("i32", c_int32), ("room", _Room))


class Value(ctypes.Structure):
    _fields_ = (("kind", c_uint8), ("of", _Payload))


class Extern(ctypes.Structure):
    _fields_ = (("kind", c_uint8), ("of", _Room))


class InstanceHandle(ctypes.Structure):
    _fields_ = (("room", _Room),)


class Vector(ctypes.Structure):
    """Of bytes, or of addresses."""

    _fields_ = (("size", c_size_t), ("data", POINTER(c_void_p)))

    def addresses(self) -> list[int]:
        return self.data[: self.size] if self.size else []

    def text(self) -> str:
        return ctypes.string_at(self.data, self.size).decode()


EXTERN_PAYLOAD = Extern.of.offset
RAW_VALUE_BYTES = 16

HostCallback = CFUNCTYPE(c_void_p, c_size_t, c_void_p, c_void_p, c_size_t)
EpochCallback = CFUNCTYPE(c_void_p, c_void_p, c_void_p, POINTER(c_uint64), c_void_p)


def _bind(source: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = source[name]
    function.restype, function.argtypes = result, arguments
    return function


P = c_void_p
config_new = _bind(_quick, "wasm_config_new", P)
engine_new = _bind(_quick, "wasm_engine_new_with_config", P, P)
engine_delete = _bind(_quick, "wasm_engine_delete", None, P)
wat_to_wasm = _bind(_slow, "wasmtime_wat2wasm", P, c_char_p, c_size_t, P)
module_new = _bind(_slow, "wasmtime_module_new", P, P, c_char_p, c_size_t, P)
module_serialize = _bind(_slow, "wasmtime_module_serialize", P, P, P)
module_deserialize = _bind(_slow, "wasmtime_module_deserialize", P, P, c_char_p, c_size_t, P)
module_deserialize_file = _bind(_slow, "wasmtime_module_deserialize_file", P, P, c_char_p, P)
module_delete = _bind(_quick, "wasmtime_module_delete", None, P)
module_imports = _bind(_quick, "wasmtime_module_imports", None, P, P)
module_exports = _bind(_quick, "wasmtime_module_exports", None, P, P)
imports_delete = _bind(_quick, "wasm_importtype_vec_delete", None, P)
exports_delete = _bind(_quick, "wasm_exporttype_vec_delete", None, P)
import_module = _bind(_quick, "wasm_importtype_module", POINTER(Vector), P)
import_name = _bind(_quick, "wasm_importtype_name", POINTER(Vector), P)
import_type = _bind(_quick, "wasm_importtype_type", P, P)
export_name = _bind(_quick, "wasm_exporttype_name", POINTER(Vector), P)
export_type = _bind(_quick, "wasm_exporttype_type", P, P)
as_function_type = _bind(_quick, "wasm_externtype_as_functype_const", P, P)
as_global_type = _bind(_quick, "wasm_externtype_as_globaltype_const", P, P)
is_mutable = _bind(_quick, "wasm_globaltype_mutability", c_uint8, P)
parameter_types = _bind(_quick, "wasm_functype_params", POINTER(Vector), P)
result_types = _bind(_quick, "wasm_functype_results", POINTER(Vector), P)
value_kind = _bind(_quick, "wasm_valtype_kind", c_uint8, P)
linker_new = _bind(_quick, "wasmtime_linker_new", P, P)
linker_allow_shadowing = _bind(_quick, "wasmtime_linker_allow_shadowing", None, P, c_bool)
linker_prepare = _bind(_quick, "wasmtime_linker_instantiate_pre", P, P, P, P)
linker_delete = _bind(_quick, "wasmtime_linker_delete", None, P)
prepared_delete = _bind(_quick, "wasmtime_instance_pre_delete", None, P)

increment_epoch = _bind(_quick, "wasmtime_engine_increment_epoch", None, P)
define_function = _bind(
    _quick,
    "wasmtime_linker_define_func_unchecked",
    *(P, P, c_char_p, c_size_t, c_char_p, c_size_t, P, HostCallback, c_size_t, P),
)
store_new = _bind(_quick, "wasmtime_store_new", P, P, P, P)
store_context = _bind(_quick, "wasmtime_store_context", P, P)
store_limiter = _bind(_quick, "wasmtime_store_limiter", None, P, *[c_int64] * 5)
store_on_epoch = _bind(_quick, "wasmtime_store_epoch_deadline_callback", None, P, EpochCallback, P, P)
store_delete = _bind(_slow, "wasmtime_store_delete", None, P)
set_epoch_deadline = _bind(_quick, "wasmtime_context_set_epoch_deadline", None, P, c_uint64)
set_fuel = _bind(_quick, "wasmtime_context_set_fuel", P, P, c_uint64)
get_fuel = _bind(_quick, "wasmtime_context_get_fuel", P, P, P)
instantiate = _bind(_quick, "wasmtime_instance_pre_instantiate", P, P, P, P, P)
get_export = _bind(_quick, "wasmtime_instance_export_get", c_bool, P, P, c_char_p, c_size_t, P)
call = _bind(_slow, "wasmtime_func_call_unchecked", P, P, P, P, c_size_t, P)
memory_data = _bind(_quick, "wasmtime_memory_data", P, P, P)
memory_size = _bind(_quick, "wasmtime_memory_data_size", c_size_t, P, P)
memory_grow = _bind(_quick, "wasmtime_memory_grow", P, P, P, c_uint64, P)
global_get = _bind(_quick, "wasmtime_global_get", None, P, P, P)
global_set = _bind(_quick, "wasmtime_global_set", P, P, P, P)
new_trap = _bind(_quick, "wasmtime_trap_new", P, c_char_p, c_size_t)
new_error = _bind(_quick, "wasmtime_error_new", P, c_char_p)
_trap_code = _bind(_quick, "wasmtime_trap_code", c_bool, P, P)
_trap_delete = _bind(_quick, "wasm_trap_delete", None, P)
_error_message = _bind(_quick, "wasmtime_error_message", None, P, P)
_error_delete = _bind(_quick, "wasmtime_error_delete", None, P)
_bytes_delete = _bind(_quick, "wasm_byte_vec_delete", None, P)

# By code. The engine fills it in as it starts.
trap_names: dict[int, str] = {}


class NativeError(Exception):
    pass


def check_layouts() -> None:
    """Raises unless the structures above fit those that the `wasmtime` package declares."""
    from wasmtime import _ffi

    tagged = ((Value, _ffi.wasmtime_val_t), (Extern, _ffi.wasmtime_extern_t))
    if not (
        all(
            ctypes.sizeof(ours) >= ctypes.sizeof(its)
            for ours, its in (*tagged, (InstanceHandle, _ffi.wasmtime_instance_t))
        )
        and all(ours.of.offset == its.of.offset for ours, its in tagged)
        and ctypes.sizeof(_ffi.wasmtime_val_raw_t) == RAW_VALUE_BYTES
    ):
        raise NativeError("its structures have changed")


def declared_trap_names() -> dict[int, str]:
    import wasmtime

    return {code.value: code.name.lower() for code in wasmtime.TrapCode}


def set_option(config: int, name: str, value: bool | int) -> None:
    kind = c_bool if isinstance(value, bool) else c_uint64
    _bind(_quick, f"wasmtime_config_{name}_set", None, P, kind)(config, value)


def create(function: Any, *arguments: object) -> int:
    """Calls a function that returns an error, or else puts a new object's address in its last argument."""
    created = c_void_p()
    check(function(*arguments, ctypes.byref(created)))
    return created.value or 0


def take_bytes(vector: Vector) -> bytes:
    try:
        return bytes(view(ctypes.cast(vector.data, c_void_p).value or 0, vector.size)) if vector.size else b""
    finally:
        _bytes_delete(ctypes.byref(vector))


def take_trap(trap: int) -> str:
    """Frees a trap, and returns its kind, such as `stack_overflow`."""
    code = c_uint8()
    known = _trap_code(trap, ctypes.byref(code))
    _trap_delete(trap)
    return trap_names.get(code.value, "trap") if known else "trap"


def take_error(error: int) -> str:
    message = Vector()
    _error_message(error, ctypes.byref(message))
    _error_delete(error)
    return take_bytes(message).decode(errors="replace")


def check(error: int | None) -> None:
    if error:
        raise NativeError(take_error(error))


def buffer_address(buffer: Any) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def view(start: int, size: int) -> memoryview:
    """Unlike a ctypes array, this makes no new type for each size."""
    return _memoryview_from_memory(start, size, _WRITABLE)  # type: ignore[no-any-return]


_WRITABLE = 0x200
_memoryview_from_memory = _bind(
    ctypes.pythonapi, "PyMemoryView_FromMemory", ctypes.py_object, P, c_size_t, ctypes.c_int
)
