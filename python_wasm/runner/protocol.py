"""The messages that the guest sends through its one import, `call(bytes) -> bytes`.

A message is a fixed header, whose first byte is the operation, and then a body.

    JOB      version, where the output buffers are  -> SETTINGS, then code, inputs and tools
    WRITE    stream; bytes                          -> nothing. The stream's buffer is emptied first
    CALL     number, wait, size of name; name, JSON -> as WAIT
    WAIT     nanoseconds, or FOREVER                -> one ANSWER and its JSON or error text, or nothing
    ABANDON  number                                 -> nothing
    FINISH   ending, explicit, exit code; JSON, nothing for None, or error text
                                                    -> a byte if files are still open for writing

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
# The task; whether there are tools, a later job goes on from this one, and somebody listens to each line; a random
# seed; the sizes of the code and the inputs.
SETTINGS = Struct("<B???32sII")
TASKS = ("run", "set_up", "compile_packages", "preload", "seal")

FOREVER = -1
OK, ERROR, OUT_OF_MEMORY = range(3)
MAX_CALLS_IN_FLIGHT = 32
MAX_NAME_CHARACTERS = 128
MAX_ERROR_CHARACTERS = 8000

# A stream's unsent text waits in guest memory, after its size, where the host still finds it after a trap.
LINE_BUFFER_BYTES = 4096
SIZE = Struct("<I")


def shorten(text: str, limit: int) -> str:
    """Keeps the head and the tail of a text that is too long."""
    if len(text) <= limit:
        return text
    kept = max(limit - 40, 2) // 2
    return f"{text[:kept]} [... {len(text) - 2 * kept} characters cut ...] {text[-kept:]}"
