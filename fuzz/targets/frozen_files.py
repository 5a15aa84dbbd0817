"""A saved session's files and handles: as a run could leave them, or with any field changed.

Oracle: what a run leaves passes the checks, and thaws and freezes to the same. A changed layout is refused, or thaws
to a tree in which each name is sound, nothing is read but what a mount shows, the quota counts all that is held, and
every operation works or raises OSError.
"""

from contextlib import suppress

from choices import Choices, random_inputs

from targets._documents import Document, as_json
from targets._snapshots import LIMITS, MOUNTS, every_kind_of_file, few_files, new_system, with_mounts
from wasm_sandbox import LoadError
from wasm_sandbox.sessions import saved
from wasm_sandbox.system.files import Descriptor
from wasm_sandbox.system.frozen import Frozen, Layout, freeze, thaw
from wasm_sandbox.system.nodes import Directory, File

FROZEN, CHECKS = COVERS = ["wasm_sandbox/system/frozen.py", "wasm_sandbox/sessions/checks.py"]
FAULTS = [
    (CHECKS, "_check_path([] if node.parent == NO_PARENT else [node.name])", "pass"),
    (CHECKS, "0 <= descriptor.node < len(nodes) and ", ""),
    (FROZEN, "quota.used_bytes += 0 if node.links or node.opens else len(node.data)", "pass"),
    (FROZEN, "hidden=set(item.hidden)", "hidden=set()"),
]
LONGEST, QUICK_CASES = 48, 300
_TEXTS = ["/data", "/file", "canary", "shown", "rw", "ro", "link", "pipe", "null", "file", "work", "17", "30"]
LAYOUTS = [Document(frozen.layout, _TEXTS) for frozen in (every_kind_of_file(), few_files())]
PATHS = [
    "/work/a",
    "/work/d",
    "/work/d/a",
    "/work/twin",
    "/work/link",
    "/data/c",
    "/data/a",
    "/data/a/b",
    "/data/moved",
]
PATHS += ["/file", "/data", "/tmp/a"]


def seeds():
    return [b"\1", *random_inputs(100, LONGEST)]


def loaded(layout):
    """Each file holds as many bytes as its node says."""
    with saved.reading():
        layout = saved.from_json(Layout, as_json(layout), LIMITS)
        return Frozen(layout, [b"x" * size for size in saved.content_sizes(layout, LIMITS)])


def operate(system, choices):
    files, root, path = system.files, system.state.tree.root, choices.pick(PATHS)
    with suppress(OSError):
        match choices.below(8):
            case 0:
                system.handles.add(opened := files.open(root, path, read=True, write=True, create=True))
                files.write(opened, 0, b"x" * choices.below(40))
            case 1:
                system.handles.add(opened := files.open(root, path, read=True))
                assert b"secret" not in files.read(opened, 0, 99)
            case 2:
                files.make_directory(root, path)
            case 3:
                files.rename(root, path, root, choices.pick(PATHS))
            case 4:
                files.unlink(root, path)
            case 5:
                files.remove_directory(root, path)
            case 6:
                files.make_hard_link(root, path, root, choices.pick(PATHS))
            case 7:
                system.close(choices.pick([0, *system.handles.resources]))


def require_sound(state, mounts):
    named, waiting = [], [state.tree.root]
    while waiting:
        for name, node in waiting.pop().entries.items():
            assert name not in ("", ".", "..")
            assert "/" not in name
            named.append(node)
            if isinstance(node, Directory):
                waiting.append(node)
    opened = {item for item in state.handles.resources.values() if isinstance(item, Descriptor)}
    held = [*named, *({item.node for item in opened} - set(named))]
    for source in (node.source for node in held if node.source and node.source.layer):
        assert mounts[source.layer].top in ((), source.path)
        assert ".." not in source.path
    assert state.quota.used_bytes == sum(len(node.data) for node in held if isinstance(node, File))
    assert state.quota.used_descriptors == len(opened) <= LIMITS.open_files


def check(data):
    choices = Choices(data)
    if choices.one_in(4):
        system = with_mounts(new_system())
        for _ in range(choices.below(12)):
            operate(system, choices)
        frozen = freeze(system.state)
        state = thaw(loaded(frozen.layout)._replace(contents=frozen.contents), LIMITS, MOUNTS)
        assert freeze(state) == frozen
        assert state.quota.used_bytes == system.state.quota.used_bytes
        return
    try:
        frozen = loaded(choices.pick(LAYOUTS).changed(choices))
    except LoadError:
        return
    mounts = {} if choices.one_in(8) else MOUNTS
    require_sound(state := thaw(frozen, LIMITS, mounts), mounts)
    system = new_system(lambda: state)
    with suppress(OSError):
        if mounts:
            with_mounts(system)
        for _ in range(choices.below(4)):
            operate(system, choices)
        freeze(system.state)
