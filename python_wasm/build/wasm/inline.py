"""Replaces calls with the callee's code. Each call costs a check of the stack, of fuel and of the deadline."""

from __future__ import annotations

from collections.abc import Callable

from . import code
from .binary import Reader, unsigned, vector
from .module import Function, Module

_LOCALS = (code.LOCAL_GET, code.LOCAL_SET, code.LOCAL_TEE)
_ZERO = {0x7F: b"\x41\0", 0x7E: b"\x42\0", 0x7D: b"\x43" + bytes(4), 0x7C: b"\x44" + bytes(8)}


def inline(module: Module, wanted: Callable[[Function, Function], bool]) -> None:
    """`wanted(caller, callee)` is asked once the callee has had its own calls inlined."""
    first, functions = len(module.imports), module.functions
    calls = [_calls(function, first) for function in functions]
    finished: set[int] = set()
    for index in _callees_first(calls):
        caller = functions[index]
        # A callee that is not finished is in a cycle with its caller.
        sites = [site for site in calls[index] if site[2] in finished and wanted(caller, functions[site[2]])]
        if sites:
            caller.body = _with_copies(caller, [(start, end, functions[callee]) for start, end, callee in sites])
        finished.add(index)


def _calls(function: Function, first: int) -> list[tuple[int, int, int]]:
    body = function.body
    sites = ((start, end) for opcode, start, end in code.instructions(body) if opcode == code.CALL)
    return [(start, end, callee) for start, end in sites if (callee := Reader(body, start + 1).unsigned() - first) >= 0]


def _callees_first(calls: list[list[tuple[int, int, int]]]) -> list[int]:
    order, seen = [], set()
    waiting = [(index, False) for index in range(len(calls))]
    while waiting:
        index, is_done = waiting.pop()
        if is_done:
            order.append(index)
        elif index not in seen:
            seen.add(index)
            waiting += [(index, True), *((callee, False) for _, _, callee in calls[index] if callee not in seen)]
    return order


def _local_types(function: Function) -> tuple[bytes, int]:
    """Those after the parameters, and where the code starts."""
    reader = Reader(function.body)
    return b"".join(bytes([kind]) * count for count, kind in code.read_locals(reader)), reader.position


def _with_copies(caller: Function, sites: list[tuple[int, int, Function]]) -> bytes:
    types, position = _local_types(caller)
    pieces, copies = [], dict[int, bytes]()
    for start, end, callee in sites:
        # Copies of one callee share their locals, since one has ended before the next starts.
        if id(callee) not in copies:
            copies[id(callee)] = _copy(callee, len(caller.signature.parameters) + len(types))
            types += callee.signature.parameters + _local_types(callee)[0]
        pieces += [caller.body[position:start], copies[id(callee)]]
        position = end
    return b"".join([vector(bytes([1, kind]) for kind in types), *pieces, caller.body[position:]])


def _copy(callee: Function, base: int) -> bytes:
    def store(index: int) -> bytes:
        return bytes([code.LOCAL_SET]) + unsigned(base + index)

    count = len(callee.signature.parameters)
    pieces = [store(index) for index in reversed(range(count))]
    pieces += [_ZERO[kind] + store(index) for index, kind in enumerate(_local_types(callee)[0], count)]
    block = b"\0" + code.as_block(callee.body, callee.signature.results)[1]
    for opcode, start, end in code.instructions(block):
        is_local = opcode in _LOCALS
        pieces.append(
            bytes([opcode]) + unsigned(base + Reader(block, start + 1).unsigned()) if is_local else block[start:end]
        )
    return b"".join(pieces)
