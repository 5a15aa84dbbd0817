"""The messages that the guest sends through its one import, `call(bytes) -> bytes`.

A message is a fixed header, whose first byte is the operation, and then a body.

    JOB      version, where the output buffers are; where the tray is -> SETTINGS, then code, inputs and tools
    WRITE    stream; bytes                          -> nothing. The stream's buffer is emptied first
    CALL     number, wait, size of name; name, JSON -> as WAIT
    CALL_NOW number, size of name; name, JSON       -> as WAIT with FOREVER, but in the tray if it fits
    WAIT     nanoseconds, or FOREVER                -> one ANSWER and its JSON or error text, or nothing
    ABANDON  number                                 -> nothing
    FINISH   ending, explicit, exit code; JSON, nothing for None, or the text of an error or a preview
                                                    -> a byte if files are still open for writing
    EXCEPTION  JSON: the type, message and frames of the error that FINISH is about to report -> nothing
    LIMITS                                          -> RESULT_LIMITS
    SEED                                            -> 32 random bytes, the same throughout a run
    TABLE    the text that shows the frame or series which FINISH is about to hand in -> nothing

A failure while those files are closed is a second FINISH, which may only follow one that said OK.

The tray is a buffer in the guest's memory, where one message can be left without crossing the boundary. The host leaves
a job that fits there before it calls the guest. The guest leaves its FINISH there as it returns, unless the host has
marked the tray to say that files may be open. So a small run makes no call at all.

A fresh run's job may describe only the tools that its code names. A session's describes all, unless the guest shows
that it has them already. An older guest never shows that.

Version 1 is spoken by the JavaScript guest, and by the guests that older saved sessions carry. It has no tray, its
values are plain JSON, and it gets SETTINGS_1.
"""

from struct import Struct

VERSION = 2

JOB, WRITE, CALL, WAIT, ABANDON, FINISH, EXCEPTION, LIMITS, CALL_NOW, SEED, TABLE = range(11)
HEADERS = {
    JOB: Struct("<BHII"),
    WRITE: Struct("<BB"),
    CALL: Struct("<BIqH"),
    WAIT: Struct("<Bq"),
    ABANDON: Struct("<BI"),
    FINISH: Struct("<BB?i"),
    EXCEPTION: Struct("<B"),
    LIMITS: Struct("<B"),
    CALL_NOW: Struct("<BIH"),
    SEED: Struct("<B"),
    TABLE: Struct("<B"),
}
ANSWER = Struct("<I?")
# The most bytes and values in a result.
RESULT_LIMITS = Struct("<II")
# The task; whether there are tools, a later job goes on from this one, and somebody listens to each line; what to keep
# of tagged values; the sizes of the code and the inputs.
SETTINGS = Struct("<B???BII")
# The same, with a random seed in place of what to keep.
SETTINGS_1 = Struct("<B???32sII")
TASKS = ("run", "set_up", "compile_packages", "preload", "seal")

FOREVER = -1
OK, ERROR, OUT_OF_MEMORY, PREVIEW = range(4)
MAX_CALLS_IN_FLIGHT = 32
MAX_NAME_CHARACTERS = 128
MAX_QUERY_CHARACTERS = 1000
# The function in the code, and the name that it calls. No tool can have that, since it is not printable.
SEARCH_HELPER, SEARCH_TOOL = "search_tools", "\0search"
MAX_ERROR_CHARACTERS = 8000
MAX_PREVIEW_CHARACTERS = 4000
MAX_TABLE_CHARACTERS = 8000
# Starts a line of stderr that a model must see, although the run succeeded.
NOTICE = "Sandbox notice: "
MAX_FRAMES = 50
MAX_SOURCE_CHARACTERS = 200

# A stream's unsent text waits in guest memory, after its size, where the host still finds it after a trap.
LINE_BUFFER_BYTES = 4096
SIZE = Struct("<I")
# What the tray starts with: its message's size or 0, and the mark.
TRAY = Struct("<II")
TRAY_BYTES = 1 << 16
# Tools whose descriptions are longer than this have their SHA-256 kept after the tray, and come again as SAME_TOOLS.
MANY_TOOLS_BYTES = 4096
DIGEST_BYTES = 32
SAME_TOOLS = b"="


def shorten(text: str, limit: int) -> str:
    """Keeps the head and the tail of a text that is too long."""
    if len(text) <= limit:
        return text
    kept = max(limit - 40, 2) // 2
    return f"{text[:kept]} [... {len(text) - 2 * kept} characters cut ...] {text[-kept:]}"
