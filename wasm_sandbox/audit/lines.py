"""The log as a file of lines. A kill or a full disk can tear a line, and that must cost no record but its own."""

from __future__ import annotations

import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from time import monotonic
from typing import Any, NamedTuple

from .._util import real
from .._util.file_locks import try_lock, unlock

# A process that is suspended while it holds the lock must not hold up every run for ever.
_LOCK_WAIT_SECONDS = 1.0
_LOCK_POLL_SECONDS = 0.0002
_BINARY = getattr(os, "O_BINARY", 0)
_RECORD_START = re.compile(r'\{"format":\d+,(?:"id":"(?P<id>[0-9a-f]*))?')
_MOST_STARTS_TRIED = 1000


def open_to_append(path: str) -> int:
    """Also to read, where that is allowed. A pipe is not, since it would then never tell that its reader is gone."""
    flags = os.O_APPEND | os.O_CREAT | _BINARY
    if os.path.isfile(path) or not os.path.exists(path):
        with suppress(PermissionError):
            return os.open(path, flags | os.O_RDWR, 0o600)
    return os.open(path, flags | os.O_WRONLY, 0o600)


class Appender:
    def __init__(self, path: str) -> None:
        self._path = path
        # All that is known of the end of a log that cannot be read.
        self._tore_a_line = False

    def append(self, line: bytes) -> None:
        """Starts a new line first if the last one is torn. Raises OSError if this one could not be written whole."""
        with ExitStack() as stack:
            # Opened for each line, so that the file can be rotated.
            descriptor = open_to_append(self._path)
            stack.callback(real.close, descriptor)
            if not (stat.S_ISREG(os.fstat(descriptor).st_mode) and _can_read(descriptor)):
                return self._write(descriptor, b"\n" * self._tore_a_line + line)
            stack.callback(unlock, descriptor)
            # Without the lock, a line that another process is still writing would look torn.
            is_torn = _lock(descriptor) and not _line_starts_at(descriptor, os.fstat(descriptor).st_size)
            self._write(descriptor, b"\n" * is_torn + line)
            # A writer that took no lock may have torn a line just before ours.
            if not _line_starts_at(descriptor, os.lseek(descriptor, 0, os.SEEK_CUR) - len(line)):
                self._write(descriptor, line)

    def _write(self, descriptor: int, data: bytes) -> None:
        """In one write, so that the lines of several processes do not mix."""
        self._tore_a_line = os.write(descriptor, data) < len(data)
        if self._tore_a_line:
            raise OSError("the line was cut short")


def _can_read(descriptor: int) -> bool:
    with suppress(OSError):
        os.read(descriptor, 1)
        return True
    return False


def _lock(descriptor: int) -> bool:
    give_up = monotonic() + _LOCK_WAIT_SECONDS
    while (lock := try_lock(descriptor)) == "busy" and monotonic() < give_up:
        real.sleep(_LOCK_POLL_SECONDS)
    return lock == "taken"


def _line_starts_at(descriptor: int, offset: int) -> bool:
    if offset <= 0:
        return True
    os.lseek(descriptor, offset - 1, os.SEEK_SET)
    # Nothing is there if the file was emptied meanwhile, as by rotation.
    return os.read(descriptor, 1) in (b"\n", b"")


class Line(NamedTuple):
    number: int
    records: list[dict[str, Any]]
    is_torn: bool = False
    # As much as is left of the id of a torn line's first record.
    torn_id: str = ""


def read_lines(path: str) -> Iterator[Line]:
    """Each line that is not blank."""
    with open(path, "rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                value = json.loads(line)
            except (ValueError, RecursionError):
                yield _torn(number, line.decode(errors="replace").strip())
            else:
                yield Line(number, [value] if isinstance(value, dict) else [])


def _torn(number: int, text: str) -> Line:
    """The first release wrote the next record straight after a torn one, so a whole record may end the line."""
    records = []
    for start in islice(_RECORD_START.finditer(text), _MOST_STARTS_TRIED):
        with suppress(ValueError, RecursionError):
            record, end = json.JSONDecoder().raw_decode(text, start.start())
            # What neither starts nor ends the line is a value inside a record, such as a call's argument.
            if start.start() == 0 or end == len(text):
                records.append(record)
    first = _RECORD_START.match(text)
    return Line(number, records, True, (first and first["id"]) or "")
