"""Each import of WASI 0.2: the type of its result, and the kinds of its arguments.

An answer's size is that of its WIT type under the canonical ABI.
"""

import struct

from targets._stand_ins import HEAP, SIZE
from targets._wasi import DATA, FLAGS, NUMBER, PATH, PATH_OR_REQUEST, SMALL_NUMBER, kind, open_some_files, out, placed
from wasm_sandbox.system.handles import Cursor


def open_files_and_streams(system, path):
    """20 is a stream on 17."""
    open_some_files(system, path)
    system.handles.add(Cursor(17))


_HANDLE = kind("i", [17, 17, 17, 19, 21, 21, 22, 23, 18, 20, 1, 2, 3, 4, 0, 2**32 - 1])
_FOLDER = kind("i", [18, 18, 18, 18, 18, 1, 1, 1, 21, 21, 22, 17, 3, 20])
_STREAM = kind("i", [20, 20, 21, 21, 22, 22, 23, 24, 2, 3, 4, 17, 5, 2**32 - 1])
_LISTS = [(21,), (5, 21), (21, 22, 23), (2**32 - 1, 17)]
_POLLED = [(placed(struct.pack(f"<{len(handles)}I", *handles))[0], len(handles)) for handles in _LISTS]
_POLLABLES = kind("ii", [*_POLLED, (HEAP, 100)], [(HEAP, 0), (HEAP, 4097), (SIZE - 3, 1)])
_TIMES = (kind("i", [2, 0, 1, 2**32 - 1]), NUMBER, SMALL_NUMBER) * 2
_SIZE = kind("l", [5, 0, 1, 3, 200, 4000], [SIZE, 2**20 + 1, 2**64 - 1])
_DONE, _OPENED, _STATUS, _WRITTEN = out(2), out(8), out(104), out(12)
_DESCRIPTOR = {
    "open-at": (_FOLDER, FLAGS, PATH, FLAGS, FLAGS, _OPENED),
    "read-via-stream": (_HANDLE, NUMBER, _OPENED),
    "write-via-stream": (_HANDLE, NUMBER, _OPENED),
    "append-via-stream": (_HANDLE, _OPENED),
    "read": (_HANDLE, _SIZE, NUMBER, out(16)),
    "write": (_HANDLE, DATA, NUMBER, out(16)),
    "set-size": (_HANDLE, NUMBER, _DONE),
    "sync": (_HANDLE, _DONE),
    "sync-data": (_HANDLE, _DONE),
    "advise": (_HANDLE, NUMBER, NUMBER, FLAGS, _DONE),
    "get-flags": (_HANDLE, _DONE),
    "stat": (_HANDLE, _STATUS),
    "stat-at": (_FOLDER, FLAGS, PATH, _STATUS),
    "metadata-hash": (_HANDLE, out(24)),
    "metadata-hash-at": (_FOLDER, FLAGS, PATH, out(24)),
    "set-times": (_HANDLE, *_TIMES, _DONE),
    "set-times-at": (_FOLDER, FLAGS, PATH, *_TIMES, _DONE),
    "read-directory": (_FOLDER, _OPENED),
    "create-directory-at": (_FOLDER, PATH, _DONE),
    "remove-directory-at": (_FOLDER, PATH, _DONE),
    "unlink-file-at": (_FOLDER, PATH, _DONE),
    "rename-at": (_FOLDER, PATH, _FOLDER, PATH, _DONE),
    "readlink-at": (_FOLDER, PATH_OR_REQUEST, out(12)),
    "symlink-at": (_FOLDER, PATH, PATH, _DONE),
    "link-at": (_FOLDER, FLAGS, PATH, _FOLDER, PATH, _DONE),
}
_INTERFACES = {
    "filesystem/types": {
        **{f"[method]descriptor.{name}": ("", *kinds) for name, kinds in _DESCRIPTOR.items()},
        "[method]directory-entry-stream.read-directory-entry": ("", _STREAM, out(20)),
        "[resource-drop]descriptor": ("", _HANDLE),
        "[resource-drop]directory-entry-stream": ("", _STREAM),
    },
    "filesystem/preopens": {"get-directories": ("", out(8))},
    "io/streams": {
        "[method]input-stream.read": ("", _STREAM, _SIZE, out(12)),
        "[method]input-stream.subscribe": ("i", _STREAM),
        "[method]output-stream.subscribe": ("i", _STREAM),
        "[method]output-stream.check-write": ("", _STREAM, out(16)),
        "[method]output-stream.write": ("", _STREAM, DATA, _WRITTEN),
        "[method]output-stream.blocking-write-and-flush": ("", _STREAM, DATA, _WRITTEN),
        "[method]output-stream.blocking-flush": ("", _STREAM, _WRITTEN),
        "[resource-drop]input-stream": ("", _STREAM),
        "[resource-drop]output-stream": ("", _STREAM),
    },
    "io/poll": {
        "poll": ("", _POLLABLES, out(8)),
        "[method]pollable.block": ("", _STREAM),
        "[resource-drop]pollable": ("", _STREAM),
    },
    "io/error": {"[resource-drop]error": ("", _STREAM)},
    "clocks/monotonic-clock": {
        "now": ("l",),
        "resolution": ("l",),
        "subscribe-instant": ("i", NUMBER),
        "subscribe-duration": ("i", NUMBER),
    },
    "clocks/wall-clock": {"now": ("", out(16)), "resolution": ("", out(16))},
    "random/random": {"get-random-bytes": ("", _SIZE, out(8))},
    "cli/environment": {"get-environment": ("", out(8)), "get-arguments": ("", out(8))},
    "cli/exit": {"exit": ("", FLAGS)},
    **{f"cli/{name}": {f"get-{name}": ("i",)} for name in ("stdin", "stdout", "stderr")},
    **{f"cli/terminal-{name}": {f"get-terminal-{name}": ("", out(8))} for name in ("stdin", "stdout", "stderr")},
    "sockets/instance-network": {"instance-network": ("i",)},
    "sockets/tcp-create-socket": {"create-tcp-socket": ("", FLAGS, _OPENED)},
    "sockets/udp-create-socket": {"create-udp-socket": ("", FLAGS, _OPENED)},
    "sockets/ip-name-lookup": {"resolve-addresses": ("", _HANDLE, DATA, _OPENED)},
}
CALLS = {(f"wasi:{place}@0.2.0", name): call for place, calls in _INTERFACES.items() for name, call in calls.items()}
