"""Reads and writes whatever a descriptor is open on: a file, a device or a pipe. Nothing here blocks."""

from __future__ import annotations

import errno

from .files import Descriptor, file_of
from .nodes import File, failure
from .system import System


def read(system: System, descriptor: Descriptor, offset: int, size: int) -> bytes:
    """The caller bounds `size`."""
    file = file_of(descriptor, descriptor.readable)
    match file.kind:
        case "file":
            return system.files.read(descriptor, offset, size)
        case "null":
            return b""
        case "zero":
            return bytes(size)
        case "random":
            return system.entropy.take(size)
        case "stdin":
            return system.read_stdin(size)
        case "pipe":
            return _read_pipe(system, file, size)
    raise failure(errno.EBADF)


def write(system: System, descriptor: Descriptor, offset: int, data: bytes | memoryview) -> None:
    file = file_of(descriptor, descriptor.writable)
    match file.kind:
        case "file":
            system.files.write(descriptor, offset, data)
        case "stdout":
            system.stdout.write(data)
        case "stderr":
            system.stderr.write(data)
        case "pipe":
            if not any(end.readable for end in _ends(system, file)):
                raise failure(errno.EPIPE)
            system.files.write(descriptor, file.size, data)
        case "stdin":
            raise failure(errno.EBADF)


def _read_pipe(system: System, pipe: File, size: int) -> bytes:
    # Nothing else runs that could write, so waiting would never end.
    if size and not pipe.data and any(end.writable for end in _ends(system, pipe)):
        raise failure(errno.EIO)
    waiting = pipe.data if isinstance(pipe.data, bytearray) else bytearray(pipe.data)
    data = bytes(waiting[:size])
    del waiting[:size]
    pipe.data = waiting
    system.state.quota.add_bytes(-len(data))
    return data


def _ends(system: System, pipe: File) -> list[Descriptor]:
    return [item for item in system.handles.resources.values() if isinstance(item, Descriptor) and item.node is pipe]
