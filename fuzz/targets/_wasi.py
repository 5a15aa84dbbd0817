"""What the targets for both kinds of WASI share: the kinds of argument, and a guest that calls with them.

The guest's memory holds paths and vectors from the start, so one byte of the input chooses one argument.
"""

import random
import struct
from itertools import cycle, islice
from typing import NamedTuple

from python_wasm.runner.process.reserved import PIPE, REMOVED, REQUEST
from targets._accounts import check_accounts, next_run
from targets._host import SECRET
from targets._stand_ins import HEAP, SIZE, InstantIO, NoInstance, PlainMemory
from wasm_sandbox import Limits
from wasm_sandbox.engine.faults import GuestExit, GuestFault, GuestOutOfMemory
from wasm_sandbox.guests.channel import Channel
from wasm_sandbox.guests.tool_calls import NoTools
from wasm_sandbox.guests.world import ReadyWorld
from wasm_sandbox.system.bounds import TooManyHandles
from wasm_sandbox.system.handles import Timer, max_handles
from wasm_sandbox.system.host_io import Overslept
from wasm_sandbox.system.layers import Bundle
from wasm_sandbox.system.system import READ_ONLY, System
from wasm_sandbox.system.tree import MountKind

LIMITS = Limits(file_bytes=3000, open_files=6, output_bytes=200, payload_bytes=4000, tool_calls=5, fuel=10**9)
# Answers go between OUT and HEAP. What `placed` adds lies below OUT.
OUT = 20_000
PATTERN = bytearray(random.Random(0).choices(range(0x80, 0xFF), k=SIZE))
_free = 64


def placed(content):
    """Adds to what every guest's memory starts with, and gives its address and size."""
    global _free
    address, _free = _free, _free + len(content)
    assert _free <= OUT
    PATTERN[address:_free] = content
    return address, len(content)


class Argument(NamedTuple):
    values: tuple[int, ...]
    # Where it lets the host write.
    ranges: tuple[tuple[int, int], ...]
    # Whether the host may end the run for it.
    is_hostile: bool


class Kind(NamedTuple):
    """`types` has an `i` for each 32-bit value and an `l` for each 64-bit one. There is an option for each byte."""

    types: str
    options: list[Argument]


def kind(types, sound, hostile=(), ranges=lambda *values: ()):
    """About one byte in 16 chooses a hostile option."""

    def options(listed, is_hostile, count):
        tuples = [item if isinstance(item, tuple) else (item,) for item in listed]
        return list(islice(cycle([Argument(item, tuple(ranges(*item)), is_hostile) for item in tuples]), count))

    bad = options(hostile, True, 16)
    return Kind(types, options(sound, False, 256 - len(bad)) + bad)


def out(size, at=OUT):
    """The address of an answer of that size."""
    return kind(
        "i", [*[at] * 14, 0, SIZE - size], [SIZE - size + 1, SIZE, 2**31, 2**32 - 1], lambda to: [(to, to + size)]
    )


_NAMES = "a b c a/b a/ b/ a/. a/.. . .. / work tmp work/a work/b work/a/b /work/a /work/b /work/c /tmp/a /data /data/a"
_NAMES += " /data/b /data/c /data/a/b /data/a/c /file /file/../canary canary /python/a/b /python/c /dev /dev/null"
_NAMES += " /dev/zero /dev/urandom /dev/stdin /dev/stdout /dev/stderr /data/link/b /data/a/link"
_REQUESTS = "access 0 |access 0 /dev/null|access 0 /python|chmod 511 a|chmod 511 /python/a/b|chmod 9999999999 |umask 63 |usage 0 |resolve 0 .."
_REQUESTS += (
    f"|resolve 0 |resolve 0 {REMOVED}|watch 0 b|watch 0 |watched 0 |list 0 |list 0 /data|list 0 /dev|more 1 |other 0 "
)
_REQUESTS += (
    "|dup 17 |dup 1 |dup 0 |dup 17 1|dup 17 0|dup 1 2|dup 17 17|dup 19 17|dup 18 16384|dup 3 |dup 17 4|dup 17 ²"
)
_PATHS = [
    placed(name.encode()) for name in [*_NAMES.split(), PIPE, PIPE, REMOVED, f"{REMOVED}/a", "", "a\0", "x" * 256]
]
_PATHS += [placed(b"\xff"), (0, 4097), (0, 2**32 - 1)]
_OUTSIDE = [(SIZE - 1, 2), (SIZE + 1, 0), (2**32 - 1, 1), (2**31, 4096)]
_EDGES = [999, 2999, 3000, 3001, 2**20 + 1, 2**31, 2**32, 2**63 - 1, 2**63, 2**64 - 2, 2**64 - 1]

PATH = kind("ii", _PATHS, _OUTSIDE)
PATH_OR_REQUEST = kind(
    "ii", [*(placed(f"{REQUEST}{item}".encode()) for item in _REQUESTS.split("|")), *_PATHS], _OUTSIDE
)
DATA = kind("ii", [(HEAP, size) for size in (5, 1, 0, 150, 1500, 2999, 3001)] + [(SIZE - 1, 1), (0, SIZE)], _OUTSIDE)
FLAGS = kind("i", [*range(16), 2**32 - 1])
NUMBER = kind("l", [*range(8), *range(8), *_EDGES])
SMALL_NUMBER = kind("i", [0, 1, 2, 3, 10**9, 2**32 - 1])

_LAYERS = {
    "/python": Bundle({"a/b": b"library"}),
    "/data": Bundle({"a/b": b"shown", "b": b"shown too"}),
    # Only `file` is mounted.
    "/file": Bundle({"file": b"shown", "canary": SECRET}),
}
_FIRST_RELEASE_LAYERS = {**_LAYERS, "/runner": Bundle({"_sandbox/stdio.py": b""})}
_MOUNTS = {"/data": MountKind("overlay"), "/file": MountKind("overlay", ("file",))}
_ALL_MOUNTS = dict.fromkeys(_FIRST_RELEASE_LAYERS, READ_ONLY) | _MOUNTS
_ALLOCATIONS = [*[HEAP] * 13, 0, SIZE - 1, 2**32 - 1]
FIRST_FILES = [*["work/a"] * 6, PIPE, PIPE, "file", *(f"dev/{name}" for name in ("null", "zero", "random", "stdin"))]
FIRST_FILES += ["dev/stdout", "dev/stderr"]
# Not one of the bytes that libFuzzer favours, since it is slow.
_NEXT_RUN = 157
_NO_TOOLS = NoTools()


def open_some_files(system, path):
    """17 is open on that path, 18 on /work, and 19 on a mounted file or a pipe. So a short input reaches far."""
    files, tree = system.files, system.state.tree
    if not system.is_extended:
        path = "work/a"
    system.handles.add(first := files.open(tree.root, path, read=True, write=True, create=True))
    system.handles.add(files.open(tree.root, "work", read=True))
    if path == PIPE:
        system.handles.add(files.open(first.node, PIPE, read=True))
    else:
        system.handles.add(files.open(tree.root, "data/b", read=True, write=not tree.mounts["/data"].read_only))
    if path in ("work/a", PIPE):
        files.write(first, 0, b"content")


def draw_arguments(choices, kinds):
    """The values, the ranges that the host may write, and whether it may end the run."""
    values, ranges, is_hostile = (), (), False
    for item, byte in zip(kinds, choices.take(len(kinds)).ljust(len(kinds), b"\0"), strict=True):
        more, allowed, is_bad = item.options[byte]
        values, ranges, is_hostile = values + more, ranges + allowed, is_hostile or is_bad
    return values, ranges, is_hostile


def layout_of(types):
    return struct.Struct("<" + types.replace("i", "I").replace("l", "Q"))


class Caller:
    """Makes the calls that an input chooses, on a new file system each time."""

    def __init__(self, handlers, calls, prepare=open_some_files):
        """`calls` has the type of each import's result and the kinds of its arguments. `prepare` opens files."""
        assert handlers.keys() == calls.keys(), f"not fuzzed, or gone: {handlers.keys() ^ calls.keys()}"
        self._calls = [(key[1], handlers[key], layout_of(result), kinds) for key, (result, *kinds) in calls.items()]
        self._memory, self._prepare = PlainMemory(bytes(PATTERN)), prepare

    def _start(self, layers, state=None):
        system = System(InstantIO(), LIMITS, layers, stdin=b"input", make_state=state and (lambda: state))
        if state is None:
            # As with a run's mounts, the layers come after the state, so that they are not read-only.
            system.layers = {name: layer for name, layer in layers.items() if name not in _MOUNTS}
            tree = system.state.tree
            system.layers.update(layers)
            for name, how in _MOUNTS.items():
                tree.mount(name, how)
        return Channel(NoInstance(self._memory), None, ReadyWorld(system, _NO_TOOLS), LIMITS)

    def play(self, choices, check_result=lambda name, result: None):
        scene, memory = choices.byte(), self._memory
        memory.content[:] = memory.pattern
        layers = _FIRST_RELEASE_LAYERS if scene % 8 == 7 else _LAYERS
        host = self._start(layers)
        self._prepare(host.system, choices.pick(FIRST_FILES))
        while scene % 32 == 9 and len(host.system.handles.resources) < max_handles(LIMITS.open_files) - 1:
            host.system.handles.add(Timer(0))
        while choices:
            if (which := choices.byte()) == _NEXT_RUN:
                host = self._start(layers, next_run(host.system.state, LIMITS, _ALL_MOUNTS))
                continue
            name, handler, result_layout, kinds = self._calls[which % len(self._calls)]
            values, ranges, is_hostile = draw_arguments(choices, kinds)
            instance = host.instance
            instance.next_address = first_address = _ALLOCATIONS[scene >> 4]
            # A real run would end at a fault. Going on from there reaches more.
            try:
                result = handler(host, *values)
            except (GuestFault, GuestOutOfMemory):
                assert is_hostile or first_address != HEAP, f"a sound call of {name} ended the run"
            except (GuestExit, Overslept):
                pass
            except TooManyHandles:
                assert len(host.system.handles.resources) == max_handles(LIMITS.open_files)
                return
            else:
                if result_layout.size:
                    result_layout.pack(result)
                    check_result(name, result)
            ranges += tuple(instance.allocated)
            instance.allocated.clear()
            for start, end in ranges:
                assert memory.content.find(SECRET, start, end) < 0, "the canary was read"
            memory.restore(ranges)
        check_accounts(host.system.state)
        if scene % 8 == 3:
            next_run(host.system.state, LIMITS, _ALL_MOUNTS)
        for output in (host.system.stdout, host.system.stderr):
            assert len(output.finish()) <= LIMITS.output_bytes
        assert host.system.state.tree.root.entries.keys() <= {"work", "tmp", "dev", *(name[1:] for name in layers)}
        assert _is_untouched(host.system.state.tree.mounts["/python"]), "a read-only layer was changed"


def _is_untouched(node):
    inside = getattr(node, "entries", {}).values()
    is_as_found = node.source is not None and node.mode is None and not getattr(node, "hidden", ())
    return is_as_found and all(map(_is_untouched, inside))
