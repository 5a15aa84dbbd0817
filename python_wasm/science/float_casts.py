"""Makes numpy cast a float that fits no integer as it does on x86-64, with its warning.

WebAssembly would turn NaN into 0 without a word, and `values.astype(int).sum()` would look right.
"""

from __future__ import annotations

import struct

from ..build.wasm import assemble
from ..build.wasm.binary import signed
from ..build.wasm.module import I32, I64, Signature
from ..runner.integers import switches
from .functions import Functions

_F64 = 0x7C
_PROMOTE, _AT_LEAST, _LESS, _GREATER, _SUBTRACT, _XOR_64 = "raw:bb", "raw:66", "raw:63", "raw:64", "raw:a1", "raw:85"
_LEAST_64 = f"raw:42{signed(-(2**63)).hex()}"
# For each kind of result, WebAssembly's saturating conversion from a float and from a double.
_SATURATING = {
    "signed32": ("raw:fc00", "raw:fc02"),
    "unsigned32": ("raw:fc01", "raw:fc03"),
    "signed64": ("raw:fc04", "raw:fc06"),
    "unsigned64": ("raw:fc05", "raw:fc07"),
}
# For each C type, WebAssembly's conversion, and the one that x86-64 makes.
_CONVERSIONS = {
    **dict.fromkeys(("byte", "short", "int", "long"), ("signed32", "to_32")),
    **dict.fromkeys(("ubyte", "ushort"), ("unsigned32", "to_32")),
    **dict.fromkeys(("uint", "ulong"), ("unsigned32", "to_unsigned_32")),
    "longlong": ("signed64", "to_64"),
    "ulonglong": ("unsigned64", "to_unsigned_64"),
}


def patch(functions: Functions) -> None:
    _add_conversions(functions)
    for old, new in dict.fromkeys(_CONVERSIONS.values()):
        switched = f"0 load:{switches.STEP} if get:0 {functions.call(new)} return end get:0 {_SATURATING[old][1]}"
        _add(functions, f"{old}_{new}", I64 if old.endswith("64") else I32, switched)
    for target, (old, new) in _CONVERSIONS.items():
        converting = functions.call(f"{old}_{new}")
        for layout in ("_aligned_contig", "_aligned", "_contig", ""):
            from_float, from_double = _SATURATING[old]
            functions.replace(f"{layout}_cast_float_to_{target}", from_float, f"{_PROMOTE} {converting}", expected=None)
            functions.replace(f"{layout}_cast_double_to_{target}", from_double, converting, expected=None)


def _add_conversions(functions: Functions) -> None:
    warning = functions.call("npy_set_floatstatus_invalid")
    fits = f"get:0 {_double(-(2**31) - 1)} {_GREATER} get:0 {_double(2**31)} {_LESS} and"
    _add(functions, "to_32", I32, f"{fits} if get:0 {_SATURATING['signed32'][1]} return end {warning} {-(2**31)}")
    fits = f"get:0 {_double(-(2**63))} {_AT_LEAST} get:0 {_double(2**63)} {_LESS} and"
    _add(functions, "to_64", I64, f"{fits} if get:0 {_SATURATING['signed64'][1]} return end {warning} {_LEAST_64}")
    to_64 = functions.call("to_64")
    _add(functions, "to_unsigned_32", I32, f"get:0 {to_64} wrap")
    upper_half = f"get:0 {_double(2**63)} {_SUBTRACT} {to_64} {_LEAST_64} {_XOR_64}"
    _add(
        functions, "to_unsigned_64", I64, f"get:0 {_double(2**63)} {_AT_LEAST} if {upper_half} return end get:0 {to_64}"
    )


def _add(functions: Functions, name: str, result: int, text: str) -> None:
    functions.add(name, Signature(bytes([_F64]), bytes([result])), assemble.body(0, text))


def _double(value: float) -> str:
    return f"raw:44{struct.pack('<d', value).hex()}"
