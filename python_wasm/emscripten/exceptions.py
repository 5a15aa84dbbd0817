"""Takes exception handling out of a function. The guest has none, so a throw ends the run and no handler is reached."""

from __future__ import annotations

from ..build.wasm import code
from ..build.wasm.binary import Reader, Unsupported

_TRY, _CATCH, _THROW, _RETHROW, _DELEGATE, _CATCH_ALL = 0x06, 0x07, 0x08, 0x09, 0x18, 0x19
_OPENERS = frozenset((code.BLOCK, code.LOOP, code.IF, _TRY))
_CLOSERS = frozenset((code.END, _DELEGATE))
_TAIL_CALLS = {code.RETURN_CALL: code.CALL, code.RETURN_CALL_INDIRECT: code.CALL_INDIRECT}
_WATCHED = _OPENERS | _CLOSERS | {_CATCH, _CATCH_ALL, _THROW, _RETHROW, *_TAIL_CALLS}


def without_exceptions(body: bytes) -> bytes:
    """Each `try` becomes a block, so branches keep their depths. Tail calls, which the build cannot tune, go too."""
    reader = Reader(body)
    code.read_locals(reader)
    result = bytearray()
    # All before `copied` is in the result or left out. `handler_depth` is that of the `try` whose handlers we are in.
    copied, depth, handler_depth = 0, 0, None
    end, match = reader.position, code.INSTRUCTION.match
    while (start := end) < len(body):
        opcode = body[start]
        end = found.end() if (found := match(body, start)) else _end_of_other(body, start)
        if opcode not in _WATCHED:
            continue
        if handler_depth is None:
            result += body[copied:start] + _replacement(body[start:end])
            if opcode in (_CATCH, _CATCH_ALL):
                handler_depth = depth
        elif opcode == code.END and depth == handler_depth:
            result.append(code.END)
            handler_depth = None
        copied = end
        depth += (opcode in _OPENERS) - (opcode in _CLOSERS)
    if copied != len(body) or handler_depth is not None:
        raise Unsupported("a function has no end")
    return bytes(result)


def _replacement(instruction: bytes) -> bytes:
    opcode, immediates = instruction[0], instruction[1:]
    if opcode == _TRY:
        return bytes([code.BLOCK]) + immediates
    if opcode == _DELEGATE:
        return bytes([code.END])
    if opcode in (_THROW, _RETHROW):
        return bytes([code.UNREACHABLE])
    if opcode in _TAIL_CALLS:
        return bytes([_TAIL_CALLS[opcode]]) + immediates + bytes([code.RETURN])
    return b"" if opcode in (_CATCH, _CATCH_ALL) else instruction


def _end_of_other(body: bytes, start: int) -> int:
    opcode, reader = body[start], Reader(body, start + 1)
    if opcode == code.BR_TABLE:
        reader.vector(Reader.unsigned)
    if opcode in (code.BR_TABLE, _TRY, _CATCH, _THROW, _RETHROW, _DELEGATE):
        reader.unsigned()
    elif opcode != _CATCH_ALL:
        raise Unsupported(
            f"it uses the WebAssembly instruction {body[start : start + 4].hex(' ')}, which we cannot link"
        )
    return reader.position
