"""One run's view of the world."""

from __future__ import annotations

import errno
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from .._util.objects import lazy
from .._util.pacing import Check, never_stop, to_bytes
from ..limits import Limits
from . import tree
from .clock import Clock
from .devices import device
from .entropy import Entropy
from .files import Descriptor, Files
from .handles import ROOT, Handles
from .host_io import HostIO, Origin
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
    """Each part is made when it is first needed."""

    has_state = False
    _has_clock = False
    # Whether the guest may have put a buffered file of its own around descriptor 1 or 2.
    _has_wrapped_output = False
    _stdin_position = 0

    def __init__(
        self,
        io: HostIO,
        limits: Limits,
        layers: Mapping[str, Layer],
        *,
        make_state: Callable[[], State] | None = None,
        had_open_writers: bool = False,
        times: Times | None = None,
        stdin: bytes = b"",
        outputs: tuple[Output, Output] | None = None,
        check: Check = never_stop,
    ) -> None:
        """Each layer's name is the path at which it is mounted. `outputs` are stdout and stderr.

        `make_state`, `had_open_writers` and `times` are what a session's last run left. `check` is called during
        a long file operation, and raises to stop the run.
        """
        self.io = io
        self.had_open_writers = had_open_writers
        self.check = check
        self._limits = limits
        self._given_layers = layers
        self._make_state = make_state
        self._last_times = times or _FIRST_TIMES
        self._stdin = stdin
        self.stdout, self.stderr = outputs or (Output(limits.output_bytes), Output(limits.output_bytes))

    @lazy
    def origin(self) -> Origin:
        return self.io.origin()

    @lazy
    def _started_ns(self) -> int:
        return max(self.origin.wall_ns, self._last_times.wall_ns)

    @lazy
    def clock(self) -> Clock:
        monotonic_ns, last_wall_ns = self._last_times
        idle_ns = self._started_ns - (last_wall_ns or self._started_ns)
        self._has_clock = True
        return Clock(self.io, start_ns=monotonic_ns + idle_ns, wall_ns=self._started_ns)

    @lazy
    def entropy(self) -> Entropy:
        return Entropy(self.origin.entropy_seed)

    @lazy
    def layers(self) -> dict[str, Layer]:
        return _Layers(self._given_layers)

    @lazy
    def state(self) -> State:
        state = self._make_state() if self._make_state else new_state(self._limits, self._started_ns)
        self.has_state, state.tree.layers = True, self.layers
        state.tree.is_extended = self.is_extended
        state.tree.check = self.check
        for name in ("work", "tmp"):
            state.tree.add_scratch(name)
        for layer in self.layers:
            state.tree.mount(layer, READ_ONLY)
        self._files_before = _files_under_work(state)
        return state

    @lazy
    def is_extended(self) -> bool:
        return "/runner" not in self.layers or self.layers["/runner"].info(_FIRST_RUNNER_FILE) is None

    @lazy
    def files(self) -> Files:
        return Files(self.state.tree, self.state.quota, self.clock.wall_ns)

    @lazy
    def handles(self) -> Handles:
        return self.state.handles

    @property
    def times(self) -> Times:
        """For a session's next run."""
        if not (self._has_clock or self.has_state):
            return self._last_times
        return Times(self.clock.last_ns, self.clock.last_wall_ns)

    def descriptor(self, handle: int) -> Descriptor:
        return Descriptor(self.state.tree.root, True, False) if handle == ROOT else self.handles.get(handle, Descriptor)

    def standard_stream(self, number: int) -> Descriptor:
        """For a guest that asks about it or copies it, which is how opening it as a file begins."""
        self._has_wrapped_output |= number > 0
        return Descriptor(device(STANDARD_STREAMS[number], self._started_ns), number == 0, number > 0)

    def size_of(self, file: File) -> int:
        """Standard input is a pipe that is full from the start, so its size is known."""
        return len(self._stdin) if file.kind == "stdin" else file.size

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
        data = self._stdin[self._stdin_position : self._stdin_position + size]
        self._stdin_position += len(data)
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

    def file_changes(self) -> tuple[dict[str, bytes], tuple[str, ...]]:
        """Of the files in /work that are held in memory, those that the guest made or changed, and those it removed."""
        if not self.has_state:
            return {}, ()
        before, now = self._files_before, _files_under_work(self.state)
        changed = {path: content for path, content in now.items() if before.get(path) != content}
        # `now` leaves out what is in a mount, and a file may have been given there.
        removed = [path for path in before if path not in now and not _has_file(_work(self.state), path)]
        return changed, tuple(sorted(removed))


def _work(state: State) -> Directory:
    work = state.tree.root.entries["work"]
    assert isinstance(work, Directory)
    return work


def _has_file(folder: Directory, path: str) -> bool:
    """Looks only at the entries that are known, and so never at the host."""
    node: File | Directory | None = folder
    for name in path.split("/"):
        node = node.entries.get(name) if isinstance(node, Directory) else None
    return isinstance(node, File) and node.kind == "file"


def _files_under_work(state: State) -> dict[str, bytes]:
    found = {}
    for path, node in walk(_work(state)):
        if isinstance(node, File) and node.source is None and node.kind == "file":
            found["/".join(path)] = node.data = to_bytes(node.data)
    return found


def new_state(limits: Limits, wall_ns: int) -> State:
    return State(Tree({}, wall_ns), Quota(limits.file_bytes, limits.open_files), Handles(limits.open_files))
