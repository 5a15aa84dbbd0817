"""A function's code as a list that is easy to rearrange, with how often each instruction runs.

A branch names its block by a label, not by a depth. It goes to the innermost open block with that label, so code can be
copied or wrapped in more blocks without being changed.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import NamedTuple

from . import code
from .binary import Reader, Unsupported, signed, unsigned, vector
from .module import Function

# The label of the function itself. A `return` is a branch to it.
OUT = 0
OPENERS = frozenset((code.BLOCK, code.LOOP, code.IF))
LOCALS = frozenset((code.LOCAL_GET, code.LOCAL_SET, code.LOCAL_TEE))
ACCESSES = frozenset((*code.LOADS, *code.STORES))
_INDEXED = LOCALS | {code.CALL, code.GLOBAL_GET, code.GLOBAL_SET}


class Step(NamedTuple):
    opcode: int
    # A label, an index, an offset in memory or an i32.
    number: int = 0
    # Any other immediate, still encoded: a block's type or an alignment, for example.
    rest: bytes = b""
    runs: float = 0
    # Those of a `br_table`.
    labels: tuple[int, ...] = ()


@dataclass
class Code:
    # The type of each local, parameters first.
    locals: bytes
    # Without the function's last `end`.
    steps: list[Step]

    @property
    def entries(self) -> float:
        """How often the function is called."""
        return self.steps[0].runs if self.steps else 0

    def add_locals(self, types: bytes) -> int:
        """Returns the index of the first."""
        self.locals += types
        return len(self.locals) - len(types)


def decode(function: Function) -> Code:
    body, reader = function.body, Reader(function.body)
    types = function.signature.parameters + b"".join(bytes([kind]) * count for count, kind in code.read_locals(reader))
    steps, labels = [], [OUT]
    for opcode, start, end in code.instructions(body):
        reader.position = start + 1
        if opcode in OPENERS:
            labels.append(start)
            step = Step(opcode, start, body[start + 1 : end])
        elif opcode == code.END:
            step = Step(opcode, labels.pop())
        elif opcode in (code.BR, code.BR_IF):
            step = Step(opcode, labels[-1 - reader.unsigned()])
        elif opcode == code.BR_TABLE:
            depths = [*reader.vector(Reader.unsigned), reader.unsigned()]
            step = Step(opcode, labels=tuple(labels[-1 - depth] for depth in depths))
        elif opcode == code.RETURN:
            step = Step(code.BR, OUT)
        else:
            step = _plain(body[start:end])
        steps.append(step)
    return Code(types, steps[:-1])


@cache
def _plain(instruction: bytes) -> Step:
    opcode, reader = instruction[0], Reader(instruction, 1)
    if opcode in _INDEXED or opcode == code.CALL_INDIRECT:
        return Step(opcode, reader.unsigned())
    if opcode == code.I32_CONST:
        return Step(opcode, reader.signed())
    if opcode in ACCESSES:
        return Step(opcode, rest=reader.take(1), number=reader.unsigned())
    if opcode in (code.RETURN_CALL, code.RETURN_CALL_INDIRECT):
        raise Unsupported("code with a tail call cannot be rearranged")
    return Step(opcode, rest=instruction[1:])


def encode(source: Code, function: Function) -> None:
    """Makes `source` the function's body."""
    types = source.locals[len(function.signature.parameters) :]
    body = bytearray(vector(unsigned(len(list(group))) + bytes([kind]) for kind, group in groupby(types)))
    # Innermost first, so that a label's index is its depth.
    labels = [OUT]
    for opcode, number, rest, _, targets in source.steps:
        if opcode in OPENERS:
            labels.insert(0, number)
            body += bytes([opcode]) + rest
        elif opcode == code.END:
            del labels[0]
            body.append(opcode)
        elif opcode in (code.BR, code.BR_IF):
            body += bytes([opcode]) + unsigned(labels.index(number))
        elif opcode == code.BR_TABLE:
            *depths, default = (unsigned(labels.index(label)) for label in targets)
            body += bytes([opcode]) + vector(depths) + default
        else:
            body += _encode_plain(opcode, number, rest)
    function.body = bytes(body) + bytes([code.END])


@cache
def _encode_plain(opcode: int, number: int, rest: bytes) -> bytes:
    if opcode in _INDEXED or opcode in ACCESSES:
        rest += unsigned(number)
    elif opcode == code.CALL_INDIRECT:
        rest = unsigned(number) + b"\0"
    elif opcode == code.I32_CONST:
        rest = signed(number)
    return bytes([opcode]) + rest
