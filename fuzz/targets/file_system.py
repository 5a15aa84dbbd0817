"""Operations on files, folders and links, in memory and in an overlay, over several runs of a session.

Oracle: each operation gives what a simple model gives, errors included, and both end with the same contents and the same
use of the quota. The running totals agree with a fresh count, and nothing changes between two runs.
"""

from choices import Choices, random_inputs

from targets._accounts import check_accounts, next_run
from targets._file_calls import TO_READ, TO_WRITE, FileCalls, attempt, contents, operations, script
from targets._file_model import FileModel
from targets._stand_ins import InstantIO
from wasm_sandbox import Limits
from wasm_sandbox.system.layers import Bundle
from wasm_sandbox.system.system import READ_ONLY, System
from wasm_sandbox.system.tree import MountKind

COVERS = [f"wasm_sandbox/system/{name}.py" for name in ("files", "tree", "quota", "frozen")]
FAULTS = [
    ("wasm_sandbox/system/files.py", "(size - len(file.data)) * _copies(file)", "size - len(file.data)"),
    (
        "wasm_sandbox/system/files.py",
        "if any(above is node for above, _ in self.tree.ancestry(new.parent)):",
        "if False:",
    ),
    ("wasm_sandbox/system/tree.py", "parent.hidden.add(name)", "pass"),
    ("wasm_sandbox/system/frozen.py", "hidden=set(item.hidden)", "hidden=set()"),
    ("wasm_sandbox/system/frozen.py", "node.former_parent = former_parent", "pass"),
]
LONGEST, QUICK_CASES = 32, 1000

_LIMITS = Limits(file_bytes=60, open_files=3)
_LAYERS = {"/python": Bundle({"a": b"library"}), "/data": Bundle({"a/b": b"shown", "b": b"shown too"})}
_MOUNTS = {"/python": READ_ONLY, "/data": MountKind("overlay")}
_PATHS = (
    "a b c a b c a b a/a a/b b/a a/b/c a/ b/ . .. a/. a/.. ../a a/../b /tmp/a /work /work/a / /c /python/a /python/b"
)
_PATHS += " /data /data/a /data/b /data/c /data/a/b /data/a/c /data/c/b"
_OPERATIONS = [*operations([*_PATHS.split(), "", "a\0", "x" * 256]), ("put", ("a", "b", "a/b"), (b"given", b"g" * 40))]
# Not one of the bytes that libFuzzer favours, since it is slow.
_NEXT_RUN = 157


def seeds():
    """Each scene is followed by chance."""
    written = ("open", 0, "a", TO_WRITE), ("write", 0, 0, b"y" * 15)
    scenes = [
        (),
        (*written, ("link", "a", "b")),
        (*written, ("unlink", "a"), bytes([_NEXT_RUN])),
        (("mkdir", "a"), ("symlink", "a", "b"), ("symlink", "c", "c")),
        (("mkdir", "a"), ("open", 1, "a", TO_READ), ("enter", 1), ("rmdir", "/work/a")),
        (("mkdir", "a"), ("open", 1, "a", TO_READ), ("enter", 1), ("rmdir", "/work/a"), bytes([_NEXT_RUN])),
        (("unlink", "/data/a/b"), ("open", 1, "/data/a", TO_READ), ("enter", 1), ("rmdir", "/data/a")),
        (("rename", "/data/a", "/data/c"), ("open", 0, "/data/b", TO_WRITE), bytes([_NEXT_RUN])),
    ]
    return [(script(_OPERATIONS, *scene) + data)[:LONGEST] for scene in scenes for data in random_inputs(40, LONGEST)]


def _new_system():
    system = System(InstantIO(), _LIMITS, {"/python": _LAYERS["/python"]})
    system.state.tree.mount("/data", _MOUNTS["/data"])
    system.layers.update(_LAYERS)
    return system


def _next_system(system):
    state = next_run(system.state, _LIMITS, _MOUNTS)
    return System(InstantIO(), _LIMITS, _LAYERS, make_state=lambda: state)


def check(data):
    choices, real = Choices(data), FileCalls(_new_system(), "work")
    model = FileModel(_LIMITS, {"python": {"a": b"library"}}, {"data": {"a": {"b": b"shown"}, "b": b"shown too"}})
    while choices:
        if (which := choices.byte()) == _NEXT_RUN:
            real.go_on_with(_next_system(real.system))
            continue
        name, *options = _OPERATIONS[which % len(_OPERATIONS)]
        arguments = [choices.pick(item) for item in options]
        got, expected = attempt(real, name, arguments), attempt(model, name, arguments)
        assert got == expected, f"{name}{arguments} gave {got}, not {expected}"
    state = real.system.state
    check_accounts(state)
    assert state.quota.used_bytes == model.used_bytes()
    for name in ("work", "tmp", "data"):
        assert contents(real.system, state.tree.root.entries[name]) == model.root.entries[name].contents()
