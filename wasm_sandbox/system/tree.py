"""The tree of names: it finds, lists, adds and removes entries. Every path that a guest supplies is checked here."""

from __future__ import annotations

import errno
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from python_wasm.runner.process.reserved import FILE, FOLDER, LINK, OTHER, REMOVED

from .._util.pacing import Check, give_way, never_stop, paced
from .bounds import MAX_DEPTH, MAX_NAME_BYTES, MAX_PATH_BYTES
from .devices import device_folder
from .layers import Layer, Parts
from .listing import Pages
from .nodes import USUAL_UMASK, Directory, File, Source, failure

MAX_LINKS_FOLLOWED = 40
# How much of its mounts one run may make the host remember: entries looked at, and names in open listings.
MAX_KNOWN_ENTRIES = 300_000
_ENTRY_EFFORT = 5000
# Work on this many entries holds the GIL long enough for other runs to notice.
_MANY_ENTRIES = 500


class Place(NamedTuple):
    """A name in a directory, and what it holds now."""

    parent: Directory
    name: str
    node: File | Directory | None
    must_be_directory: bool


class MountKind(NamedTuple):
    mode: str = "ro"
    # The part of the layer that is shown: all of it, or one file.
    top: Parts = ()
    # A hash of the host's path, where changes must not carry over to another folder.
    place: str = ""


class Tree:
    def __init__(self, layers: Mapping[str, Layer], created_ns: int) -> None:
        self.layers = layers
        self.last_inode = 1
        # Host work that no copy to or from the guest shows, in fuel, until the guest is charged for it.
        self.effort = self.known_entries = 0
        self.root = Directory(1, created_ns, read_only=True, pinned=True)
        # Kept apart from the nodes, so that they form no cycles and are freed as soon as a run ends.
        self.parents: dict[Directory, tuple[Directory, str]] = {}
        self.mounts: dict[str, File | Directory] = {}
        self.kinds: dict[str, MountKind] = {}
        # Each entry of a writable layer that the guest came across, and whether it is a directory.
        self.found: dict[Source, bool] = {}
        # Whether there are devices, links and requests.
        self.is_extended = True
        self.umask = USUAL_UMASK
        # The guest's working folder, while it moves or removes something.
        self.watched = self.root
        self.pages = Pages()
        # Called during a long operation. It raises if the run must stop.
        self.check: Check = never_stop

    def new_inode(self) -> int:
        self.last_inode += 1
        return self.last_inode

    def charge_for_entries(self, count: int) -> None:
        self.effort += _ENTRY_EFFORT * count
        if count >= _MANY_ENTRIES:
            self.check()
            give_way()

    def locate(self, base: Directory, path: str, *, follow: bool = False, creates: bool = False) -> Place:
        """`follow` is for a link at the end of the path. A link leads through this tree, never the host's."""
        waiting = self._steps(path)
        parent = self.root if path.startswith("/") else base
        must_be_directory, followed = path.endswith("/"), 0
        while True:
            name = waiting.pop()
            if name == REMOVED and self.is_extended:
                parent, name = _removed_folder_in(parent), "."
            node = self.child(parent, name)
            # Creating a file fails as soon as its name is known to end in a slash.
            goes_on = waiting or (follow and not (creates and must_be_directory))
            if goes_on and isinstance(node, File) and node.kind == "link":
                followed += 1
                if followed > MAX_LINKS_FOLLOWED:
                    raise failure(errno.ELOOP)
                target = node.data.decode(errors="replace")
                must_be_directory |= target.endswith("/") and not waiting
                waiting += self._steps(target)
                parent = self.root if target.startswith("/") else parent
            elif not waiting:
                return Place(parent, name, node, must_be_directory)
            elif isinstance(node, Directory):
                parent = node
            else:
                raise failure(errno.ENOENT if node is None else errno.ENOTDIR)

    def _steps(self, path: str) -> list[str]:
        """The names in a path, last first."""
        check_path(path)
        names = [part for part in path.split("/") if part] or ["."]
        self.charge_for_entries(len(names) - 1)
        return names[::-1]

    def find(self, base: Directory, path: str, *, follow: bool = True) -> File | Directory:
        place = self.locate(base, path, follow=follow or path.endswith("/"))
        if place.node is None:
            raise failure(errno.ENOENT)
        if place.must_be_directory and isinstance(place.node, File):
            raise failure(errno.ENOTDIR)
        return place.node

    def path_of(self, directory: Directory) -> str:
        names = []
        while directory.former_parent is not None:
            names.append(REMOVED)
            directory = directory.former_parent
        if directory not in self.parents and directory is not self.root:
            raise failure(errno.ENOENT)
        names += [name for _, name in self.ancestry(directory)]
        return "/" + "/".join(reversed(names))

    def _add_devices(self) -> None:
        """Put off until the guest looks, which few runs do."""
        if self.is_extended and "dev" not in self.root.entries:
            self.attach(self.root, "dev", device_folder(self.root.modified_ns))

    def child(self, directory: Directory, name: str) -> File | Directory | None:
        if name == "dev" and directory is self.root:
            self._add_devices()
        if isinstance(known := directory.entries.get(name), File):
            self._refresh(directory, name, known)
        if name in directory.entries:
            return directory.entries[name]
        if name in (".", ".."):
            return (
                self.parents.get(directory, (directory.former_parent or directory,))[0] if name == ".." else directory
            )
        if len(name.encode()) > MAX_NAME_BYTES:
            raise failure(errno.ENAMETOOLONG)
        if directory.source is None or name in directory.hidden:
            return None
        source = Source(directory.source.layer, (*directory.source.path, name))
        node = self._from_layer(source, directory.read_only) if len(source.path) <= MAX_DEPTH else None
        if node is not None:
            self.attach(directory, name, node)
        return node

    def _refresh(self, directory: Directory, name: str, file: File) -> None:
        """The host may have changed a file that the guest has not."""
        if (source := file.source) is None or not file.version:
            return
        info = self.layers[source.layer].info(source.path)
        if info is not None and not info.is_directory:
            if info.version != file.version:
                file.source_size, file.modified_ns, file.version = info.size, info.modified_ns, info.version
                file.digest = ""
        elif not file.pinned and directory.source == Source(source.layer, source.path[:-1]) and name == source.path[-1]:
            # Forgotten, not removed: the commit must leave alone whatever takes its place.
            del directory.entries[name]
            directory.hidden.discard(name)
            self.found.pop(source, None)
            file.links = 0

    def _from_layer(self, source: Source, read_only: bool) -> File | Directory | None:
        if (info := self.layers[source.layer].info(source.path)) is None:
            return None
        self.known_entries += 1
        if self.known_entries > MAX_KNOWN_ENTRIES:
            raise failure(errno.ENOMEM)
        if source.path and not read_only:
            self.found[source] = info.is_directory
        common = (self.new_inode(), info.modified_ns, read_only, source)
        if info.is_directory:
            return Directory(*common)
        return File(*common, source_size=info.size, version=info.version, origin=source)

    def names(self, directory: Directory) -> list[str]:
        if directory is self.root:
            self._add_devices()
        names = set(directory.entries)
        if (source := directory.source) is not None:
            names |= set(self.layers[source.layer].names(source.path)) - directory.hidden
        self.charge_for_entries(len(names))
        return sorted(names)

    def marks(self, directory: Directory) -> dict[str, str]:
        """The kind of each entry. Those of a layer are not looked up, so the guest has not come across them yet."""
        if directory is self.root:
            self._add_devices()
        in_layer: dict[str, str] = {}
        if (source := directory.source) is not None and len(source.path) < MAX_DEPTH:
            kinds = self.layers[source.layer].entries(source.path)
            in_layer = {name: FOLDER if is_directory else FILE for name, is_directory in kinds.items()}
        self.charge_for_entries(len(in_layer) + len(directory.entries))
        marks = {name: mark for name, mark in in_layer.items() if name not in directory.hidden}
        for name, known in paced(list(directory.entries.items()), self.check):
            # Where the layer disagrees, the host may have removed or replaced the file.
            if node := known if in_layer.get(name) == _mark(known) else self.child(directory, name):
                marks[name] = _mark(node)
        return marks

    def attach(self, parent: Directory, name: str, node: File | Directory) -> None:
        parent.entries[name] = node
        if isinstance(node, Directory):
            self.parents[node] = parent, name

    def remove(self, parent: Directory, name: str) -> None:
        node = parent.entries[name]
        self.detach(parent, name)
        if not isinstance(node, Directory):
            return
        # It stays empty, whatever the host puts in its place.
        node.source = None
        # It keeps its way up, unless that makes too long a chain: no quota counts the folders in one.
        if node.removed_below < MAX_DEPTH:
            node.former_parent = parent
            parent.removed_below = max(parent.removed_below, node.removed_below + 1)

    def detach(self, parent: Directory, name: str) -> None:
        node = parent.entries.pop(name)
        if isinstance(node, Directory):
            del self.parents[node]
        if (source := parent.source) is not None and Source(source.layer, (*source.path, name)) in self.found:
            parent.hidden.add(name)

    def ancestry(self, directory: Directory) -> Iterator[tuple[Directory, str]]:
        """The directory and each one above it but the root, with their names."""
        while directory in self.parents:
            parent, name = self.parents[directory]
            yield directory, name
            directory = parent

    def require_room(self, parent: Directory, name: str, node: File | Directory | None = None) -> None:
        """Checks that `node`, with all that is in it, may go there."""
        if parent not in self.parents and parent is not self.root:
            raise failure(errno.ENOENT)
        prefix = (*(folder for _, folder in self.ancestry(parent)), name)
        below = [path for path, _ in walk(node, self.check)] if isinstance(node, Directory) else []
        self.charge_for_entries(len(below))
        for path in paced(((), *below), self.check) if below else [()]:
            if len(prefix + path) > MAX_DEPTH or len("/".join(prefix + path).encode()) >= MAX_PATH_BYTES:
                raise failure(errno.ENAMETOOLONG)
        if self._is_hidden(parent, name):
            raise failure(errno.EACCES)

    def _is_hidden(self, parent: Directory, name: str) -> bool:
        """Goes by where a commit would write, which for a new or moved folder is not its source."""
        path: Parts = (name,)
        for above, folder in self.ancestry(parent):
            if above.is_mount and above.source is not None:
                return self.layers[above.source.layer].hides(path)
            path = (folder, *path)
        return False

    def add_scratch(self, name: str) -> None:
        if not isinstance(self.root.entries.get(name), Directory):
            self.attach(self.root, name, Directory(self.new_inode(), self.root.modified_ns, pinned=True))
        self.root.entries[name].pinned = True

    def mount(self, layer: str, kind: MountKind) -> None:
        """Shows a layer at the path that is its name, unless an earlier run did."""
        if layer in self.mounts:
            return
        top, read_only = kind.top, kind.mode == "ro"
        *folders, last = layer.split("/")[1:]
        parent = self.root
        for name in folders:
            child = self.child(parent, name)
            if isinstance(child, File):
                raise failure(errno.ENOTDIR)
            if child is None:
                child = Directory(self.new_inode(), self.root.modified_ns, parent.read_only)
                self.attach(parent, name, child)
            child.pinned = True
            parent = child
        if (covered := parent.entries.get(last)) and (isinstance(covered, File) or covered.entries):
            raise failure(errno.EEXIST)
        source = Source(layer, top)
        # A whole layer is not looked at until the guest does.
        node = (
            self._from_layer(source, read_only)
            if top
            else Directory(self.new_inode(), self.root.modified_ns, read_only, source)
        )
        if node is None:
            raise failure(errno.ENOENT)
        node.is_mount = node.pinned = True
        self.attach(parent, last, node)
        self.mounts[layer], self.kinds[layer] = node, kind


def _removed_folder_in(parent: Directory) -> Directory:
    """What the name REMOVED stands for. It keeps its parent alive, so a chain of them must be bounded."""
    if sum(1 for _ in parent.former_parents()) >= MAX_DEPTH:
        raise failure(errno.ENAMETOOLONG)
    return Directory(0, parent.modified_ns, former_parent=parent)


def _mark(node: File | Directory) -> str:
    return FOLDER if isinstance(node, Directory) else {"file": FILE, "link": LINK}.get(node.kind, OTHER)


def check_path(path: str) -> None:
    if not path or "\0" in path:
        raise failure(errno.EINVAL if path else errno.ENOENT)
    if len(path.encode()) > MAX_PATH_BYTES:
        raise failure(errno.ENAMETOOLONG)


def walk(top: Directory, check: Check = never_stop) -> Iterator[tuple[Parts, File | Directory]]:
    """Each entry that the guest has made or looked at, parents first. Other mounts are left out."""
    return paced(_entries_below(top), check)


def _entries_below(top: Directory) -> Iterator[tuple[Parts, File | Directory]]:
    waiting: list[tuple[Parts, Directory]] = [((), top)]
    while waiting:
        prefix, directory = waiting.pop()
        for name, node in directory.entries.items():
            if not node.is_mount:
                yield (*prefix, name), node
                if isinstance(node, Directory):
                    waiting.append(((*prefix, name), node))
