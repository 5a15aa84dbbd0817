"""A session's parts, made without a guest."""

from types import SimpleNamespace

from wasm_sandbox import Limits, ToolCall
from wasm_sandbox._util.deadline import Deadline
from wasm_sandbox.engine.checkpoint import GRAIN_BYTES, UNCHANGED
from wasm_sandbox.engine.memory import PAGE_BYTES
from wasm_sandbox.guests.job import Job
from wasm_sandbox.guests.parts import Part
from wasm_sandbox.run.start import Paused
from wasm_sandbox.system.frozen import freeze
from wasm_sandbox.system.handles import Cursor, Timer
from wasm_sandbox.system.layers import Bundle
from wasm_sandbox.system.live_io import LiveIO
from wasm_sandbox.system.system import System, Times
from wasm_sandbox.system.tree import MountKind

LIMITS = Limits(memory_bytes=4 * PAGE_BYTES, file_bytes=100, open_files=4)
RUN_ID = "0123456789abcdef01234567"
MOUNTS = {"/data": MountKind("rw"), "/file": MountKind("ro", ("shown",))}
LAYERS = {"/data": Bundle({"a/b": b"ab", "c": b"c"}), "/file": Bundle({"shown": b"shown", "canary": b"secret"})}
TIMES = Times(4000 * 10**9, 1_700_000_000 * 10**9)


class StandInGuest:
    """Has what saving and loading ask of a guest."""

    kind = "python"
    image = SimpleNamespace(memory=bytes(PAGE_BYTES), globals={"stack": 0}, addresses=())
    program = SimpleNamespace(engine=SimpleNamespace(max_memory_bytes=1 << 32))

    def __init__(self):
        self.parts = {"image": Part("1", lambda: b"an image")}
        self.part_ids = {"image": "1"}


class _StillClock(LiveIO):
    def origin(self):
        return super().origin()._replace(wall_ns=TIMES.wall_ns)

    def elapsed_ns(self):
        return 0


GUEST = StandInGuest()
MEMORY = UNCHANGED.changed(2 * PAGE_BYTES, {"stack": 8}, [(3, b"x" * GRAIN_BYTES)])
PAUSED = Paused(
    id=RUN_ID,
    job=Job("run", b"pay(1)", b"{}", b"", True, True, b"in", {"given": b"g"}, "exact"),
    seed=7,
    journal=b"journal",
    pending=(ToolCall(name="pay", qualified_name="pay", user=None, arguments={"n": (1, b"2")}, id=f"{RUN_ID}-1"),),
    shown=(1, 0),
    tool_names=("pay",),
    written={"made": b"m"},
    removed=("gone",),
)


def new_system(make_state=None):
    return System(_StillClock(Deadline(), LIMITS), LIMITS, {}, make_state=make_state, times=TIMES)


def with_mounts(system):
    tree = system.state.tree
    system.layers.update(LAYERS)
    for name, kind in MOUNTS.items():
        tree.mount(name, kind)
    return system


def few_files():
    system = new_system()
    system.put_file("a", b"abc")
    return freeze(system.state)


def every_kind_of_file():
    system = with_mounts(new_system())
    files, root, handles = system.files, system.state.tree.root, system.handles
    system.put_file("d/a", b"abc")
    system.put_file("removed", b"r")
    files.make_hard_link(root, "/work/d/a", root, "/work/twin")
    files.make_symbolic_link("d/a", root, "/work/link")
    files.rename(root, "/data/a/b", root, "/data/moved")
    first = handles.add(opened := files.open(root, "/work/removed", read=True, write=True))
    handles.add(opened)
    handles.add(Cursor(first))
    handles.add(Timer(5))
    handles.add(files.open(root, "/file", read=True))
    handles.add(folder := files.open(root, "/data", read=True))
    system.start_listing(folder, folder.node)
    files.unlink(root, "/work/removed")
    return freeze(system.state)
