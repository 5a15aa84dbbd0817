"""Splits a function body into instructions. An opcode that is not listed here is refused.

No instruction that changes a table is listed, so memory and globals are the whole state of a fused module.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from .binary import Reader, Unsupported, unsigned

BLOCK, LOOP, IF, END, BR, BR_TABLE, RETURN, NO_RESULT = 0x02, 0x03, 0x04, 0x0B, 0x0C, 0x0E, 0x0F, 0x40
CALL, CALL_INDIRECT, RETURN_CALL, RETURN_CALL_INDIRECT = 0x10, 0x11, 0x12, 0x13
GLOBAL_GET, GLOBAL_SET, I32_CONST, I64_CONST, I32_ADD = 0x23, 0x24, 0x41, 0x42, 0x6A
DROP, LOCAL_GET, LOCAL_SET, LOCAL_TEE, I32_LOAD8_U, I32_AND = 0x1A, 0x20, 0x21, 0x22, 0x2D, 0x71
UNREACHABLE, ELSE, BR_IF, SELECT, I32_LOAD, I32_STORE, I32_EQ = 0x00, 0x05, 0x0D, 0x1B, 0x28, 0x36, 0x46
LOADS, STORES = range(0x28, 0x36), range(0x36, 0x3F)

_NUMBER = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
_ZERO = rb"\x80{0,4}\x00"
# Every instruction that is allowed, except `br_table`.
INSTRUCTION = re.compile(
    b"|".join(
        [
            # Variables, integer constants, blocks, branches and calls.
            rb"[\x20-\x24\x41\x42\x02-\x04\x0c\x0d\x10\x12]" + _NUMBER,
            # Arithmetic, and control with no immediate.
            rb"[\x45-\xc4\x00\x01\x05\x0b\x0f\x1a\x1b]",
            # Loads and stores. A larger first byte would name a second memory.
            rb"[\x28-\x3e][\x00-\x03]" + _NUMBER,
            # Indirect calls through the only table.
            rb"[\x11\x13]" + _NUMBER + _ZERO,
            # memory.size and memory.grow; float constants.
            rb"[\x3f\x40]\x00|\x43.{4}|\x44.{8}",
            # Saturating conversions, memory.copy and memory.fill.
            rb"\xfc(?:[\x00-\x07]|\x0a\x00\x00|\x0b\x00)",
            # Vectors, which only packages use: loads and stores, those of one lane, 16 bytes, a lane, and no immediate.
            rb"\xfd[\x00-\x0b\x5c\x5d][\x00-\x04]" + _NUMBER,
            rb"\xfd[\x54-\x5b][\x00-\x03]" + _NUMBER + rb".",
            rb"\xfd(?:[\x0c\x0d].{16}|[\x15-\x22].|[\x0e-\x14\x23-\x53\x5e-\x7f]|[\x80-\xff]\x01)",
        ]
    ),
    re.DOTALL,
)


def read_locals(reader: Reader) -> list[tuple[int, int]]:
    """The count and type of each group of locals, with which a body starts."""
    return reader.vector(lambda item: (item.unsigned(), item.byte()))


def instructions(body: bytes) -> Iterator[tuple[int, int, int]]:
    """The opcode, start and end of each instruction."""
    reader = Reader(body)
    read_locals(reader)
    start, size, match = reader.position, len(body), INSTRUCTION.match
    while start < size:
        opcode = body[start]
        if found := match(body, start):
            end = found.end()
        elif opcode == BR_TABLE:
            reader.position = start + 1
            reader.vector(Reader.unsigned)
            reader.unsigned()
            end = reader.position
        else:
            raise Unsupported(f"the instruction {body[start : start + 4].hex(' ')} is not supported")
        yield opcode, start, end
        start = end


def as_block(body: bytes, results: bytes) -> tuple[bytes, bytes]:
    """The body's declarations of locals, and its code as a block that every way out of the function now leaves."""
    reader = Reader(body)
    read_locals(reader)
    if len(results) > 1:
        raise Unsupported("a function with several results cannot become a block")
    pieces, depth = [bytes([BLOCK]) + (results or bytes([NO_RESULT]))], 0
    for opcode, start, end in instructions(body):
        if opcode in (RETURN_CALL, RETURN_CALL_INDIRECT):
            raise Unsupported("a function with a tail call cannot become a block")
        depth += (opcode in (BLOCK, LOOP, IF)) - (opcode == END)
        pieces.append(bytes([BR]) + unsigned(depth) if opcode == RETURN else body[start:end])
    return body[: reader.position], b"".join(pieces)
