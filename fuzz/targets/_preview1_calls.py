"""Each import of WASI preview 1: the type of its result, and the kinds of its arguments."""

import struct

from python_wasm.runner import protocol
from targets._stand_ins import HEAP, SIZE
from targets._wasi import FLAGS, NUMBER, OUT, PATH, PATH_OR_REQUEST, SMALL_NUMBER, kind, out, placed

ARGUMENTS, ENVIRONMENT = ["python", "é"], ["A=1"]
_AREA = OUT + 1000
# 4 is the channel, where anything but a message is a fault.
_HANDLE = kind("i", [17, 17, 17, 19, 20, 20, 21, 18, 3, 0, 1, 2, 22, 5, 2**32 - 1], [4])
_FOLDER = kind("i", [18, 18, 18, 18, 18, 3, 3, 3, 20, 20, 21, 17, 1, 4])
_RIGHTS = kind("l", [66, 2, 64, 0, 2**64 - 1])
_ROOMS = [(_AREA, room) for room in (200, 0, 1, 24, 30, 4096)]
_BUFFER = kind("ii", _ROOMS, [(SIZE - 1, 100), (2**32 - 1, 1), (_AREA, 2**32 - 1)], lambda at, room: [(at, at + room)])


def _vectors(is_written):
    pieces = {}

    def listed(*pairs):
        where = placed(b"".join(struct.pack("<II", *pair) for pair in pairs))[0], len(pairs)
        pieces[where] = [(at, at + size) for at, size in pairs if is_written]
        return where

    sound = [listed((_AREA, size)) for size in (5, 1, 0, 150, 1500, 3001)] + [listed(), (0, 1025)]
    sound += [listed((_AREA, 2), (0, 0), (HEAP, 3)), listed((HEAP, 2000), (_AREA, 2000)), listed(*[(0, SIZE)] * 17)]
    messages = [bytes([protocol.LIMITS]), bytes([protocol.SEED]), protocol.HEADERS[protocol.FINISH].pack(5, 0, 0, 0)]
    hostile = [listed((SIZE - 2, 5)), listed((_AREA, 1), (2**32 - 1, 2)), listed((_AREA, 2**32 - 1)), (SIZE - 4, 1)]
    sound += [listed(placed(message)) for message in messages]
    return kind("ii", sound, hostile, lambda *where: pieces.get(where, ()))


def _poll():
    def subscriptions(*events):
        """Each is a kind of event, a clock, a time and flags."""
        return placed(b"".join(struct.pack("<QB7xI4xQ8xH6x", 7, *event) for event in events))[0], _AREA, len(events)

    relative, absolute, on_a_file = (0, 1, 5000, 0), (0, 0, 5000, 1), (1, 17, 0, 0)
    sound = [subscriptions(relative), subscriptions(absolute, relative), subscriptions(relative, on_a_file)]
    sound += [subscriptions((0, 1, 2**64 - 1, flags)) for flags in (0, 1)] + [(HEAP, _AREA, 100)]
    hostile = [(HEAP, _AREA, 0), (HEAP, _AREA, 4097), (SIZE - 1, _AREA, 1), (HEAP, SIZE - 1, 1)]
    return kind("iii", sound, hostile, lambda _, at, count: [(at, at + 32 * count)])


def _strings(texts):
    return out(4 * len(texts)), out(sum(len(text.encode()) + 1 for text in texts), _AREA)


_READ, _WRITE = _vectors(True), _vectors(False)
_TIMES = NUMBER, NUMBER, FLAGS
_NO_SOCKET = _HANDLE, FLAGS
_ARGUMENTS = {
    "path_open": (_FOLDER, FLAGS, PATH, FLAGS, _RIGHTS, kind("l", [0]), FLAGS, out(4)),
    "fd_read": (_HANDLE, _READ, out(4)),
    "fd_write": (_HANDLE, _WRITE, out(4)),
    "fd_pread": (_HANDLE, _READ, NUMBER, out(4)),
    "fd_pwrite": (_HANDLE, _WRITE, NUMBER, out(4)),
    "fd_seek": (_HANDLE, NUMBER, SMALL_NUMBER, out(8)),
    "fd_tell": (_HANDLE, out(8)),
    "fd_close": (_HANDLE,),
    "fd_sync": (_HANDLE,),
    "fd_datasync": (_HANDLE,),
    "fd_advise": (_HANDLE, NUMBER, NUMBER, FLAGS),
    "fd_fdstat_get": (_HANDLE, out(24)),
    "fd_fdstat_set_flags": (_HANDLE, FLAGS),
    "fd_filestat_get": (_HANDLE, out(64)),
    "fd_filestat_set_size": (_HANDLE, NUMBER),
    "fd_filestat_set_times": (_HANDLE, *_TIMES),
    "fd_prestat_get": (_HANDLE, out(8)),
    "fd_prestat_dir_name": (_HANDLE, _BUFFER),
    "fd_readdir": (_FOLDER, _BUFFER, NUMBER, out(4)),
    "path_filestat_get": (_FOLDER, FLAGS, PATH, out(64)),
    "path_filestat_set_times": (_FOLDER, FLAGS, PATH, *_TIMES),
    "path_create_directory": (_FOLDER, PATH),
    "path_remove_directory": (_FOLDER, PATH),
    "path_unlink_file": (_FOLDER, PATH),
    "path_rename": (_FOLDER, PATH, _FOLDER, PATH),
    "path_readlink": (_FOLDER, PATH_OR_REQUEST, _BUFFER, out(4)),
    "path_symlink": (PATH, _FOLDER, PATH),
    "path_link": (_FOLDER, FLAGS, PATH, _FOLDER, PATH),
    "args_sizes_get": (out(4), out(4, _AREA)),
    "args_get": _strings(ARGUMENTS),
    "environ_sizes_get": (out(4), out(4, _AREA)),
    "environ_get": _strings(ENVIRONMENT),
    "clock_res_get": (FLAGS, out(8)),
    "clock_time_get": (FLAGS, NUMBER, out(8)),
    "random_get": (_BUFFER,),
    "poll_oneoff": (_poll(), out(4)),
    "sched_yield": (),
    "sock_accept": (*_NO_SOCKET, out(4)),
    "sock_recv": (*_NO_SOCKET, _READ, out(4), out(2)),
    "sock_send": (*_NO_SOCKET, _WRITE, out(4)),
    "sock_shutdown": _NO_SOCKET,
}
CALLS = {("wasi_snapshot_preview1", name): ("i", *kinds) for name, kinds in _ARGUMENTS.items()}
CALLS["wasi_snapshot_preview1", "proc_exit"] = "", SMALL_NUMBER
