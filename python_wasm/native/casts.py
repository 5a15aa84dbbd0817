"""Lets CPython call a package's function that was declared with too few or too many parameters.

C packages often leave out a parameter that they do not use, as in `keys(self)` for `keys(self, unused)`, and cast the
pointer. Real processors do not mind. WebAssembly traps, so these calls go through a function that knows, for each slot
of the table, how many arguments to pass.
"""

from __future__ import annotations

from collections.abc import Iterable

from ..build.wasm import assemble, code
from ..build.wasm.binary import Reader, unsigned, vector
from ..build.wasm.module import I32, Function, Module, Signature

# These call methods, getters and setters. So does the interpreter's loop, once it has specialised a call.
CALLERS = (
    *("cfunction_call", "cfunction_vectorcall_NOARGS", "cfunction_vectorcall_O", "getset_get", "getset_set"),
    *(f"method_vectorcall_{kind}" for kind in ("NOARGS", "O", "VARARGS", "VARARGS_KEYWORDS")),
)
INTERPRETER_LOOP = ("_PyEval_EvalFrameDefault",)
_SIGNATURES = [Signature(bytes([I32] * count), bytes([I32])) for count in range(4)]
_PASSED_COUNTS = (2, 3)


def add_dispatchers(module: Module) -> dict[int, int]:
    """For each type of call that may meet such a function, the function that makes the call instead."""
    signatures = {
        slot: module.signature_of(index) for at, items in module.elements for slot, index in enumerate(items, at.offset)
    }
    dispatchers = {}
    for passed in _PASSED_COUNTS:
        found = (signatures.get(slot) for slot in range(max(signatures) + 1))
        counts = [len(item.parameters) if item and item in _SIGNATURES else passed for item in found]
        dispatchers[module.types.index(_SIGNATURES[passed])] = len(module.imports) + len(module.functions)
        module.functions.append(_dispatcher(module, passed, counts))
    return dispatchers


def _dispatcher(module: Module, passed: int, counts: list[int]) -> Function:
    """It takes the arguments, and then the slot."""
    body = vector([]) + bytes([code.BLOCK, code.NO_RESULT]) * len(_SIGNATURES) + assemble.instructions(f"get:{passed}")
    body += bytes([code.BR_TABLE]) + vector(map(unsigned, counts)) + unsigned(passed)
    for count, signature in enumerate(_SIGNATURES):
        arguments = " ".join(f"get:{index}" if index < passed else "0" for index in range(count))
        body += assemble.instructions(f"end {arguments} get:{passed}")
        body += bytes([code.CALL_INDIRECT]) + unsigned(module.types.index(signature)) + bytes([0, code.RETURN])
    signature = Signature(bytes([I32] * (passed + 1)), bytes([I32]))
    return Function(signature, body + bytes([code.END]), f"call with {passed} arguments")


def use_dispatchers(module: Module, dispatchers: dict[int, int], callers: Iterable[str]) -> None:
    for function in map(module.function_named, callers):
        body = bytearray(function.body)
        for opcode, start, end in reversed(list(code.instructions(function.body))):
            if opcode == code.CALL_INDIRECT and (kind := Reader(function.body, start + 1).unsigned()) in dispatchers:
                body[start:end] = bytes([code.CALL]) + unsigned(dispatchers[kind])
        function.body = bytes(body)
