"""The parent changes owners and modes for a worker that saves an `rw` mount.

Landlock does not cover `fchmod` and `fchown`, and they work on any file that can be opened to be read. So a worker that
had them could change the cache, Python's library and its `ro` mounts. It sends the descriptor to its parent instead.
"""

from __future__ import annotations

import _socket
import errno
import os
import socket
import stat
import struct
from collections.abc import Collection
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from ..._util import real
from ..._util.threads import start_thread

# The owner, the group and the mode. -1 leaves one as it is.
_REQUEST = struct.Struct("qqq")
# An errno, or 0.
_ANSWER = struct.Struct("i")
_DESCRIPTOR = struct.Struct("i")


def serve(folders: Collection[str]) -> int:
    """In the parent. Gives the worker's end, and serves it until every copy of that is closed.

    `folders` is read at each request, so it can be filled in later.
    """
    # Not `socket`'s own, which gevent may have made green.
    near, far = _socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with closing(far):
        near.setblocking(True)
        start_thread(partial(_keep_answering, near, folders))
        return far.detach()


def _keep_answering(end: _socket.socket, folders: Collection[str]) -> None:
    room = socket.CMSG_LEN(_DESCRIPTOR.size)
    with closing(end), suppress(OSError):
        while True:
            request, attached, _, _ = end.recvmsg(_REQUEST.size, room, socket.MSG_CMSG_CLOEXEC)
            if not request and not attached:
                return
            if not attached:
                # The kernel drops a descriptor for which this process has no room. A later request may find some.
                end.send(_ANSWER.pack(errno.EMFILE), socket.MSG_NOSIGNAL)
                continue
            (descriptor,) = _DESCRIPTOR.unpack(attached[0][2])
            failure = 0
            try:
                _change(descriptor, folders, *_REQUEST.unpack(request))
            except OSError as error:
                failure = error.errno or errno.EPERM
            except (struct.error, OverflowError):
                failure = errno.EINVAL
            finally:
                os.close(descriptor)
            end.send(_ANSWER.pack(failure), socket.MSG_NOSIGNAL)


def _change(descriptor: int, folders: Collection[str], owner: int, group: int, mode: int) -> None:
    # The kernel's word for where the file is. A worker can move nothing into its `rw` mounts, or out of them.
    place, kind = Path(os.readlink(f"/proc/self/fd/{descriptor}")).parent, os.fstat(descriptor).st_mode
    if not any(map(place.is_relative_to, folders)) or not (stat.S_ISREG(kind) or stat.S_ISDIR(kind)):
        raise PermissionError(errno.EPERM, "not in an rw mount")
    if mode == -1:
        os.fchown(descriptor, owner, group)
    elif stat.S_ISREG(kind) and mode & (stat.S_ISUID | stat.S_ISGID):
        raise PermissionError(errno.EPERM, "set-user-ID")
    else:
        os.fchmod(descriptor, mode)


def ask_parent_through(descriptor: int) -> None:
    """In the worker. It puts requests in the place of the two functions, which the filter would make fail."""
    end, lock = socket.socket(fileno=descriptor), real.Lock()
    end.setblocking(True)

    def ask(file: int, owner: int, group: int, mode: int) -> None:
        with lock:
            socket.send_fds(end, [_REQUEST.pack(owner, group, mode)], [file])
            answer = end.recv(_ANSWER.size)
        if failure := _ANSWER.unpack(answer)[0] if answer else errno.EPIPE:
            raise OSError(failure, os.strerror(failure))

    vars(os)["fchown"] = lambda file, owner, group: ask(file, owner, group, -1)
    vars(os)["fchmod"] = lambda file, mode: ask(file, -1, -1, mode)
