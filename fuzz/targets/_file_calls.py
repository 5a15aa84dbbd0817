"""File operations for an input to choose from, made on the product's file system."""

from typing import NamedTuple

from wasm_sandbox.system.nodes import Directory


class How(NamedTuple):
    read: bool = False
    write: bool = False
    create: bool = False
    exclusive: bool = False
    truncate: bool = False
    directory: bool = False
    follow: bool = True


_HOWS = [How(True, True, True)] * 3 + [How(True), How(True, True), How(False, True, True, truncate=True)]
_HOWS += [How(True, True, True, True), How(True, directory=True), How(True, follow=False), How(True, truncate=True)]
SLOTS, TO_READ, TO_WRITE = (0, 1, 2), How(True), How(True, True, True)


def operations(paths):
    """The name of each method of `FileCalls`, and the options for each of its arguments."""
    offsets, contents = (0, 0, 1, 3, 20, 39, 41), (b"x", b"new", b"", b"y" * 15, b"z" * 40)
    return [
        *[("open", SLOTS, paths, _HOWS)] * 3,
        *[("write", SLOTS, offsets, contents)] * 2,
        ("read", SLOTS, offsets, (100, 0, 2)),
        ("truncate", SLOTS, offsets),
        ("close", SLOTS),
        ("enter", SLOTS),
        *[("rename", paths, paths)] * 3,
        *[(name, paths) for name in ("mkdir", "mkdir", "rmdir", "unlink", "stat", "list", "readlink", "resolve")],
        ("chmod", paths, (0o600, 0o17777)),
        ("symlink", paths, paths),
        ("link", paths, paths),
    ]


def script(listed, *steps):
    """The input that chooses these steps from what `operations` gave. A step of bytes stands for itself."""
    names, data = [name for name, *_ in listed], b""
    for step in steps:
        if not isinstance(step, bytes):
            which = names.index(step[0])
            step = bytes(
                [which, *(options.index(item) for options, item in zip(listed[which][1:], step[1:], strict=True))]
            )
        data += step
    return data


def attempt(actor, name, arguments):
    """What the operation gives, or its error's number."""
    try:
        return getattr(actor, name)(*arguments)
    except OSError as error:
        return "error", error.errno


class FileCalls:
    """Paths start at `home`, or at the folder that is open in the slot which was last entered."""

    def __init__(self, system, home):
        self._handles, self._entered, self._home = {}, None, home
        self.go_on_with(system)

    def go_on_with(self, system):
        self.system, self._files, self._tree = system, system.files, system.state.tree

    @property
    def _base(self):
        if self._entered in self._handles and isinstance(node := self._opened(self._entered).node, Directory):
            return node
        return self._tree.root.entries[self._home]

    def _opened(self, slot):
        return self.system.descriptor(self._handles.get(slot, 0))

    def enter(self, slot):
        self._entered = slot

    def open(self, slot, path, how):
        descriptor = self._files.open(self._base, path, **how._asdict())
        self.close(slot)
        self._handles[slot] = self.system.handles.add(descriptor)

    def close(self, slot):
        self.system.close(self._handles.pop(slot, 0))

    def read(self, slot, offset, size):
        return self._files.read(self._opened(slot), offset, size)

    def write(self, slot, offset, content):
        self._files.write(self._opened(slot), offset, content)

    def truncate(self, slot, size):
        self._files.set_size(self._opened(slot), size)

    def mkdir(self, path):
        self._files.make_directory(self._base, path)

    def rmdir(self, path):
        self._files.remove_directory(self._base, path)

    def unlink(self, path):
        self._files.unlink(self._base, path)

    def rename(self, old, new):
        self._files.rename(self._base, old, self._base, new)

    def symlink(self, target, path):
        self._files.make_symbolic_link(target, self._base, path)

    def link(self, old, new):
        self._files.make_hard_link(self._base, old, self._base, new)

    def readlink(self, path):
        return self._files.read_link(self._base, path)

    def stat(self, path):
        node = self._tree.find(self._base, path)
        return "folder" if isinstance(node, Directory) else (node.size, node.links)

    def resolve(self, path):
        if isinstance(node := self._tree.find(self._base, path), Directory):
            return self._tree.path_of(node) if node in self._tree.parents else None

    def chmod(self, path, mode):
        self._files.set_mode(node := self._tree.find(self._base, path), mode)
        return node.permissions

    def list(self, path):
        """Both ways of listing must agree."""
        if isinstance(node := self._tree.find(self._base, path), Directory):
            marked = sorted(self._tree.marks(node))
            assert marked == self._tree.names(node)
            return marked

    def put(self, path, content):
        self._files.put(self._tree.root.entries[self._home], path, content)


def contents(system, node):
    """A folder as a dict, a file as bytes, and a link as text."""
    tree = system.state.tree
    if isinstance(node, Directory):
        inside = ((name, tree.child(node, name)) for name in tree.names(node))
        return {name: contents(system, child) for name, child in inside if child}
    if node.kind == "link":
        return node.data.decode()
    descriptor = system.files.describe(node, True, False)
    try:
        return system.files.read(descriptor, 0, node.size)
    finally:
        system.files.close(descriptor)
