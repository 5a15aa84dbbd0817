"""Passes on what a confined worker writes to stderr.

With the parent's own descriptor it could read a terminal, empty a log file or talk to a logging socket.
"""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from functools import partial

from ..._util.threads import start_thread

# For a worker's whole life. It writes only warnings and its own faults there.
_MOST_BYTES = 1 << 20
_NOT_PLAIN = re.compile(rb"[^\t\n -~]")


def relay() -> int:
    """Gives the worker's end of a pipe, and reads the other until every copy of that is closed."""
    reading, writing = os.pipe()
    try:
        start_thread(partial(_keep_passing_on, reading))
    except RuntimeError:
        os.close(reading)
        os.close(writing)
        raise
    return writing


def _keep_passing_on(reading: int) -> None:
    room = _MOST_BYTES
    with open(reading, "rb", buffering=0) as pipe:
        while room > 0 and (chunk := pipe.read(min(room, 4096))):
            room -= len(chunk)
            # In a process that started without stderr, that number may be any file's.
            if sys.__stderr__ is not None:
                with suppress(OSError):
                    os.write(2, _NOT_PLAIN.sub(b"?", chunk))
