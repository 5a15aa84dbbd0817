"""File operations, with the errors that Linux gives, charged to a quota."""

from __future__ import annotations

import errno
from collections.abc import Callable
from dataclasses import dataclass

from python_wasm.runner.process.reserved import PIPE

from . import buffers
from .layers import Version
from .nodes import Directory, File, Node, failure
from .quota import Quota
from .tree import Place, Tree, check_path, walk

_DOTS = (".", "..")


@dataclass(eq=False, slots=True)
class Descriptor:
    node: File | Directory
    readable: bool
    writable: bool
    # In the file, or in the listing.
    position: int = 0
    listing: tuple[str, ...] | None = None
    # Of the file when it was opened.
    version: Version = ()
    appends: bool = False
    # More than one after `dup`.
    handles: int = 1


class Files:
    def __init__(self, tree: Tree, quota: Quota, now_ns: Callable[[], int]) -> None:
        self.tree = tree
        self.quota = quota
        self._now_ns = now_ns

    def open(
        self,
        base: File | Directory,
        path: str,
        *,
        follow: bool = True,
        read: bool = False,
        write: bool = False,
        create: bool = False,
        exclusive: bool = False,
        truncate: bool = False,
        directory: bool = False,
    ) -> Descriptor:
        self.quota.require_descriptor()
        if path == PIPE and self.tree.is_extended:
            return self.describe(self._pipe(base), not write, write)
        if not isinstance(base, Directory):
            raise failure(errno.ENOTDIR)
        follow = (follow and not exclusive) if create else (follow or path.endswith("/"))
        place = self.tree.locate(base, path, follow=follow, creates=create)
        node = place.node
        if create and place.must_be_directory and place.name not in _DOTS:
            raise failure(errno.EISDIR)
        if node is None:
            if not create or directory:
                raise failure(errno.ENOENT)
            node = File(self.tree.new_inode(), self._now_ns(), counted=True, mode=0o666 & ~self.tree.umask)
            self._add(place, node)
        elif create and exclusive:
            raise failure(errno.EEXIST)
        elif isinstance(node, Directory):
            if write or create or truncate:
                raise failure(errno.EISDIR)
        elif directory or place.must_be_directory:
            raise failure(errno.ENOTDIR)
        elif node.kind == "link":
            raise failure(errno.ELOOP)
        elif node.kind == "file" and (write or truncate):
            _require_writable(node)
            if truncate:
                self._resize(node, 0)
        return self.describe(node, read, write)

    def _pipe(self, base: File | Directory) -> File:
        if isinstance(base, File) and base.kind == "pipe":
            return base
        return File(self.tree.new_inode(), self._now_ns(), mode=0o600, links=0, kind="pipe")

    def describe(self, node: File | Directory, read: bool, write: bool) -> Descriptor:
        if isinstance(node, File):
            node.opens += 1
        self.quota.used_descriptors += 1
        return Descriptor(node, read, write, version=node.version if isinstance(node, File) else ())

    def close(self, descriptor: Descriptor) -> None:
        self.quota.used_descriptors -= 1
        if isinstance(descriptor.node, File):
            descriptor.node.opens -= 1
            self._free_if_unused(descriptor.node)

    def read(self, descriptor: Descriptor, offset: int, size: int) -> bytes:
        file = file_of(descriptor, descriptor.readable)
        offset = min(offset, file.size)
        size = min(size, file.size - offset)
        if file.source is not None:
            # Even at the end, which may be the end no longer.
            return self.tree.layers[file.source.layer].read(file.source.path, offset, size, file.version)
        return bytes(memoryview(file.data)[offset : offset + size])

    def write(self, descriptor: Descriptor, offset: int, data: bytes | memoryview) -> None:
        """Writes all of `data` or none of it."""
        file = file_of(descriptor, descriptor.writable)
        if data:
            buffers.overwrite(self._resize(file, max(file.size, offset + len(data))), offset, data)

    def set_size(self, descriptor: Descriptor, size: int) -> None:
        if not descriptor.writable or file_of(descriptor, True).kind != "file":
            raise failure(errno.EINVAL)
        self._resize(file_of(descriptor, True), size)

    def set_modified(self, node: Node, modified_ns: int | None) -> None:
        _require_writable(node)
        node.modified_ns = self._now_ns() if modified_ns is None else modified_ns

    def set_accessed(self, node: Node, accessed_ns: int | None) -> None:
        _require_writable(node)
        node.accessed_ns = accessed_ns

    def set_mode(self, node: Node, mode: int) -> None:
        _require_writable(node)
        node.mode = mode & 0o7777

    def _resize(self, file: File, size: int) -> bytearray:
        growth = (size - len(file.data)) * _copies(file)
        self.quota.add_bytes(growth)
        try:
            content = self._own_content(file, size)
            buffers.resize(content, size, self.tree.check)
        except BaseException:
            self.quota.add_bytes(-growth)
            raise
        self.tree.effort += abs(growth) if content is file.data else size
        file.copied = size > 0 and (file.copied or file.source is not None)
        file.data, file.source, file.modified_ns = content, None, self._now_ns()
        return content

    def _own_content(self, file: File, size: int) -> bytearray:
        if file.source is not None and size:
            layer = self.tree.layers[file.source.layer]
            return buffers.copy(layer.read(file.source.path, 0, min(size, file.size), file.version), self.tree.check)
        if isinstance(file.data, bytearray):
            return file.data
        return buffers.copy(memoryview(file.data)[:size], self.tree.check)

    def put(self, base: Directory, path: str, content: bytes) -> None:
        """Sets a file's content for the host, making its folders. The bytes are shared, not copied."""
        parts = path.split("/")
        for depth in range(1, len(parts)):
            node = self.tree.locate(base, folder := "/".join(parts[:depth])).node
            if node is None:
                self.make_directory(base, folder)
            elif isinstance(node, File):
                raise failure(errno.ENOTDIR)
        place = self.tree.locate(base, path)
        # A link that the guest left must not steer the host's file elsewhere.
        if isinstance(place.node, File) and (place.node.kind != "file" or place.node.links > 1):
            self._remove(place)
            place = place._replace(node=None)
        file = place.node or File(self.tree.new_inode(), self._now_ns(), counted=True)
        if isinstance(file, Directory):
            raise failure(errno.EISDIR)
        _require_writable(file)
        if place.node is None:
            self._add(place, file)
        self.quota.add_bytes(len(content) - len(file.data))
        file.data, file.source, file.modified_ns = content, None, self._now_ns()

    def make_directory(self, base: Directory, path: str) -> None:
        place = self.tree.locate(base, path)
        if place.node is not None:
            raise failure(errno.EEXIST)
        mode = 0o777 & ~self.tree.umask
        self._add(place, Directory(self.tree.new_inode(), self._now_ns(), counted=True, mode=mode))

    def make_symbolic_link(self, target: str, base: Directory, path: str) -> None:
        self._require_links()
        check_path(target)
        place = self._place_for_link(base, path)
        if self._mount_of(place.parent) is not None:
            raise failure(errno.EPERM)
        link = File(self.tree.new_inode(), self._now_ns(), counted=True, mode=0o777, kind="link")
        link.data = target.encode()
        self._add_with_data(place, link)

    def make_hard_link(self, old_base: Directory, old_path: str, new_base: Directory, new_path: str) -> None:
        self._require_links()
        file = self.tree.find(old_base, old_path, follow=False)
        old, new = self.tree.locate(old_base, old_path), self._place_for_link(new_base, new_path)
        mount = self._mount_of(new.parent)
        if file.is_mount or file.read_only or self._mount_of(old.parent) is not mount:
            raise failure(errno.EXDEV)
        if mount is not None or isinstance(file, Directory):
            raise failure(errno.EPERM)
        self._add_with_data(new, file)
        file.links += 1

    def read_link(self, base: Directory, path: str) -> bytes:
        node = self.tree.find(base, path, follow=False)
        if not isinstance(node, File) or node.kind != "link":
            raise failure(errno.EINVAL)
        return node.data.decode(errors="replace").encode()

    def _require_links(self) -> None:
        if not self.tree.is_extended:
            raise failure(errno.ENOTSUP)

    def _place_for_link(self, base: Directory, path: str) -> Place:
        place = self.tree.locate(base, path)
        if place.node is not None:
            raise failure(errno.EEXIST)
        if place.must_be_directory or place.parent.former_parent is not None:
            raise failure(errno.ENOENT)
        _require_writable(place.parent)
        return place

    def _add_with_data(self, place: Place, file: File) -> None:
        self.quota.add_bytes(len(file.data))
        try:
            self._add(place, file)
        except OSError:
            self.quota.add_bytes(-len(file.data))
            raise

    def remove_directory(self, base: Directory, path: str) -> None:
        place = self.tree.locate(base, path)
        if place.name in _DOTS:
            raise failure(errno.EINVAL if place.name == "." else errno.ENOTEMPTY)
        if not isinstance(place.node, Directory):
            raise failure(errno.ENOENT if place.node is None else errno.ENOTDIR)
        self._remove(place)

    def unlink(self, base: Directory, path: str) -> None:
        place = self.tree.locate(base, path)
        if not isinstance(place.node, File):
            raise failure(errno.ENOENT if place.node is None else errno.EISDIR)
        if place.must_be_directory:
            raise failure(errno.ENOTDIR)
        self._remove(place)

    def rename(self, old_base: Directory, old_path: str, new_base: Directory, new_path: str) -> None:
        old, new = self.tree.locate(old_base, old_path), self.tree.locate(new_base, new_path)
        node = self._movable(old, new)
        if node is new.node:
            return
        if new.node is not None and isinstance(new.node, Directory) != isinstance(node, Directory):
            raise failure(errno.ENOTDIR if isinstance(node, Directory) else errno.EISDIR)
        _require_writable(old.parent)
        _require_writable(new.parent)
        old_mount, new_mount = self._mount_of(old.parent), self._mount_of(new.parent)
        if old_mount is not new_mount and (old_mount is not None or self._holds_links(node)):
            raise failure(errno.EXDEV)
        self.tree.require_room(new.parent, new.name, node)
        if new.node is not None:
            self._remove(new)
        if isinstance(node, File) and isinstance(new.node, File) and node.source is None and not node.copied:
            # The modes that code sets never reach the host, so a replacement keeps those of the file that it replaces.
            node.origin = new.node.origin or node.origin
        self.tree.detach(old.parent, old.name)
        self.tree.attach(new.parent, new.name, node)
        old.parent.modified_ns = new.parent.modified_ns = self._now_ns()

    def _movable(self, old: Place, new: Place) -> File | Directory:
        node = old.node
        if old.name in _DOTS or new.name in _DOTS or (node is not None and node.pinned):
            raise failure(errno.EBUSY)
        if node is None or new.parent.former_parent is not None:
            raise failure(errno.ENOENT)
        if any(above is node for above, _ in self.tree.ancestry(new.parent)):
            raise failure(errno.EINVAL)
        if any(above is new.node for above, _ in self.tree.ancestry(old.parent)):
            raise failure(errno.ENOTEMPTY)
        if isinstance(node, File) and (old.must_be_directory or new.must_be_directory):
            raise failure(errno.ENOTDIR)
        return node

    def _holds_links(self, node: File | Directory) -> bool:
        """A commit takes each file in a mount for a plain one with one name."""
        nodes = [inner for _, inner in walk(node, self.tree.check)] if isinstance(node, Directory) else [node]
        self.tree.charge_for_entries(len(nodes))
        return any(isinstance(item, File) and (item.kind != "file" or item.links > 1) for item in nodes)

    def _mount_of(self, directory: Directory) -> Directory | None:
        return next((above for above, _ in self.tree.ancestry(directory) if above.is_mount), None)

    def _add(self, place: Place, node: File | Directory) -> None:
        _require_writable(place.parent)
        self.tree.require_room(place.parent, place.name)
        self.quota.add_entry()
        self.tree.attach(place.parent, place.name, node)
        place.parent.modified_ns = node.modified_ns

    def _remove(self, place: Place) -> None:
        node = place.node
        assert node is not None
        _require_writable(place.parent)
        if node.pinned or (isinstance(node, Directory) and (node.entries or self.tree.names(node))):
            raise failure(errno.EBUSY if node.pinned else errno.ENOTEMPTY)
        self.tree.remove(place.parent, place.name)
        self.quota.used_entries -= node.counted
        place.parent.modified_ns = self._now_ns()
        if isinstance(node, File):
            node.links -= 1
            if node.links:
                self.quota.add_bytes(-len(node.data))
            self._free_if_unused(node)

    def _free_if_unused(self, file: File) -> None:
        if not file.links and not file.opens:
            self.quota.add_bytes(-len(file.data))
            file.data = b""


def file_of(descriptor: Descriptor, allowed: bool) -> File:
    if not allowed:
        raise failure(errno.EBADF)
    if isinstance(descriptor.node, Directory):
        raise failure(errno.EISDIR)
    if descriptor.version != descriptor.node.version:
        raise failure(errno.EIO)
    return descriptor.node


def _copies(file: File) -> int:
    """A run's result holds a file once for each of its names, so each counts against the quota."""
    return max(file.links, 1)


def _require_writable(node: Node) -> None:
    if node.read_only:
        raise failure(errno.EROFS)
