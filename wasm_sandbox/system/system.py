"""One run's view of the world."""

from __future__ import annotations

import errno
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from ..limits import Limits
from . import tree
from .clock import Clock
from .devices import device
from .entropy import Entropy
from .files import Descriptor, Files
from .handles import ROOT, Handles
from .host_io import HostIO
from .layers import Bundle, Layer
from .nodes import Directory, File, failure
from .output import Output
from .quota import Quota
from .tree import MountKind, Tree, walk

# Later than any reading taken while an image was prepared.
_UPTIME_NS = 3600 * 10**9
READ_ONLY = MountKind()
# Only the first release's runner has this file. Its paused runs replay only if they find no devices or links, as then.
_FIRST_RUNNER_FILE = ("_sandbox", "stdio.py")
STANDARD_STREAMS = ("stdin", "stdout", "stderr")


@dataclass
class State:
    """The files and handles, which outlive a run in a session."""

    tree: Tree
    quota: Quota
    handles: Handles


class Times(NamedTuple):
    monotonic_ns: int = _UPTIME_NS
    # The time of day at that reading, or 0 before the first run.
    wall_ns: int = 0


_FIRST_TIMES = Times()


class _Layers(dict[str, Layer]):
    def __missing__(self, name: str) -> Layer:
        """A file can stay open after its mount is gone."""
        return Bundle({})


class System:
    """Most runs never touch a file, so the state is made when it is first needed."""

    def __init__(
        self,
        outside: HostIO,
        limits: Limits,
        layers: Mapping[str, Layer],
        *,
        make_state: Callable[[], State] | None = None,
        times: Times | None = None,
        stdin: bytes = b"",
        on_output: Callable[[str, str], object] | None = None,
        shown: tuple[int, int] = (0, 0),
    ) -> None:
        """Each layer's name is the path at which it is mounted. `shown` is how much output a replay is to skip."""
        origin, (monotonic_ns, last_wall_ns) = outside.origin(), times or _FIRST_TIMES
        self._limits, self._make_state = limits, make_state
        self._started_ns = max(origin.wall_ns, last_wall_ns)
        self.layers = _Layers(layers)
        self.has_state = self.had_open_writers = False
        # Whether the guest may have put a buffered file of its own around descriptor 1 or 2.
        self._has_wrapped_output = False
        self.is_listened_to = on_output is not None
        idle_ns = self._started_ns - (last_wall_ns or self._started_ns)
        self.clock = Clock(outside, start_ns=monotonic_ns + idle_ns, wall_ns=self._started_ns)
        self.entropy = Entropy(origin.entropy_seed)
        self.stdin = memoryview(stdin)
        self._stdin_size = len(stdin)
        self.stdout = Output(limits.output_bytes, on_output and partial(on_output, "stdout"), shown[0])
        self.stderr = Output(limits.output_bytes, on_output and partial(on_output, "stderr"), shown[1])

    @cached_property
    def state(self) -> State:
        state = self._make_state() if self._make_state else new_state(self._limits, self._started_ns)
        self.has_state, state.tree.layers = True, self.layers
        state.tree.is_extended = self.is_extended
        for name in ("work", "tmp"):
            state.tree.add_scratch(name)
        for layer in self.layers:
            state.tree.mount(layer, READ_ONLY)
        self._files_before = _files_under_work(state)
        return state

    @cached_property
    def is_extended(self) -> bool:
        return "/runner" not in self.layers or self.layers["/runner"].info(_FIRST_RUNNER_FILE) is None

    @cached_property
    def files(self) -> Files:
        return Files(self.state.tree, self.state.quota, self.clock.wall_ns)

    @cached_property
    def handles(self) -> Handles:
        return self.state.handles

    @property
    def times(self) -> Times:
        return Times(self.clock.last_ns, self.clock.last_wall_ns)

    def descriptor(self, handle: int) -> Descriptor:
        return Descriptor(self.state.tree.root, True, False) if handle == ROOT else self.handles.get(handle, Descriptor)

    def standard_stream(self, number: int) -> Descriptor:
        """For a guest that asks about it or copies it, which is how opening it as a file begins."""
        self._has_wrapped_output |= number > 0
        return Descriptor(device(STANDARD_STREAMS[number], self._started_ns), number == 0, number > 0)

    def size_of(self, file: File) -> int:
        """Standard input is a pipe that is full from the start, so its size is known."""
        return self._stdin_size if file.kind == "stdin" else file.size

    def close(self, handle: int) -> None:
        if isinstance(resource := self.handles.resources.pop(handle, None), Descriptor):
            resource.handles -= 1
            if not resource.handles:
                self.files.close(resource)

    def start_listing(self, descriptor: Descriptor, directory: Directory) -> None:
        descriptor.listing, descriptor.position = None, 0
        names = tuple(self.state.tree.names(directory))
        held = sum(len(item.listing or ()) for item in self.handles.resources.values() if isinstance(item, Descriptor))
        if held + len(names) > tree.MAX_KNOWN_ENTRIES:
            raise failure(errno.ENOMEM)
        descriptor.listing = names

    def read_stdin(self, size: int) -> bytes:
        data, self.stdin = bytes(self.stdin[:size]), self.stdin[size:]
        return data

    @property
    def has_open_writers(self) -> bool:
        if self._has_wrapped_output:
            return True
        if not (self.has_state or self.had_open_writers):
            return False
        return any(isinstance(item, Descriptor) and item.writable for item in self.handles.resources.values())

    def put_file(self, path: str, content: bytes) -> None:
        """`path` is relative to /work, and has no `..` in it."""
        self.files.put(_work(self.state), path, content)
        self._files_before[path] = content

    def changed_files(self) -> dict[str, bytes]:
        """Those in /work, held in memory, that the guest made or changed."""
        now = _files_under_work(self.state) if self.has_state else {}
        return {path: content for path, content in now.items() if self._files_before.get(path) != content}


def _work(state: State) -> Directory:
    work = state.tree.root.entries["work"]
    assert isinstance(work, Directory)
    return work


def _files_under_work(state: State) -> dict[str, bytes]:
    found = {}
    for path, node in walk(_work(state)):
        if isinstance(node, File) and node.source is None and node.kind == "file":
            found["/".join(path)] = node.data = bytes(node.data)
    return found


def new_state(limits: Limits, wall_ns: int) -> State:
    return State(Tree({}, wall_ns), Quota(limits.file_bytes, limits.open_files), Handles(limits.open_files))
