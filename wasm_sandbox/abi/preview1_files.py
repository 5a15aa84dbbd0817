"""WASI preview 1's descriptors and paths, over the virtual file system."""

from __future__ import annotations

import errno
from collections.abc import Callable, Iterator
from functools import wraps
from struct import Struct

from python_wasm.runner.process.reserved import MAX_DESCRIPTORS

from .._util.pacing import paced
from ..engine.faults import GuestFault
from ..system import requests, streams
from ..system.files import Descriptor, file_of
from ..system.handles import ROOT, max_handles
from ..system.nodes import Directory, File, failure
from .host import MAX_TRANSFER_BYTES, POINTER_AND_SIZE, Host, Table
from .writing import write_to

Function = Callable[..., None]
U32, U64 = Struct("<I"), Struct("<Q")
# Any other descriptor's number is its handle.
STDIN, STDOUT, STDERR, PREOPEN, CHANNEL = range(5)
_NUMBERS = {"EACCES": 2, "EBADF": 8, "EBUSY": 10, "EEXIST": 20, "EILSEQ": 25, "EINVAL": 28, "EISDIR": 31, "ELOOP": 32}
_NUMBERS |= {"EMFILE": 33, "ENAMETOOLONG": 37, "ENOENT": 44, "ENOMEM": 48, "ENOSPC": 51, "ENOTDIR": 54, "ENOTEMPTY": 55}
_NUMBERS |= {"ENOTSUP": 58, "EPERM": 63, "EPIPE": 64, "EROFS": 69, "ESPIPE": 70, "EXDEV": 75}
_ERRORS, _IO_ERROR = {getattr(errno, name): number for name, number in _NUMBERS.items()}, 29
_UNKNOWN, _DEVICE, _DIRECTORY, _REGULAR_FILE, _LINK = 0, 2, 3, 4, 7
_FOLLOW = 1
_CREATE, _OPEN_DIRECTORY, _EXCLUSIVE, _TRUNCATE = 1, 2, 4, 8
_MAY_READ, _MAY_WRITE, _ALL_RIGHTS = 1 << 1, 1 << 6, (1 << 28) - 1
_APPEND = 1
_SET_ACCESSED, _SET_ACCESSED_NOW, _SET_MODIFIED, _SET_MODIFIED_NOW = 1, 2, 4, 8
_FDSTAT, _FILESTAT, _ENTRY = Struct("<BxH4xQQ"), Struct("<QQB7xQQQQQ"), Struct("<QQIB3x")
_MAX_VECTORS, _MAX_OFFSET = 1024, 2**63 - 1


def add_to(table: Table) -> Callable[..., Callable[[Function], Function]]:
    """Lists functions that return an error number."""

    def add(*names: str) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            @wraps(function)
            def handler(host: Host, *arguments: int) -> int:
                number = 0
                try:
                    function(host, *arguments)
                except OSError as error:
                    number = _ERRORS.get(error.errno or 0, _IO_ERROR)
                if host.system.has_state:
                    host.charge_for_files()
                return number

            table.update({("wasi_snapshot_preview1", name): handler for name in names})
            return function

        return register

    return add


FILES = Table()
add = add_to(FILES)


def _is_standard(host: Host, handle: int) -> bool:
    """Whether it is 0, 1 or 2, and `dup2` has not replaced it. Asking must not load the files of a run."""
    system = host.system
    may_be_replaced = system.has_state or system.had_open_writers
    return handle <= STDERR and not (may_be_replaced and handle in system.handles.resources)


def _descriptor(host: Host, handle: int) -> Descriptor:
    if _is_standard(host, handle):
        raise failure(errno.ESPIPE)
    return host.system.descriptor(ROOT) if handle == PREOPEN else host.system.handles.get(handle, Descriptor)


def _directory(host: Host, handle: int) -> Directory:
    if not isinstance(node := _descriptor(host, handle).node, Directory):
        raise failure(errno.ENOTDIR)
    return node


def _find(host: Host, handle: int, flags: int, address: int, size: int) -> File | Directory:
    directory, path = _directory(host, handle), host.path(address, size)
    return host.system.files.tree.find(directory, path, follow=bool(flags & _FOLLOW))


def _type(node: File | Directory) -> int:
    if isinstance(node, Directory):
        return _DIRECTORY
    return _UNKNOWN if node.is_sequential else {"file": _REGULAR_FILE, "link": _LINK}.get(node.kind, _DEVICE)


def _vectors(host: Host, vectors: int, count: int) -> Iterator[tuple[int, int]]:
    if count > _MAX_VECTORS:
        raise failure(errno.EINVAL)
    listed = POINTER_AND_SIZE.iter_unpack(host.memory.read(vectors, 8 * count))
    return paced((item for item in listed if item[1]), host.system.check)


def _read_into(host: Host, vectors: int, count: int, out: int, read: Callable[[int, int], bytes]) -> int:
    """`read` is given how much was read so far, and how much is wanted."""
    total = 0
    for address, size in _vectors(host, vectors, count):
        data = read(total, size)
        host.memory.write(address, data)
        total += len(data)
        if len(data) < size or total >= MAX_TRANSFER_BYTES:
            break
    host.memory.pack(U32, out, total)
    return total


def _write_from(host: Host, vectors: int, count: int, out: int, write: Callable[[int, memoryview], object]) -> int:
    total = 0
    for address, size in _vectors(host, vectors, count):
        try:
            write(total, host.memory.borrow(address, size))
        except OSError:
            if not total:
                raise
            break
        total += size
        if total >= MAX_TRANSFER_BYTES:
            break
    host.memory.pack(U32, out, total)
    return total


@add("fd_read")
def read(host: Host, handle: int, vectors: int, count: int, out: int) -> None:
    if handle == STDIN and _is_standard(host, handle):
        _read_into(host, vectors, count, out, lambda _, size: host.system.read_stdin(size))
    elif handle == CHANNEL:
        reply, host.reply = host.reply, b""
        _read_into(host, vectors, count, out, lambda done, size: reply[done : done + size])
    else:
        descriptor = _descriptor(host, handle)
        descriptor.position += _read_file(host, descriptor, vectors, count, descriptor.position, out)


def _read_file(host: Host, descriptor: Descriptor, vectors: int, count: int, offset: int, out: int) -> int:
    system = host.system
    # Code expects one read of a file to give all that it asked for. The first release's guest got one piece.
    is_whole = system.is_extended and file_of(descriptor, descriptor.readable).kind in ("file", "stdin")
    total = 0
    for address, size in _vectors(host, vectors, count):
        done = 0
        for _ in paced(range(0, size, MAX_TRANSFER_BYTES), system.check):
            piece = streams.read(system, descriptor, offset + total + done, min(size - done, MAX_TRANSFER_BYTES))
            host.memory.write(address + done, piece)
            done += len(piece)
            if len(piece) < MAX_TRANSFER_BYTES or not is_whole:
                break
        total += done
        if done < size or total >= MAX_TRANSFER_BYTES:
            break
    host.memory.pack(U32, out, total)
    return total


@add("fd_pread")
def read_at(host: Host, handle: int, vectors: int, count: int, offset: int, out: int) -> None:
    _read_file(host, _descriptor(host, handle), vectors, count, offset, out)


@add("fd_write")
def write(host: Host, handle: int, vectors: int, count: int, out: int) -> None:
    if handle in (STDOUT, STDERR) and _is_standard(host, handle):
        host.drain()
        stream = host.system.stdout if handle == STDOUT else host.system.stderr
        _write_from(host, vectors, count, out, lambda _, data: stream.write(data))
    elif handle == CHANNEL:
        # For a guest that has no import of its own for it. What is "written" is the size of the reply.
        if count != 1:
            raise GuestFault("it sent a message in pieces")
        host.reply = host.exchange(*POINTER_AND_SIZE.unpack(host.memory.read(vectors, 8)))
        host.memory.pack(U32, out, len(host.reply))
    else:
        descriptor = _descriptor(host, handle)
        offset = file_of(descriptor, descriptor.writable).size if descriptor.appends else descriptor.position
        descriptor.position = offset + _write_file(host, descriptor, vectors, count, offset, out)


def _write_file(host: Host, descriptor: Descriptor, vectors: int, count: int, offset: int, out: int) -> int:
    return _write_from(host, vectors, count, out, lambda done, data: write_to(host, descriptor, offset + done, data))


@add("fd_pwrite")
def write_at(host: Host, handle: int, vectors: int, count: int, offset: int, out: int) -> None:
    _write_file(host, _descriptor(host, handle), vectors, count, offset, out)


@add("fd_seek")
def seek(host: Host, handle: int, offset: int, whence: int, out: int) -> None:
    descriptor = _descriptor(host, handle)
    if file_of(descriptor, True).is_sequential:
        raise failure(errno.ESPIPE)
    start = {0: 0, 1: descriptor.position, 2: file_of(descriptor, True).size}.get(whence)
    if start is None or not 0 <= (position := start + offset - (offset >> 63 << 64)) <= _MAX_OFFSET:
        raise failure(errno.EINVAL)
    descriptor.position = position
    host.memory.pack(U64, out, position)


@add("fd_tell")
def tell(host: Host, handle: int, out: int) -> None:
    seek(host, handle, 0, 1, out)


@add("fd_close")
def close(host: Host, handle: int) -> None:
    if handle > CHANNEL:
        _descriptor(host, handle)
        host.system.close(handle)


@add("fd_sync", "fd_datasync", "fd_advise")
def already_done(host: Host, handle: int, *advice: int) -> None:
    _descriptor(host, handle)


@add("fd_fdstat_get")
def describe(host: Host, handle: int, out: int) -> None:
    if _is_standard(host, handle):
        return host.memory.pack(_FDSTAT, out, _UNKNOWN, 0, _MAY_READ if handle == STDIN else _MAY_WRITE, 0)
    descriptor = _descriptor(host, handle)
    lacking = (not descriptor.readable) * _MAY_READ | (not descriptor.writable) * _MAY_WRITE
    rights = _ALL_RIGHTS & ~lacking if isinstance(descriptor.node, File) else _ALL_RIGHTS
    host.memory.pack(_FDSTAT, out, _type(descriptor.node), descriptor.appends * _APPEND, rights, _ALL_RIGHTS)


@add("fd_fdstat_set_flags")
def set_flags(host: Host, handle: int, flags: int) -> None:
    _descriptor(host, handle).appends = bool(flags & _APPEND)


def _stat(host: Host, node: File | Directory, out: int) -> None:
    links, size = (node.links, host.system.size_of(node)) if isinstance(node, File) else (1, 0)
    host.memory.pack(_FILESTAT, out, 1, node.inode, _type(node), links, size, *(time % 2**64 for time in node.times_ns))


@add("fd_filestat_get")
def stat(host: Host, handle: int, out: int) -> None:
    if not _is_standard(host, handle):
        _stat(host, _descriptor(host, handle).node, out)
    elif host.system.is_extended:
        _stat(host, host.system.standard_stream(handle).node, out)
    else:
        host.memory.write(out, bytes(_FILESTAT.size))


@add("path_filestat_get")
def stat_at(host: Host, handle: int, follow_links: int, address: int, size: int, out: int) -> None:
    _stat(host, _find(host, handle, follow_links, address, size), out)


@add("fd_filestat_set_size")
def set_size(host: Host, handle: int, size: int) -> None:
    host.system.files.set_size(_descriptor(host, handle), size)


def _set_times(host: Host, node: File | Directory, accessed_ns: int, modified_ns: int, flags: int) -> None:
    if flags & (_SET_ACCESSED | _SET_ACCESSED_NOW):
        host.system.files.set_accessed(node, min(accessed_ns, _MAX_OFFSET) if flags & _SET_ACCESSED else None)
    if flags & (_SET_MODIFIED | _SET_MODIFIED_NOW):
        host.system.files.set_modified(node, min(modified_ns, _MAX_OFFSET) if flags & _SET_MODIFIED else None)


@add("fd_filestat_set_times")
def set_times(host: Host, handle: int, *times: int) -> None:
    _set_times(host, _descriptor(host, handle).node, *times)


@add("path_filestat_set_times")
def set_times_at(host: Host, handle: int, follow_links: int, address: int, size: int, *times: int) -> None:
    _set_times(host, _find(host, handle, follow_links, address, size), *times)


@add("fd_prestat_get")
def preopen(host: Host, handle: int, out: int) -> None:
    if handle != PREOPEN:
        raise failure(errno.EBADF)
    host.memory.pack(POINTER_AND_SIZE, out, 0, 1)


@add("fd_prestat_dir_name")
def preopen_name(host: Host, handle: int, out: int, size: int) -> None:
    host.memory.write(out, b"/"[:size])


@add("path_open")
def open_at(
    host: Host,
    handle: int,
    follow_links: int,
    address: int,
    size: int,
    how: int,
    rights: int,
    _: int,
    flags: int,
    out: int,
) -> None:
    descriptor = host.system.files.open(
        _descriptor(host, handle).node,
        host.path(address, size),
        follow=bool(follow_links & _FOLLOW),
        read=bool(rights & _MAY_READ),
        write=bool(rights & _MAY_WRITE),
        create=bool(how & _CREATE),
        exclusive=bool(how & _EXCLUSIVE),
        truncate=bool(how & _TRUNCATE),
        directory=bool(how & _OPEN_DIRECTORY),
    )
    descriptor.appends = bool(flags & _APPEND)
    host.memory.pack(U32, out, host.system.handles.add(descriptor))


@add("fd_readdir")
def read_directory(host: Host, handle: int, buffer_out: int, room: int, cookie: int, out: int) -> None:
    directory, descriptor, entries = _directory(host, handle), _descriptor(host, handle), bytearray()
    if not cookie or descriptor.listing is None:
        host.system.start_listing(descriptor, directory)
    listing, room = descriptor.listing or (), min(room, MAX_TRANSFER_BYTES)
    while cookie < len(listing) and len(entries) < room:
        host.system.check()
        name, cookie = listing[cookie], cookie + 1
        if node := host.system.files.tree.child(directory, name):
            entries += _ENTRY.pack(cookie, node.inode, len(name.encode()), _type(node)) + name.encode()
    host.memory.write(buffer_out, entries[:room])
    host.memory.pack(U32, out, min(len(entries), room))


@add("path_create_directory")
def make_directory(host: Host, handle: int, address: int, size: int) -> None:
    host.system.files.make_directory(_directory(host, handle), host.path(address, size))


@add("path_remove_directory")
def remove_directory(host: Host, handle: int, address: int, size: int) -> None:
    host.system.files.remove_directory(_directory(host, handle), host.path(address, size))


@add("path_unlink_file")
def unlink(host: Host, handle: int, address: int, size: int) -> None:
    host.system.files.unlink(_directory(host, handle), host.path(address, size))


@add("path_rename")
def rename(host: Host, old: int, old_address: int, old_size: int, new: int, new_address: int, new_size: int) -> None:
    old_path, new_path = host.path(old_address, old_size), host.path(new_address, new_size)
    host.system.files.rename(_directory(host, old), old_path, _directory(host, new), new_path)


@add("path_readlink")
def read_link(host: Host, handle: int, address: int, size: int, buffer_out: int, room: int, out: int) -> None:
    system, path = host.system, host.path(address, size)
    if (request := requests.parse(system, path)) is None:
        target = system.files.read_link(_directory(host, handle), path)
    elif request.verb == "dup":
        target = b"%d" % _duplicate(host, request.number, request.path)
    else:
        target = requests.answer(system, _descriptor(host, handle).node, request).encode()
    host.memory.write(buffer_out, target[:room])
    host.memory.pack(U32, out, min(len(target), room))


def _duplicate(host: Host, handle: int, replaced: str) -> int:
    system, handles = host.system, host.system.handles
    target = handles.last + 1
    if replaced:
        target = int(replaced) if replaced.isascii() and replaced.isdigit() and len(replaced) <= 10 else PREOPEN
    if target in (PREOPEN, CHANNEL) or handle == PREOPEN or target > max(handles.last + 1, MAX_DESCRIPTORS):
        raise failure(errno.EBADF)
    if len(handles.resources) >= max_handles(handles.open_files) or target >= 2**31 - 1:
        raise failure(errno.EMFILE)
    if _is_standard(host, handle):
        system.files.quota.require_descriptor()
        descriptor = system.files.describe(system.standard_stream(handle).node, handle == STDIN, handle != STDIN)
    else:
        descriptor = _descriptor(host, handle)
        descriptor.handles += 1
    system.close(target)
    handles.resources[target] = descriptor
    handles.last = max(handles.last, target)
    return target


@add("path_symlink")
def make_symbolic_link(host: Host, target_address: int, target_size: int, handle: int, address: int, size: int) -> None:
    target, path = host.path(target_address, target_size), host.path(address, size)
    host.system.files.make_symbolic_link(target, _directory(host, handle), path)


@add("path_link")
def make_hard_link(
    host: Host, old: int, flags: int, old_address: int, old_size: int, new: int, new_address: int, new_size: int
) -> None:
    old_path, new_path = host.path(old_address, old_size), host.path(new_address, new_size)
    host.system.files.make_hard_link(_directory(host, old), old_path, _directory(host, new), new_path)
