"""Writes what a run changed in a read-write mount to the host.

All new content is first staged beside its destination, and a failure there changes nothing. Then each file is
renamed into place. Only entries that the guest saw and removed are removed.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable
from contextlib import ExitStack, suppress

from .host_folder import HostFolder, version_of
from .layers import Parts
from .nodes import Directory, File, Source
from .tree import Tree, walk

# A folder moves entry by entry, and once that has begun no deadline stops it.
MAX_MOVED_ENTRIES = 10_000
_CHUNK_BYTES = 1 << 20


class Commit:
    def __init__(
        self, tree: Tree, layer: str, host: HostFolder, clean_up: ExitStack, check: Callable[[], None]
    ) -> None:
        """Stages. `check` is called all along, and raises to stop that."""
        self._host = host
        self._clean_up = clean_up
        self._check = check
        # By destination, the status of each moved folder.
        self._moved: dict[Parts, os.stat_result] = {}
        self._final = self._final_entries(tree, layer)
        self._found = {
            source.path: is_directory for source, is_directory in tree.found.items() if source.layer == layer
        }
        self._staged: dict[Parts, Parts] = {}
        self._new_folders = [
            path
            for path, node in self._final.items()
            if isinstance(node, Directory) and not self._stays(path) and not node.pinned
        ]
        for path in self._new_folders:
            self._require_free(path, stat.S_ISDIR)
        for node in self._final.values():
            if isinstance(node, File) and node.copied and node.origin is not None:
                self._require_unchanged(node.origin.path, node)
        for path, node in self._final.items():
            if isinstance(node, File) and node.source != Source(layer, path):
                self._stage(path, node)

    def _final_entries(self, tree: Tree, layer: str) -> dict[Parts, File | Directory]:
        top = tree.mounts[layer]
        if isinstance(top, File):
            return {self._host.top: top}
        entries: dict[Parts, File | Directory] = {}
        room = MAX_MOVED_ENTRIES
        for path, node in walk(top):
            entries[path] = node
            if isinstance(node, Directory) and node.source is not None and node.source != Source(layer, path):
                with self._host.folder(node.source.path) as folder:
                    self._moved[path], names = os.fstat(folder), os.listdir(folder)
                    if not os.access(".", os.W_OK, dir_fd=folder):
                        raise OSError(errno.EACCES, f"{'/'.join(node.source.path)} is read-only")
                if (room := room - len(names)) < 0:
                    raise OSError(
                        errno.E2BIG, f"the folders that it moved hold more than {MAX_MOVED_ENTRIES:,} entries"
                    )
                # All that is in a moved folder moves too. The walk comes to these entries next.
                for name in tree.names(node):
                    self._check()
                    tree.child(node, name)
                if any(Source(layer, (*node.source.path, name)) not in tree.found for name in names):
                    reason = "it holds something that the sandbox does not show, such as a link"
                    raise OSError(errno.ENOTEMPTY, f"{'/'.join(node.source.path)} cannot be moved, as {reason}")
        return entries

    def _require_unchanged(self, path: Parts, file: File) -> None:
        """Saving an append to an old version would undo what the host has written since."""
        self._check()
        status = self._host.status(path)
        if status is None or version_of(status) != self._host.copies.actual(path, file.version):
            raise OSError(errno.ESTALE, f"{'/'.join(path)} was changed outside the sandbox meanwhile")

    def _stays(self, path: Parts) -> bool:
        """Whether the host's entry at `path` is still of the right kind at the end."""
        node = self._final.get(path)
        return (
            node is not None
            and path in self._found
            and (node.pinned or isinstance(node, Directory) == self._found[path])
        )

    def _require_free(self, path: Parts, is_same_kind: Callable[[int], bool]) -> os.stat_result | None:
        self._check()
        status = self._host.status(path)
        if status is None or is_same_kind(status.st_mode):
            return status
        if path not in self._found:
            raise OSError(errno.EEXIST, f"{'/'.join(path)} is taken by something that the sandbox does not show")
        if stat.S_ISDIR(status.st_mode):
            self._require_removable(path)
        return None

    def _require_removable(self, path: Parts) -> None:
        self._check()
        with self._host.folder(path) as folder:
            inside = [(*path, name) for name in os.listdir(folder)]
        for child in inside:
            if child not in self._found:
                raise OSError(errno.ENOTEMPTY, f"{'/'.join(path)} holds something that the sandbox does not show")
            if self._found[child]:
                self._require_removable(child)

    def _stage(self, path: Parts, file: File) -> None:
        replaced = self._require_free(path, stat.S_ISREG)
        origin = self._host.status(file.origin.path) if file.origin else None
        model = origin if origin is not None and stat.S_ISREG(origin.st_mode) else replaced
        place = path[:-1]
        while place and not (self._stays(place) and self._found[place]):
            place = place[:-1]
        name = f".wasm-sandbox-{os.urandom(8).hex()}"
        self._staged[path] = (*place, name)
        self._clean_up.callback(self._remove, (*place, name), False)
        with self._host.folder(place) as folder:
            if replaced is not None and not os.access(path[-1], os.W_OK, dir_fd=folder):
                raise OSError(errno.EACCES, f"{'/'.join(path)} is read-only")
            if file.source is not None and self._link(file.source.path, name, folder):
                return
            mode = 0o666 if model is None else 0o600
            with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as target:
                if model is not None:
                    _copy_permissions(model, target.fileno())
                if file.source is None:
                    target.write(file.data)
                else:
                    with self._host.file(file.source.path) as source:
                        while chunk := os.read(source, _CHUNK_BYTES):
                            self._check()
                            target.write(chunk)

    def _link(self, source: Parts, name: str, folder: int) -> bool:
        """A file that was only moved need not be copied."""
        with suppress(OSError), self._host.folder(source[:-1]) as parent:
            os.link(source[-1], name, src_dir_fd=parent, dst_dir_fd=folder, follow_symlinks=False)
            return True
        return False

    def _remove(self, path: Parts, is_directory: bool) -> None:
        try:
            with self._host.folder(path[:-1]) as parent:
                (os.rmdir if is_directory else os.unlink)(path[-1], dir_fd=parent)
        except OSError as error:
            # A folder stays if it holds what the guest never saw.
            if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
                raise

    def _make_folder(self, path: Parts) -> None:
        for depth in range(1, len(path) + 1):
            if self._host.status(path[:depth]) is None:
                with self._host.folder(path[: depth - 1]) as parent:
                    os.mkdir(path[depth - 1], dir_fd=parent)

    def apply(self) -> None:
        gone = sorted((path for path in self._found if not self._stays(path)), key=len, reverse=True)
        in_the_way = {
            path
            for path in gone
            if any(
                path[:depth] in self._final and path[:depth] in self._found and not self._stays(path[:depth])
                for depth in range(1, len(path) + 1)
            )
        }
        for path in gone:
            if path in in_the_way:
                self._remove(path, self._found[path])
        for path in {*self._new_folders, *self._moved, *(path[:-1] for path in self._staged)}:
            self._make_folder(path)
        # Before any file goes in.
        for path, model in self._moved.items():
            with self._host.folder(path) as folder:
                _copy_permissions(model, folder)
        for path, staged in self._staged.items():
            with self._host.folder(staged[:-1]) as old, self._host.folder(path[:-1]) as new:
                os.replace(staged[-1], path[-1], src_dir_fd=old, dst_dir_fd=new)
        # Last, so that a failure on the way loses no file that was moved.
        for path in gone:
            if path not in in_the_way:
                self._remove(path, self._found[path])

    def rebase(self, tree: Tree, layer: str) -> None:
        """After `apply`, for a run that another will follow: the host now holds these entries."""
        tree.found = {source: kind for source, kind in tree.found.items() if source.layer != layer}
        if isinstance(top := tree.mounts[layer], Directory):
            top.hidden.clear()
        for path, node in self._final.items():
            if (status := self._host.status(path)) is None:
                continue
            is_unchanged = node.source == Source(layer, path)
            node.source, node.counted = Source(layer, path), False
            tree.found[node.source] = isinstance(node, Directory)
            if isinstance(node, Directory):
                node.hidden.clear()
            elif not is_unchanged:
                node.data, node.origin, node.copied = b"", node.source, False
                node.source_size, node.modified_ns, node.version = (
                    status.st_size,
                    status.st_mtime_ns,
                    version_of(status),
                )


def _copy_permissions(model: os.stat_result, descriptor: int) -> None:
    # Apart, because who may not give a file away may still set its group.
    for owner in ((-1, model.st_gid), (model.st_uid, -1)):
        with suppress(PermissionError):
            os.fchown(descriptor, *owner)
    # What the guest wrote must not become set-user-ID.
    os.fchmod(descriptor, model.st_mode & (0o7777 if stat.S_ISDIR(model.st_mode) else 0o777))
