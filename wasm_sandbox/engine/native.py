"""wasmtime's C interface, called directly: the Python wrappers cost 10 to 20 times as much for each crossing.

This is the only module that reaches into `wasmtime._ffi`. `self_test` checks that it still works as assumed here.
"""

from __future__ import annotations

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int64, c_size_t, c_uint8, c_uint64, c_void_p
from typing import Any

import wasmtime
from wasmtime import _ffi

# Calls that return at once keep the GIL: giving it up can cost 5 ms beside a busy thread.
_quick = ctypes.PyDLL(_ffi.dll._name, handle=_ffi.dll._handle)
_slow = ctypes.CDLL(_ffi.dll._name, handle=_ffi.dll._handle)

Extern = _ffi.wasmtime_extern_t
InstanceHandle = _ffi.wasmtime_instance_t
Value = _ffi.wasmtime_val_t
EXTERN_PAYLOAD = Extern.of.offset
RAW_VALUE_BYTES = ctypes.sizeof(_ffi.wasmtime_val_raw_t)

HostCallback = CFUNCTYPE(c_void_p, c_size_t, c_void_p, c_void_p, c_size_t)
EpochCallback = CFUNCTYPE(c_void_p, c_void_p, c_void_p, POINTER(c_uint64), c_void_p)


def _bind(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = library[name]
    function.restype, function.argtypes = result, arguments
    return function


P = c_void_p
set_async_stack_size = _bind(_quick, "wasmtime_config_async_stack_size_set", None, P, c_uint64)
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

_TRAP_NAMES = {code.value: code.name.lower() for code in wasmtime.TrapCode}


class NativeError(Exception):
    pass


def address(owner: Any) -> int:
    """Of the C object behind one of wasmtime's Python objects, which must outlive its use."""
    return ctypes.cast(owner.ptr(), c_void_p).value or 0


def take_trap(trap: int) -> str:
    """Frees a trap, and returns its kind, such as `stack_overflow`."""
    code = c_uint8()
    known = _trap_code(trap, ctypes.byref(code))
    _trap_delete(trap)
    return _TRAP_NAMES.get(code.value, "trap") if known else "trap"


def take_error(error: int) -> str:
    message = _ffi.wasm_byte_vec_t()
    _error_message(error, ctypes.byref(message))
    text = ctypes.string_at(message.data, message.size).decode(errors="replace")
    _bytes_delete(ctypes.byref(message))
    _error_delete(error)
    return text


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
