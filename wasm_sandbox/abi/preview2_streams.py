"""wasi:io/streams, over stdio and open files. No stream ever blocks."""

from __future__ import annotations

import errno
from struct import Struct

from ..system import streams
from ..system.files import file_of
from ..system.handles import PLACEHOLDER, STDERR, STDIN, STDOUT, Cursor
from .host import MAX_TRANSFER_BYTES, Host, Table
from .writing import write_to

IMPORTS = Table()
add = IMPORTS.add

_OK = Struct("<B")
_OK_WITH_SIZE = Struct("<B7xQ")
_OK_WITH_LIST = Struct("<B3xII")
_ERROR = Struct("<B3xB3xI")
_FAILED, _CLOSED = 0, 1
# Code that writes to a file unbuffered does not expect a short write.
_ANY_SIZE = 2**31 - 1


@add("io/streams", "[method]input-stream.read")
def read(host: Host, handle: int, size: int, out: int) -> None:
    system, size = host.system, min(size, MAX_TRANSFER_BYTES)
    try:
        if handle == STDIN:
            data = system.read_stdin(size)
        else:
            descriptor = system.descriptor(system.handles.get(handle, Cursor).descriptor)
            data = streams.read(system, descriptor, descriptor.position, size)
            descriptor.position += len(data)
    except OSError:
        return host.memory.pack(_ERROR, out, 1, _FAILED, PLACEHOLDER)
    if size and not data:
        return host.memory.pack(_ERROR, out, 1, _CLOSED, 0)
    host.memory.pack(_OK_WITH_LIST, out, 0, *host.give(data))


@add("io/streams", "[method]output-stream.check-write")
def check_write(host: Host, handle: int, out: int) -> None:
    host.memory.pack(_OK_WITH_SIZE, out, 0, _ANY_SIZE)


@add("io/streams", "[method]output-stream.write", "[method]output-stream.blocking-write-and-flush")
def write(host: Host, handle: int, address: int, size: int, out: int) -> None:
    system, data = host.system, host.memory.borrow(address, size)
    try:
        if handle in (STDOUT, STDERR):
            host.drain()
            (system.stdout if handle == STDOUT else system.stderr).write(data)
        else:
            cursor = system.handles.get(handle, Cursor)
            descriptor = system.descriptor(cursor.descriptor)
            if cursor.appends:
                descriptor.position = file_of(descriptor, descriptor.writable).size
            write_to(host, descriptor, descriptor.position, data)
            descriptor.position += size
            host.charge_for_files()
    except OSError as error:
        return host.memory.pack(_ERROR, out, 1, _CLOSED if error.errno == errno.EPIPE else _FAILED, PLACEHOLDER)
    host.memory.pack(_OK, out, 0)


@add("io/streams", "[method]output-stream.blocking-flush")
def flush(host: Host, handle: int, out: int) -> None:
    host.memory.pack(_OK, out, 0)
