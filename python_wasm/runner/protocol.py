"""The messages that the guest sends through its one import, `call(bytes) -> bytes`.

A message is a fixed header, whose first byte is the operation, and then a body.

    JOB      version, where the output buffers are  -> parts: settings, code, inputs, tools
    WRITE    stream; bytes                          -> nothing. The stream's buffer is emptied first
    CALL     number, wait, size of name; name, JSON -> as WAIT
    WAIT     nanoseconds, or FOREVER                -> one ANSWER and its JSON or error text, or nothing
    ABANDON  number                                 -> nothing
    FINISH   ending, explicit, exit code; JSON or error text -> a byte if files are still open for writing

A failure while those files are closed is a second FINISH, which may only follow one that said OK.
"""

from struct import Struct

VERSION = 1

JOB, WRITE, CALL, WAIT, ABANDON, FINISH = range(6)
HEADERS = {
    JOB: Struct("<BHII"),
    WRITE: Struct("<BB"),
    CALL: Struct("<BIqH"),
    WAIT: Struct("<Bq"),
    ABANDON: Struct("<BI"),
    FINISH: Struct("<BB?i"),
}
ANSWER = Struct("<I?")

FOREVER = -1
OK, ERROR, OUT_OF_MEMORY = range(3)
MAX_CALLS_IN_FLIGHT = 32
MAX_NAME_CHARACTERS = 128
MAX_ERROR_CHARACTERS = 8000

# A stream's unfinished line waits in guest memory, after its size, where the host still finds it after a trap.
LINE_BUFFER_BYTES = 4096
SIZE = Struct("<I")


def join_parts(*parts: bytes) -> bytes:
    return b"".join(piece for part in parts for piece in (SIZE.pack(len(part)), part))


def split_parts(data: bytes) -> list[bytes]:
    parts, position = [], 0
    while position < len(data):
        start = position + SIZE.size
        position = start + SIZE.unpack_from(data, position)[0]
        parts.append(data[start:position])
    return parts


def shorten(text: str, limit: int) -> str:
    """Keeps the head and the tail of a text that is too long."""
    if len(text) <= limit:
        return text
    kept = max(limit - 40, 2) // 2
    return f"{text[:kept]} [... {len(text) - 2 * kept} characters cut ...] {text[-kept:]}"
