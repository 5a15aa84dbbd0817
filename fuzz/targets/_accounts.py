"""What must hold of the file system after anything that a guest can do."""

from wasm_sandbox.sessions.checks import check_layout
from wasm_sandbox.system.files import Descriptor
from wasm_sandbox.system.frozen import freeze, thaw
from wasm_sandbox.system.handles import max_handles
from wasm_sandbox.system.nodes import Directory, File


def check_accounts(state):
    """Counts names, bytes and open files afresh. The running totals must agree, and be within their limits."""
    names, entries, folders = {}, 0, [state.tree.root]
    for folder in folders:
        for name, node in folder.entries.items():
            entries += node.counted
            if type(node) is Directory:
                assert state.tree.parents[node] == (folder, name)
                folders.append(node)
            else:
                names[node] = names.get(node, 0) + 1
    handles = [item for item in state.handles.resources.values() if type(item) is Descriptor]
    descriptors = set(handles)
    opened = [item.node for item in descriptors if type(item.node) is File]
    size = 0
    for file in {*names, *opened}:
        assert file.opens == opened.count(file), "a file miscounts its descriptors"
        assert file.links == names.get(file, 0) or file.kind not in ("file", "link"), "a file miscounts its names"
        size += len(file.data) * names.get(file, 1)
    for item in descriptors:
        assert item.handles == handles.count(item), "a descriptor miscounts its handles"
    quota = state.quota
    used = quota.used_bytes, quota.used_entries, quota.used_descriptors
    assert used == (size, entries, len(descriptors)), f"the quota says {used}, not {size, entries, len(descriptors)}"
    assert size <= quota.file_bytes and len(descriptors) <= quota.open_files, "a quota is exceeded"
    assert len(state.handles.resources) <= max_handles(quota.open_files), "there are too many handles"


def next_run(state, limits, mounts):
    """The state as a session's next run gets it. It must pass the checks of a load, and lose nothing on the way."""
    frozen = freeze(state)
    check_layout(frozen.layout, limits)
    thawed = thaw(frozen, limits, mounts)
    assert freeze(thawed) == frozen, "the state changed between two runs"
    return thawed
