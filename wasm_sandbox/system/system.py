"""One run's view of the world."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from ..limits import Limits
from .clock import Clock
from .entropy import Entropy
from .files import Descriptor, Files
from .handles import ROOT, Handles
from .layers import Bundle, Layer
from .nodes import Directory, File
from .output import Output
from .outside import Outside
from .quota import Quota
from .tree import MountKind, Tree, walk

# Later than any reading taken while an image was prepared.
_UPTIME_NS = 3600 * 10**9
READ_ONLY = MountKind()


@dataclass
class State:
    """What outlives a run in a session. Only `tree.layers` is not plain data, and it is set anew for each run."""

    tree: Tree
    quota: Quota
    handles: Handles
    monotonic_ns: int = _UPTIME_NS
    # The time of day at that reading, or 0 before the first run.
    wall_ns: int = 0


class _Layers(dict[str, Layer]):
    def __missing__(self, name: str) -> Layer:
        """A file can stay open after its mount is gone."""
        return Bundle({})


class System:
    def __init__(
        self,
        outside: Outside,
        limits: Limits,
        layers: Mapping[str, Layer],
        *,
        state: State | None = None,
        stdin: bytes = b"",
        on_output: Callable[[str, str], object] | None = None,
        shown: tuple[int, int] = (0, 0),
    ) -> None:
        """Each layer's name is the path at which it is mounted. `shown` is how much output a replay is to skip."""
        origin = outside.origin()
        self.state = state = state or new_state(limits, origin.wall_ns)
        self.layers = state.tree.layers = _Layers(layers)
        for name in ("work", "tmp"):
            state.tree.add_scratch(name)
        for layer in layers:
            state.tree.mount(layer, READ_ONLY)
        wall_ns = max(origin.wall_ns, state.wall_ns)
        idle_ns = wall_ns - (state.wall_ns or wall_ns)
        self.clock = Clock(outside, start_ns=state.monotonic_ns + idle_ns, wall_ns=wall_ns)
        self.entropy = Entropy(origin.entropy_seed)
        self.files = Files(state.tree, state.quota, self.clock.wall_ns)
        self.handles = state.handles
        self.stdin = memoryview(stdin)
        self.stdout = Output(limits.output_bytes, on_output and partial(on_output, "stdout"), shown[0])
        self.stderr = Output(limits.output_bytes, on_output and partial(on_output, "stderr"), shown[1])

    def final_state(self) -> State:
        self.state.monotonic_ns, self.state.wall_ns = self.clock.last_ns, self.clock.last_wall_ns
        return self.state

    def descriptor(self, handle: int) -> Descriptor:
        return Descriptor(self.state.tree.root, True, False) if handle == ROOT else self.handles.get(handle, Descriptor)

    def close(self, handle: int) -> None:
        if isinstance(resource := self.handles.resources.pop(handle, None), Descriptor):
            self.files.close(resource)

    def read_stdin(self, size: int) -> bytes:
        data, self.stdin = bytes(self.stdin[:size]), self.stdin[size:]
        return data

    @property
    def has_open_writers(self) -> bool:
        return any(isinstance(item, Descriptor) and item.writable for item in self.handles.resources.values())

    @property
    def _work(self) -> Directory:
        work = self.state.tree.root.entries["work"]
        assert isinstance(work, Directory)
        return work

    def put_file(self, path: str, content: bytes) -> None:
        """`path` is relative to /work, and has no `..` in it."""
        self.files.put(self._work, path, content)

    def work_files(self) -> dict[str, bytes]:
        """The files in /work that are held in memory."""
        found = {}
        for path, node in walk(self._work):
            if isinstance(node, File) and node.source is None:
                found["/".join(path)] = node.data = bytes(node.data)
        return found


def new_state(limits: Limits, wall_ns: int) -> State:
    return State(Tree({}, wall_ns), Quota(limits.file_bytes, limits.open_files), Handles(limits.open_files))
