"""Changes to the guest's C code, each refused unless the code looks exactly as expected."""

from .wasm.binary import Unsupported, signed
from .wasm.code import I32_CONST, instructions
from .wasm.module import Module

EIO, ENOSPC = 29, 51


def report_full_disk(module: Module) -> None:
    """libc reports every failed stream write as EIO. Here a write can only fail on the file quota."""
    _replace_constant(module, "__wasilibc_write", EIO, ENOSPC, expected=2)


def _replace_constant(module: Module, name: str, old: int, new: int, *, expected: int) -> None:
    function = module.function_named(name)
    pattern = bytes([I32_CONST]) + signed(old)
    body = bytearray(function.body)
    places = [(start, end) for _, start, end in instructions(function.body) if body[start:end] == pattern]
    if len(places) != expected:
        raise Unsupported(f"{name} holds the constant {old} {len(places)} times, not {expected}")
    for start, end in reversed(places):
        body[start:end] = bytes([I32_CONST]) + signed(new)
    function.body = bytes(body)
