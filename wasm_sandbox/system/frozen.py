"""The system's state between two runs, as flat data that never changes. It may come from a hostile blob."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from .._util.pacing import to_bytes
from ..limits import Limits
from .bounds import MAX_DEPTH
from .files import Descriptor
from .handles import Cursor, Handles, Timer
from .layers import Parts, Version
from .nodes import USUAL_UMASK, Directory, File, FileKind, Source
from .quota import Quota
from .system import State
from .tree import MountKind, Tree

NO_PARENT = -1
_NOWHERE = Source("", ())


class FrozenNode(NamedTuple):
    """Parents come first. A node without one is the root, or was removed while it was open."""

    parent: int
    name: str
    is_directory: bool
    inode: int
    modified_ns: int
    read_only: bool
    counted: bool
    pinned: bool
    mount: MountKind | None
    source: Source | None
    size: int = 0
    version: Version = ()
    origin: Source | None = None
    copied: bool = False
    hidden: tuple[str, ...] = ()
    mode: int | None = None
    kind: FileKind = "file"
    # The earlier node of which this is another name.
    same_as: int | None = None
    accessed_ns: int | None = None
    digest: str = ""
    # Of a removed folder: the earlier node to which its `..` leads.
    former_parent: int | None = None


class FrozenDescriptor(NamedTuple):
    node: int
    readable: bool
    writable: bool
    position: int
    listing: tuple[str, ...] | None
    version: Version
    appends: bool
    # The earlier handle of which this is a copy.
    same_as: int | None = None


class Layout(NamedTuple):
    nodes: list[FrozenNode]
    found: list[tuple[Source, bool]]
    descriptors: dict[int, FrozenDescriptor]
    cursors: dict[int, tuple[int, bool]]
    timers: dict[int, int]
    last_handle: int
    last_inode: int
    umask: int = USUAL_UMASK


class Frozen(NamedTuple):
    layout: Layout
    # One for each node.
    contents: Sequence[bytes]


def freeze(state: State) -> Frozen:
    tree, resources = state.tree, state.handles.resources
    opened = {handle: item for handle, item in resources.items() if isinstance(item, Descriptor)}
    held = dict.fromkeys(node for item in opened.values() for node in _with_its_way_up(item.node))
    forgettable = _untouched(tree.root, held)
    kinds = {node: tree.kinds[layer] for layer, node in tree.mounts.items()}
    indexes: dict[File | Directory, int] = {}
    nodes, contents = list[FrozenNode](), list[bytes]()

    def add(parent: int, name: str, node: File | Directory) -> None:
        common = (node.inode, node.modified_ns, node.read_only, node.counted, node.pinned, kinds.get(node), node.source)
        if node in indexes:
            nodes.append(FrozenNode(parent, name, False, *common, same_as=indexes[node]))
            contents.append(b"")
            return
        indexes[node] = len(nodes)
        mode, accessed_ns = node.mode, node.accessed_ns
        if isinstance(node, File):
            content = (node.size, node.version, node.origin, node.copied, ())
            rest = (mode, node.kind, None, accessed_ns, node.digest)
            nodes.append(FrozenNode(parent, name, False, *common, *content, *rest))
            contents.append(to_bytes(node.data))
            return
        hidden = tuple(sorted(node.hidden))
        folder = FrozenNode(parent, name, True, *common, hidden=hidden, mode=mode, accessed_ns=accessed_ns)
        nodes.append(folder._replace(former_parent=indexes.get(node.former_parent)) if node.former_parent else folder)
        contents.append(b"")
        for inner, child in node.entries.items():
            if child not in forgettable and (parent != NO_PARENT or node is tree.root):
                add(indexes[node], inner, child)

    for node in (tree.root, *held):
        if node not in indexes:
            add(NO_PARENT, "", node)
    forgotten = set(forgettable.values())
    descriptors, first_handles = dict[int, FrozenDescriptor](), dict[Descriptor, int]()
    for handle, item in opened.items():
        how = (item.readable, item.writable, item.position, item.listing, item.version, item.appends)
        descriptors[handle] = FrozenDescriptor(indexes[item.node], *how, first_handles.get(item))
        first_handles.setdefault(item, handle)
    layout = Layout(
        nodes,
        [entry for entry in tree.found.items() if entry[0] not in forgotten],
        descriptors,
        {handle: (item.descriptor, item.appends) for handle, item in resources.items() if isinstance(item, Cursor)},
        {handle: item.instant_ns for handle, item in resources.items() if isinstance(item, Timer)},
        state.handles.last,
        tree.last_inode,
        tree.umask,
    )
    return Frozen(layout, contents)


def _with_its_way_up(node: File | Directory) -> list[File | Directory]:
    """Before a removed folder come those that `..` leads to from it, the furthest first."""
    above = list(islice(node.former_parents(), MAX_DEPTH)) if isinstance(node, Directory) else []
    return [*reversed(above), node]


def _untouched(root: Directory, held: Mapping[File | Directory, None]) -> dict[File | Directory, Source]:
    """What was only looked up in a layer. The next run looks again, and so sees what the host has changed."""
    untouched: dict[File | Directory, Source] = {}
    folders = [root]
    for folder in folders:
        folders += (node for node in folder.entries.values() if isinstance(node, Directory))
    # From the bottom up, since a folder is untouched only if all that is in it is.
    for folder in reversed(folders):
        if folder.source is None:
            continue
        for name, node in folder.entries.items():
            place = Source(folder.source.layer, (*folder.source.path, name))
            in_place = node.source == place and name not in folder.hidden and not node.pinned
            unchanged = isinstance(node, File) or (not node.hidden and untouched.keys() >= {*node.entries.values()})
            if in_place and unchanged and node not in held:
                untouched[node] = place
    return untouched


def _belongs(node: FrozenNode, layer: str, mounts: Mapping[str, MountKind]) -> bool:
    """Nothing in a mount comes from another, and none is a link or a device, as a commit assumes."""
    if layer and (node.kind != "file" or node.same_as is not None):
        return False
    if (source := node.source) is None:
        return True
    shown = layer in mounts and mounts[layer].top in ((), source.path)
    return shown and source.layer == layer and bool(source.path or node.is_directory)


def thaw(frozen: Frozen, limits: Limits, mounts: Mapping[str, MountKind]) -> State:
    """Keeps only the mounts that are given again, in the same way. What is used of the quota is counted afresh."""
    layout = frozen.layout
    tree, quota = Tree({}, layout.nodes[0].modified_ns), Quota(limits.file_bytes, limits.open_files)
    tree.last_inode = layout.last_inode
    tree.umask = layout.umask

    def reachable(source: Source | None) -> Source | None:
        kind = source and mounts.get(source.layer)
        return source if source is None or (kind and kind.top in ((), source.path)) else _NOWHERE

    nodes: list[File | Directory] = [tree.root]
    paths: list[Parts | None] = [()]
    layers = [""]
    for item, content in zip(layout.nodes[1:], frozen.contents[1:], strict=True):
        above = None if item.parent == NO_PARENT else paths[item.parent]
        path = None if above is None else (*above, item.name)
        layer = "/" + "/".join(path) if path and item.mount else ""
        if item.mount and (mounts.get(layer) != item.mount or item.is_directory == bool(item.mount.top)):
            path = None
        layers.append(layer or layers[item.parent] if path else "")
        if not _belongs(item, layers[-1], mounts) or (item.same_as is not None and layers[item.same_as]):
            path = None
        common = (item.inode, item.modified_ns, item.read_only)
        flags = (item.counted, bool(item.mount), item.pinned or bool(item.mount))
        node: File | Directory
        if item.same_as is not None:
            node = nodes[item.same_as]
        elif item.is_directory:
            node = Directory(*common, reachable(item.source) if path else None, *flags, hidden=set(item.hidden))
            node.mode, node.accessed_ns = item.mode, item.accessed_ns
            if item.former_parent is not None and isinstance(former_parent := nodes[item.former_parent], Directory):
                node.former_parent = former_parent
        else:
            origin = reachable(item.origin)
            node = File(*common, reachable(item.source), *flags, content, item.size, item.version, origin, item.copied)
            node.mode, node.accessed_ns = item.mode, item.accessed_ns
            node.kind = item.kind
            node.digest = item.digest
            node.links = 0
        if path and isinstance(parent := nodes[item.parent], Directory):
            tree.attach(parent, item.name, node)
            quota.used_entries += node.counted
            if isinstance(node, File):
                node.links += 1
                quota.used_bytes += len(node.data)
            if item.mount:
                tree.mounts[layer], tree.kinds[layer] = node, item.mount
        nodes.append(node)
        paths.append(path)
    tree.found = {
        source: kind for source, kind in layout.found if source.layer in tree.mounts and reachable(source) == source
    }
    handles = Handles(limits.open_files, layout.last_handle)
    handles.resources |= {handle: Cursor(*cursor) for handle, cursor in layout.cursors.items()}
    handles.resources |= {handle: Timer(instant) for handle, instant in layout.timers.items()}
    for handle, descriptor in layout.descriptors.items():
        if descriptor.same_as is not None:
            original = handles.get(descriptor.same_as, Descriptor)
            original.handles += 1
            handles.resources[handle] = original
            continue
        handles.resources[handle] = Descriptor(node := nodes[descriptor.node], *descriptor[1:7])
        quota.used_descriptors += 1
        if isinstance(node, File):
            quota.used_bytes += 0 if node.links or node.opens else len(node.data)
            node.opens += 1
    return State(tree, quota, handles)
