"""Turns a few lines of WebAssembly's flat text form into a function body."""

from __future__ import annotations

from . import code
from .binary import signed, unsigned, vector
from .module import I32

_PLAIN = {"return": 0x0F, "end": 0x0B, "else": 0x05, "drop": 0x1A, "eqz": 0x45, "eq": 0x46, "lt_u": 0x49, "add": 0x6A}
_PLAIN |= {
    "sub": 0x6B,
    "and": 0x71,
    "shr_u": 0x76,
    "wrap": 0xA7,
    "xor": 0x73,
    "extend": 0xAD,
    "select": 0x1B,
    "add64": 0x7C,
    "shl": 0x74,
    "unreachable": 0x00,
}
_ON_THE_MEMORY = {"size": b"\x3f\0", "grow": b"\x40\0", "copy": b"\xfc\x0a\0\0"}
_WITH_AN_INDEX = {"get": code.LOCAL_GET, "set": code.LOCAL_SET, "tee": code.LOCAL_TEE, "call": code.CALL}
_WITH_AN_INDEX |= {"br": code.BR, "br_if": 0x0D, "set_global": code.GLOBAL_SET}
_WITH_AN_OFFSET = {"load": 0x28, "store": 0x36, "load64": 0x29, "store64": 0x37}
_WORD_ALIGNED = 2


def instructions(text: str) -> bytes:
    """No block has a value. `get:0` is `local.get 0`, a bare number is an i32, and `raw:fc02` is those bytes."""
    pieces = []
    for word in text.split():
        name, _, number = word.partition(":")
        if name in _WITH_AN_INDEX:
            pieces.append(bytes([_WITH_AN_INDEX[name]]) + unsigned(int(number)))
        elif name in _WITH_AN_OFFSET:
            pieces.append(bytes([_WITH_AN_OFFSET[name], _WORD_ALIGNED]) + unsigned(int(number)))
        elif name in _ON_THE_MEMORY:
            pieces.append(_ON_THE_MEMORY[name])
        elif name == "raw":
            pieces.append(bytes.fromhex(number))
        elif name == "load8":
            pieces.append(bytes([code.I32_LOAD8_U, 0]) + unsigned(int(number)))
        elif name in ("if", "loop"):
            pieces.append(bytes([code.IF if name == "if" else code.LOOP, code.NO_RESULT]))
        else:
            pieces.append(bytes([_PLAIN[name]]) if name in _PLAIN else bytes([code.I32_CONST]) + signed(int(name)))
    return b"".join(pieces)


def body(local_count: int, text: str) -> bytes:
    return vector([unsigned(local_count) + bytes([I32])]) + instructions(text) + bytes([code.END])
