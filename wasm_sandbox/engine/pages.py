"""Asks Linux which pages of a private file mapping were written to."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
import sys
from functools import cache
from typing import IO

from . import native

if sys.platform != "win32":
    import resource

SYSTEM_PAGE_BYTES = mmap.PAGESIZE
_PROBE_PAGES = 16
_CLOSE_ON_EXEC = 1
_ENTRY_BYTES = 8
# In an entry's top byte. A write turns a page from the file's into the process's own, which may then be swapped out.
_PRESENT, _SWAPPED, _FILE = 0x80, 0x40, 0x20
_WRITTEN = bytes(bool(flags & (_PRESENT | _SWAPPED)) and not flags & _FILE for flags in range(256))
_RUNS = re.compile(b"\1+")

Spans = list[tuple[int, int]]


def written_spans(base: int, size: int) -> Spans | None:
    """The start and end of each written stretch, as offsets. None where the system cannot tell."""
    written = written_pages(base, size)
    return None if written is None else spans_in(written)


def written_pages(base: int, size: int) -> bytes | None:
    """A byte for each page, which is 1 if it was written."""
    return _read_page_map(base, size) if _kernel_tells() else None


def spans_in(written: bytes) -> Spans:
    return [(run.start() * SYSTEM_PAGE_BYTES, run.end() * SYSTEM_PAGE_BYTES) for run in _RUNS.finditer(written)]


def page_faults() -> tuple[int, int] | None:
    """The process, and how many it has had: a forked one counts anew. None where the system does not count them."""
    return (os.getpid(), _count_faults()) if _kernel_counts_faults() else None


def _count_faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


@cache
def _kernel_counts_faults() -> bool:
    if not _kernel_tells():
        return False
    with _scratch_file() as file:
        file.write(bytes(_PROBE_PAGES * SYSTEM_PAGE_BYTES))
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapped:
            first_bytes = mapped[::SYSTEM_PAGE_BYTES]
            before = _count_faults()
            mapped[::SYSTEM_PAGE_BYTES] = first_bytes
            return _count_faults() - before >= _PROBE_PAGES


def _read_page_map(base: int, size: int) -> bytes | None:
    wanted = size // SYSTEM_PAGE_BYTES * _ENTRY_BYTES
    try:
        # Opened each time: after fork(), a kept descriptor would describe the parent.
        with open("/proc/self/pagemap", "rb", buffering=0) as file:
            entries = os.pread(file.fileno(), wanted, base // SYSTEM_PAGE_BYTES * _ENTRY_BYTES)
    except OSError:
        return None
    if len(entries) != wanted:
        return None
    return entries[_ENTRY_BYTES - 1 :: _ENTRY_BYTES].translate(_WRITTEN)


@cache
def _kernel_tells() -> bool:
    """Some kernels that imitate Linux have no page map, or an empty one."""
    if sys.platform != "linux":
        return False
    page = SYSTEM_PAGE_BYTES
    try:
        with _scratch_file() as file:
            file.write(bytes(4 * page))
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapped:
                mapped[2 * page] = mapped[0] + 1
                return _read_page_map(native.buffer_address(mapped), 4 * page) == b"\0\0\1\0"
    except (OSError, AttributeError):  # The second is from a C library that has no memfd_create.
        return False


def _scratch_file() -> IO[bytes]:
    """`tempfile` would not do: a confined worker can make no file, and a fork could copy its lock while held."""
    # From the C library, since a Python that was built for old systems, as conda's is, has no os.memfd_create.
    descriptor = ctypes.CDLL(None).memfd_create(b"wasm-sandbox-probe", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError("memfd_create failed")
    return open(descriptor, "r+b", buffering=0)
