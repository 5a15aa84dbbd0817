"""The file system as docs/files.md tells it, written the obvious way: no layers, no running totals.

It has the methods of `FileCalls`, and Linux's errors.
"""

from errno import (
    EBADF,
    EBUSY,
    EEXIST,
    EINVAL,
    EISDIR,
    ELOOP,
    EMFILE,
    ENAMETOOLONG,
    ENOENT,
    ENOSPC,
    ENOTDIR,
    ENOTEMPTY,
    EPERM,
    EROFS,
    EXDEV,
)

_DOTS = (".", "..")


def _refuse(condition, number):
    if condition:
        raise OSError(number, "")


class Folder:
    is_pinned = is_removed = is_mount = False

    def __init__(self, parent, is_read_only=False):
        self.parent, self.is_read_only, self.entries = parent or self, is_read_only, {}

    def lineage(self):
        return [self] if self.parent is self or self.is_removed else [self, *self.parent.lineage()]

    def mount(self):
        return next((folder for folder in self.lineage() if folder.is_mount), None)

    def files(self):
        """Once for each name."""
        return [file for node in self.entries.values() for file in (node.files() if type(node) is Folder else [node])]

    def contents(self):
        return {name: node.contents() for name, node in self.entries.items()}


class File:
    is_pinned = False

    def __init__(self, data=b"", *, is_link=False, is_read_only=False, is_in_memory=True):
        self.data, self.is_link, self.is_read_only, self.is_in_memory = data, is_link, is_read_only, is_in_memory

    def contents(self):
        return self.data.decode() if self.is_link else self.data


def _shown(parent, content, is_read_only):
    if isinstance(content, bytes):
        return File(content, is_read_only=is_read_only, is_in_memory=False)
    folder = Folder(parent, is_read_only)
    folder.entries = {name: _shown(folder, inner, is_read_only) for name, inner in content.items()}
    return folder


class FileModel:
    def __init__(self, limits, read_only, overlays):
        """Both kinds of mount are given by name, as dicts of dicts and bytes."""
        self._limits, self._slots, self._entered = limits, {}, None
        self.root = Folder(None, is_read_only=True)
        for name, content in {"work": {}, "tmp": {}, "dev": {}, **read_only, **overlays}.items():
            folder = self.root.entries[name] = _shown(self.root, content, name in ("dev", *read_only))
            folder.is_pinned, folder.is_mount = True, name in read_only or name in overlays

    def used_bytes(self):
        named = self.root.files()
        unnamed = {node for node, _ in self._slots.values() if type(node) is File and node not in named}
        return sum(len(file.data) for file in (*named, *unnamed) if file.is_in_memory)

    def _require_room(self, more):
        _refuse(more > 0 and self.used_bytes() + more > self._limits.file_bytes, ENOSPC)

    def _base(self):
        node, _ = self._slots.get(self._entered, (None, None))
        return node if type(node) is Folder else self.root.entries["work"]

    def _locate(self, path, follow=False, creates=False):
        """The folder, the last name, what has that name, and whether the path says that it is a folder."""
        self._links_left = 40
        return self._walk(self._base(), path, follow, creates)

    def _walk(self, folder, path, follow, creates=False):
        _refuse(not path, ENOENT)
        _refuse("\0" in path, EINVAL)
        folder = self.root if path.startswith("/") else folder
        *above, last = [name for name in path.split("/") if name] or ["."]
        for name in above:
            folder = self._step(folder, name, True)[2]
            _refuse(folder is None, ENOENT)
            _refuse(type(folder) is not Folder, ENOTDIR)
        has_slash = path.endswith("/")
        folder, name, node, target_has_slash = self._step(folder, last, follow and not (creates and has_slash), creates)
        return folder, name, node, has_slash or target_has_slash

    def _step(self, folder, name, follow, creates=False):
        _refuse(len(name) > 255, ENAMETOOLONG)
        node = folder if name == "." else folder.parent if name == ".." else folder.entries.get(name)
        if not (follow and type(node) is File and node.is_link):
            return folder, name, node, False
        self._links_left -= 1
        _refuse(self._links_left < 0, ELOOP)
        return self._walk(folder, node.data.decode(), True, creates)

    def _find(self, path, follow=True):
        _, _, node, is_folder = self._locate(path, follow or path.endswith("/"))
        _refuse(node is None, ENOENT)
        _refuse(is_folder and type(node) is File, ENOTDIR)
        return node

    def _add(self, folder, name, node):
        _refuse(folder.is_read_only, EROFS)
        _refuse(folder.is_removed, ENOENT)
        folder.entries[name] = node

    def _remove(self, folder, name):
        node = folder.entries[name]
        _refuse(folder.is_read_only, EROFS)
        _refuse(type(node) is Folder and node.entries, ENOTEMPTY)
        folder.entries.pop(name).is_removed = True

    def _set_content(self, file, data):
        copies = max(self.root.files().count(file), 1)
        self._require_room((len(data) - len(file.data) * file.is_in_memory) * copies)
        file.data, file.is_in_memory = data, True

    def _opened(self, slot, right):
        _refuse(slot not in self._slots, EBADF)
        node, how = self._slots[slot]
        _refuse(not getattr(how, right), EBADF)
        _refuse(type(node) is Folder, EISDIR)
        return node

    def enter(self, slot):
        self._entered = slot

    def open(self, slot, path, how):
        _refuse(len(self._slots) >= self._limits.open_files, EMFILE)
        follow = not how.exclusive if how.create else how.follow or path.endswith("/")
        folder, name, node, is_folder = self._locate(path, follow, how.create)
        _refuse(how.create and is_folder and name not in _DOTS, EISDIR)
        _refuse(how.exclusive and node is not None, EEXIST)
        if node is None:
            _refuse(not how.create, ENOENT)
            self._add(folder, name, node := File())
        elif type(node) is Folder:
            _refuse(how.write or how.truncate, EISDIR)
        else:
            _refuse(how.directory or is_folder, ENOTDIR)
            _refuse(node.is_link, ELOOP)
            _refuse(node.is_read_only and (how.write or how.truncate), EROFS)
            if how.truncate:
                self._set_content(node, b"")
        self._slots[slot] = node, how

    def close(self, slot):
        self._slots.pop(slot, None)

    def read(self, slot, offset, size):
        return self._opened(slot, "read").data[offset : offset + size]

    def write(self, slot, offset, content):
        file = self._opened(slot, "write")
        if content:
            before, after = file.data[:offset].ljust(offset, b"\0"), file.data[offset + len(content) :]
            self._set_content(file, before + content + after)

    def truncate(self, slot, size):
        _refuse(slot in self._slots and not self._slots[slot][1].write, EINVAL)
        file = self._opened(slot, "write")
        self._set_content(file, file.data[:size].ljust(size, b"\0"))

    def mkdir(self, path):
        folder, name, node, _ = self._locate(path)
        _refuse(node is not None, EEXIST)
        self._add(folder, name, Folder(folder))

    def rmdir(self, path):
        folder, name, node, _ = self._locate(path)
        _refuse(name in _DOTS, EINVAL if name == "." else ENOTEMPTY)
        _refuse(type(node) is not Folder, ENOENT if node is None else ENOTDIR)
        self._remove(folder, name)

    def unlink(self, path):
        folder, name, node, is_folder = self._locate(path)
        _refuse(type(node) is not File, ENOENT if node is None else EISDIR)
        _refuse(is_folder, ENOTDIR)
        self._remove(folder, name)

    def rename(self, old_path, new_path):
        old, old_name, node, old_is_folder = self._locate(old_path)
        new, new_name, replaced, new_is_folder = self._locate(new_path)
        _refuse(old_name in _DOTS or new_name in _DOTS or (node and node.is_pinned), EBUSY)
        _refuse(node is None or new.is_removed, ENOENT)
        _refuse(node in new.lineage(), EINVAL)
        _refuse(replaced in old.lineage(), ENOTEMPTY)
        _refuse(type(node) is File and (old_is_folder or new_is_folder), ENOTDIR)
        if node is replaced:
            return
        _refuse(replaced and type(replaced) is not type(node), ENOTDIR if type(node) is Folder else EISDIR)
        _refuse(old.is_read_only or new.is_read_only, EROFS)
        if old.mount() is not new.mount():
            named, moved = self.root.files(), node.files() if type(node) is Folder else [node]
            _refuse(old.mount() or any(file.is_link or named.count(file) > 1 for file in moved), EXDEV)
        if replaced:
            self._remove(new, new_name)
        new.entries[new_name] = old.entries.pop(old_name)
        node.parent = new

    def _place_for_link(self, path):
        folder, name, node, is_folder = self._locate(path)
        _refuse(node is not None, EEXIST)
        _refuse(is_folder or folder.is_removed, ENOENT)
        _refuse(folder.is_read_only, EROFS)
        return folder, name

    def symlink(self, target, path):
        _refuse(not target, ENOENT)
        _refuse("\0" in target, EINVAL)
        folder, name = self._place_for_link(path)
        _refuse(folder.mount(), EPERM)
        self._require_room(len(target))
        folder.entries[name] = File(target.encode(), is_link=True)

    def link(self, old_path, new_path):
        node, old = self._find(old_path, follow=False), self._locate(old_path)[0]
        new, name = self._place_for_link(new_path)
        _refuse(node.is_read_only or getattr(node, "is_mount", False) or old.mount() is not new.mount(), EXDEV)
        _refuse(new.mount() or type(node) is Folder, EPERM)
        self._require_room(len(node.data))
        new.entries[name] = node

    def readlink(self, path):
        node = self._find(path, follow=False)
        _refuse(type(node) is Folder or not node.is_link, EINVAL)
        return node.data

    def stat(self, path):
        node = self._find(path)
        return "folder" if type(node) is Folder else (len(node.data), self.root.files().count(node))

    def resolve(self, path):
        if type(node := self._find(path)) is Folder and node is not self.root and not node.is_removed:
            steps = reversed(node.lineage()[:-1])
            return "".join(f"/{name}" for step in steps for name, inner in step.parent.entries.items() if inner is step)

    def chmod(self, path, mode):
        _refuse(self._find(path).is_read_only, EROFS)
        return mode & 0o7777

    def list(self, path):
        return sorted(node.entries) if type(node := self._find(path)) is Folder else None

    def put(self, path, content):
        """The host's `files=`: it makes the folders, and replaces a link."""
        folder, (*above, name) = self.root.entries["work"], path.split("/")
        for step in above:
            folder = folder.entries.setdefault(step, Folder(folder))
            _refuse(type(folder) is File, ENOTDIR)
        file = folder.entries.get(name)
        _refuse(type(file) is Folder, EISDIR)
        if file is None or file.is_link or self.root.files().count(file) > 1:
            file = folder.entries[name] = File()
        self._set_content(file, content)
