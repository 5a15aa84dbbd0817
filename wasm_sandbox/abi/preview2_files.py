"""wasi:filesystem, over the virtual file system."""

from __future__ import annotations

import errno
from collections.abc import Callable
from functools import wraps
from struct import Struct

from ..system import requests, streams
from ..system.files import file_of
from ..system.handles import ROOT, STDERR, STDIN, Cursor
from ..system.nodes import USUAL_FILE_MODE, USUAL_FOLDER_MODE, Directory, File, failure
from .host import MAX_TRANSFER_BYTES, POINTER_AND_SIZE, Host, Table
from .writing import write_to

IMPORTS = Table()
Values = tuple[int, ...] | None
Method = Callable[..., Values]

_ERROR_CODES = {
    errno.EACCES: 0,
    errno.EBADF: 3,
    errno.EBUSY: 4,
    errno.EMFILE: 6,  # "quota", which the build makes libc read as EMFILE
    errno.EEXIST: 7,
    errno.EILSEQ: 9,
    errno.EINVAL: 12,
    errno.EISDIR: 14,
    errno.ELOOP: 15,
    errno.ENAMETOOLONG: 18,
    errno.ENOENT: 20,
    errno.ENOMEM: 22,
    errno.ENOSPC: 23,
    errno.ENOTDIR: 24,
    errno.ENOTEMPTY: 25,
    errno.ENOTSUP: 27,
    errno.EPERM: 31,
    errno.EPIPE: 32,
    errno.EROFS: 33,
    errno.EXDEV: 36,
}
_IO_ERROR = 13
_DEVICE, _DIRECTORY, _FIFO, _LINK, _REGULAR_FILE = 2, 3, 4, 5, 6
_USUAL_MODES = {_DIRECTORY: USUAL_FOLDER_MODE, _REGULAR_FILE: USUAL_FILE_MODE}
# libc leaves out this type's bits when it makes a mode.
_FIFO_BITS = 0o010000
_FOLLOW = 1
_READ, _WRITE, _MUTATE_DIRECTORY = 1, 2, 32
_CREATE, _OPEN_DIRECTORY, _EXCLUSIVE, _TRUNCATE = 1, 2, 4, 8
_NO_CHANGE, _NOW = 0, 1
_STAT = "B7xQQ" + "B7xQI4x" * 3
_SECOND_NS = 10**9
_LATEST_NS = 2**63 - 1


def _method(*names: str, ok: str = "", alignment: int = 1, of: str = "descriptor") -> Callable[[Method], Method]:
    """Lists a method that returns result<ok, error-code> through its last argument. `ok` is a struct format."""
    tag = f"<B{alignment - 1}x"
    success, error = Struct(tag + ok), Struct(tag + "B")

    def register(method: Method) -> Method:
        @wraps(method)
        def handler(host: Host, *arguments: int) -> None:
            try:
                values = method(host, *arguments[:-1])
            except OSError as problem:
                host.memory.pack(error, arguments[-1], 1, _ERROR_CODES.get(problem.errno or 0, _IO_ERROR))
            else:
                host.memory.pack(success, arguments[-1], 0, *values or ())
            host.charge_for_files()

        IMPORTS.add("filesystem/types", *(f"[method]{of}.{name}" for name in names))(handler)
        return method

    return register


def _directory(host: Host, handle: int) -> Directory:
    node = host.system.descriptor(handle).node
    if not isinstance(node, Directory):
        raise failure(errno.ENOTDIR)
    return node


def _find(host: Host, handle: int, flags: int, address: int, size: int) -> File | Directory:
    directory, path = _directory(host, handle), host.path(address, size)
    return host.system.files.tree.find(directory, path, follow=bool(flags & _FOLLOW))


def _opened(host: Host, handle: int) -> File | Directory:
    """The build makes libc ask about a standard stream as it does about a file."""
    system = host.system
    return (system.standard_stream(handle - STDIN) if STDIN <= handle <= STDERR else system.descriptor(handle)).node


def _type(node: File | Directory) -> int:
    if isinstance(node, Directory):
        return _DIRECTORY
    return _FIFO if node.is_sequential else {"file": _REGULAR_FILE, "link": _LINK}.get(node.kind, _DEVICE)


def _stat(host: Host, node: File | Directory) -> Values:
    kind = _type(node)
    links, size = (node.links, host.system.size_of(node)) if isinstance(node, File) else (1, 0)
    # WASI has no modes. The build makes libc take the bits that are unusual from above the link count.
    unusual = (node.permissions ^ _USUAL_MODES.get(kind, 0)) | (_FIFO_BITS if kind == _FIFO else 0)
    accessed, modified, _ = node.times_ns
    return kind, links | unusual << 32, size, 1, *divmod(accessed, _SECOND_NS), *(1, *divmod(modified, _SECOND_NS)) * 2


@IMPORTS.add("filesystem/preopens", "get-directories")
def preopens(host: Host, out: int) -> None:
    entry = ROOT.to_bytes(4, "little") + POINTER_AND_SIZE.pack(*host.give(b"/"))
    host.memory.pack(POINTER_AND_SIZE, out, host.give(entry, 4)[0], 1)


@_method("open-at", ok="I", alignment=4)
def open_at(host: Host, handle: int, flags: int, address: int, size: int, how: int, access: int) -> Values:
    descriptor = host.system.files.open(
        host.system.descriptor(handle).node,
        host.path(address, size),
        follow=bool(flags & _FOLLOW),
        read=bool(access & _READ),
        write=bool(access & _WRITE),
        create=bool(how & _CREATE),
        exclusive=bool(how & _EXCLUSIVE),
        truncate=bool(how & _TRUNCATE),
        directory=bool(how & _OPEN_DIRECTORY),
    )
    return (host.system.handles.add(descriptor),)


@_method("read-via-stream", ok="I", alignment=4)
def read_via_stream(host: Host, handle: int, offset: int) -> Values:
    descriptor = host.system.descriptor(handle)
    file_of(descriptor, descriptor.readable)
    descriptor.position = offset
    return (host.system.handles.add(Cursor(handle)),)


@_method("write-via-stream", "append-via-stream", ok="I", alignment=4)
def write_via_stream(host: Host, handle: int, offset: int | None = None) -> Values:
    descriptor = host.system.descriptor(handle)
    file_of(descriptor, descriptor.writable)
    descriptor.position = offset or 0
    return (host.system.handles.add(Cursor(handle, appends=offset is None)),)


@_method("read", ok="IIB", alignment=4)
def read(host: Host, handle: int, size: int, offset: int) -> Values:
    size = min(size, MAX_TRANSFER_BYTES)
    data = streams.read(host.system, host.system.descriptor(handle), offset, size)
    return *host.give(data), len(data) < size


@_method("write", ok="Q", alignment=8)
def write(host: Host, handle: int, address: int, size: int, offset: int) -> Values:
    data = host.memory.borrow(address, size)
    write_to(host, host.system.descriptor(handle), offset, data)
    return (len(data),)


@_method("set-size")
def set_size(host: Host, handle: int, size: int) -> None:
    host.system.files.set_size(host.system.descriptor(handle), size)


@_method("sync", "sync-data", "advise")
def already_done(host: Host, handle: int, *advice: int) -> None:
    host.system.descriptor(handle)


@_method("get-flags", ok="B")
def get_flags(host: Host, handle: int) -> Values:
    descriptor = host.system.descriptor(handle)
    if isinstance(descriptor.node, Directory):
        # libc's access() reads a path's permissions from the directory that it starts at.
        return (_READ | _WRITE | _MUTATE_DIRECTORY,)
    return (descriptor.readable * _READ | descriptor.writable * _WRITE,)


@_method("stat", ok=_STAT, alignment=8)
def stat(host: Host, handle: int) -> Values:
    return _stat(host, _opened(host, handle))


@_method("stat-at", ok=_STAT, alignment=8)
def stat_at(host: Host, handle: int, flags: int, address: int, size: int) -> Values:
    return _stat(host, _find(host, handle, flags, address, size))


@_method("metadata-hash", ok="QQ", alignment=8)
def identity(host: Host, handle: int) -> Values:
    return _opened(host, handle).inode, 0


@_method("metadata-hash-at", ok="QQ", alignment=8)
def identity_at(host: Host, handle: int, flags: int, address: int, size: int) -> Values:
    return _find(host, handle, flags, address, size).inode, 0


def _set_times(host: Host, node: File | Directory, times: tuple[int, ...]) -> None:
    files = host.system.files
    for change, (how, seconds, nanoseconds) in ((files.set_accessed, times[:3]), (files.set_modified, times[3:])):
        if how != _NO_CHANGE:
            change(node, None if how == _NOW else min(seconds * _SECOND_NS + nanoseconds, _LATEST_NS))


@_method("set-times")
def set_times(host: Host, handle: int, *times: int) -> None:
    _set_times(host, host.system.descriptor(handle).node, times)


@_method("set-times-at")
def set_times_at(host: Host, handle: int, flags: int, address: int, size: int, *times: int) -> None:
    _set_times(host, _find(host, handle, flags, address, size), times)


@_method("read-directory", ok="I", alignment=4)
def read_directory(host: Host, handle: int) -> Values:
    host.system.start_listing(host.system.descriptor(handle), _directory(host, handle))
    return (host.system.handles.add(Cursor(handle)),)


@_method("read-directory-entry", ok="B3xB3xII", alignment=4, of="directory-entry-stream")
def read_directory_entry(host: Host, handle: int) -> Values:
    opened = host.system.handles.get(handle, Cursor).descriptor
    directory, descriptor = _directory(host, opened), host.system.descriptor(opened)
    while descriptor.listing and descriptor.position < len(descriptor.listing):
        host.system.check()
        name = descriptor.listing[descriptor.position]
        descriptor.position += 1
        if node := host.system.files.tree.child(directory, name):
            return 1, _type(node), *host.give(name.encode())
    return 0, 0, 0, 0


@_method("create-directory-at")
def make_directory(host: Host, handle: int, address: int, size: int) -> None:
    host.system.files.make_directory(_directory(host, handle), host.path(address, size))


@_method("remove-directory-at")
def remove_directory(host: Host, handle: int, address: int, size: int) -> None:
    host.system.files.remove_directory(_directory(host, handle), host.path(address, size))


@_method("unlink-file-at")
def unlink(host: Host, handle: int, address: int, size: int) -> None:
    host.system.files.unlink(_directory(host, handle), host.path(address, size))


@_method("rename-at")
def rename(host: Host, old: int, old_address: int, old_size: int, new: int, new_address: int, new_size: int) -> None:
    old_path, new_path = host.path(old_address, old_size), host.path(new_address, new_size)
    host.system.files.rename(_directory(host, old), old_path, _directory(host, new), new_path)


@_method("readlink-at", ok="II", alignment=4)
def read_link(host: Host, handle: int, address: int, size: int) -> Values:
    system, path = host.system, host.path(address, size)
    if request := requests.parse(system, path):
        return host.give(requests.answer(system, system.descriptor(handle).node, request).encode())
    return host.give(system.files.read_link(_directory(host, handle), path))


@_method("symlink-at")
def make_symbolic_link(host: Host, handle: int, target_address: int, target_size: int, address: int, size: int) -> None:
    target, path = host.path(target_address, target_size), host.path(address, size)
    host.system.files.make_symbolic_link(target, _directory(host, handle), path)


@_method("link-at")
def make_hard_link(
    host: Host, old: int, flags: int, old_address: int, old_size: int, new: int, new_address: int, new_size: int
) -> None:
    old_path, new_path = host.path(old_address, old_size), host.path(new_address, new_size)
    host.system.files.make_hard_link(_directory(host, old), old_path, _directory(host, new), new_path)
