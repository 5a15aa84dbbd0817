"""Writes what a run changed in a read-write mount to the host, in two steps.

*Staging* does all that can be done out of sight: it writes each new file, and builds each new folder with all that is
in it. A failure or a stop there changes nothing. *Landing* renames those into place, and removes the entries that
the guest saw and removed.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from time import monotonic

from .._util.pacing import Check, never_stop, paced
from .changes import Changes
from .host_folder import STAGING_NAME, HostFolder, version_of
from .layers import Parts
from .nodes import Directory, File, Source
from .open_folders import OpenFolders
from .staging import Staging, remove_tree
from .tree import Tree

_CHUNK_BYTES = 1 << 20
# A step of a landing takes about this long on a fast disk.
_LEAST_STEP_SECONDS = 40e-6
# On some disks freeing a file takes a hundred times as long as a rename. So a landing of more steps than this frees
# nothing: it puts what it removes or replaces in the trash, which can be emptied later.
_MOST_STEPS_WITHOUT_TRASH = 32


class Commit:
    def __init__(
        self,
        tree: Tree,
        layer: str,
        host: HostFolder,
        clean_up: ExitStack,
        check: Check,
        check_clean_up: Check = never_stop,
    ) -> None:
        """Stages. `check` is called all along, and raises to stop that. `check_clean_up` does so for `clean_up`."""
        self._host = host
        self._check = check
        self._folders = clean_up.enter_context(closing(OpenFolders(host)))
        self._staging = Staging(self._folders)
        clean_up.callback(self._staging.close, check_clean_up)
        self._changes = Changes(tree, layer, host, check)
        # Where each folder's new entries are made: in the folder itself, or in the staged one that will become it.
        self._places: dict[Parts, Parts] = {(): ()}
        # The staged entries that hold a moved file whose old name does not last until they have landed.
        self._only_copies: set[Parts] = set()
        self._replaced_files: set[Parts] = set()
        self._copying_seconds = 0.0
        started = monotonic()
        count = self._stage_all(layer)
        self._step_seconds = (monotonic() - started - self._copying_seconds) / max(count, 1)
        self._steps = len(self._staging.waiting) + len(self._only_copies) + len(self._changes.gone)
        self._uses_trash = self._steps > _MOST_STEPS_WITHOUT_TRASH

    @property
    def landing_seconds(self) -> float:
        """An estimate, from how fast this file system was during staging."""
        return self._steps * max(self._step_seconds, _LEAST_STEP_SECONDS)

    # Staging.

    def _stage_all(self, layer: str) -> int:
        """Returns how many entries it worked on."""
        changes = self._changes
        # Before anything is staged, since linking a file changes its version.
        for node in paced(changes.final.values(), self._check):
            if isinstance(node, File) and node.copied and node.origin is not None:
                self._require_unchanged(node.origin.path, node)
        for path in changes.gone:
            self._require_writable_parent(path)
        count = len(changes.gone)
        for path, node in paced(changes.final.items(), self._check):
            if isinstance(node, File) and node.source != Source(layer, path):
                self._stage_file(path, node)
                count += 1
            elif isinstance(node, Directory) and self._is_new_or_moved(path, node):
                self._place_of(path)
                count += 1
        return count

    def _is_new_or_moved(self, path: Parts, folder: Directory) -> bool:
        """One that only leads to another mount is not made unless something is put into it."""
        return not folder.pinned and (path in self._changes.moved_folders or not self._changes.stays(path))

    def _require_unchanged(self, path: Parts, file: File) -> None:
        """Saving an append to an old version would undo what the host has written since."""
        self._check()
        status = self._folders.status(path)
        if status is None or version_of(status) != self._host.copies.actual(path, file.version):
            raise _changed_meanwhile(path)

    def _require_writable_parent(self, path: Parts) -> None:
        self._check()
        if self._folders.status(path) and not os.access(".", os.W_OK, dir_fd=self._folders.open(path[:-1])):
            raise OSError(errno.EACCES, f"{'/'.join(path)} is in a read-only folder")

    def _require_free(self, path: Parts, is_same_kind: Callable[[int], bool]) -> os.stat_result | None:
        """Gives the status of the host's entry at `path`, if that is of the same kind as the new one."""
        self._check()
        if STAGING_NAME.fullmatch(path[-1]):
            raise OSError(errno.EACCES, f"{'/'.join(path)} has a name that the sandbox keeps for itself")
        is_in_new_folder = self._place_of(path[:-1]) != path[:-1]
        status = None if is_in_new_folder else self._folders.status(path)
        if status is None or is_same_kind(status.st_mode):
            return status
        if path not in self._changes.found:
            raise OSError(errno.EEXIST, f"{'/'.join(path)} is taken by something that the sandbox does not show")
        if stat.S_ISDIR(status.st_mode) != self._changes.found[path]:
            raise _changed_meanwhile(path)
        if stat.S_ISDIR(status.st_mode):
            self._require_removable(path)
        return None

    def _require_removable(self, path: Parts) -> None:
        self._check()
        for child in [(*path, name) for name in os.listdir(self._folders.open(path))]:
            if child not in self._changes.found:
                raise OSError(errno.ENOTEMPTY, f"{'/'.join(path)} holds something that the sandbox does not show")
            if self._changes.found[child]:
                self._require_removable(child)

    def _new_path(self, destination: Parts) -> Parts:
        """In a staged folder, which is hidden already, an entry has its own name from the start."""
        place = self._place_of(destination[:-1])
        return self._staging.add(destination) if place == destination[:-1] else (*place, destination[-1])

    def _place_of(self, folder: Parts) -> Parts:
        """Stages the folder, unless the host has it."""
        if folder not in self._places:
            self._places[folder] = folder if self._require_free(folder, stat.S_ISDIR) else self._stage_folder(folder)
        return self._places[folder]

    def _stage_folder(self, path: Parts) -> Parts:
        staged = self._new_path(path)
        os.mkdir(staged[-1], dir_fd=self._folders.open(staged[:-1]))
        if (model := self._changes.moved_folders.get(path)) is not None:
            _copy_permissions(model, self._folders.open(staged))
        return staged

    def _stage_file(self, path: Parts, file: File) -> None:
        replaced = self._require_free(path, stat.S_ISREG)
        if replaced is not None and not os.access(path[-1], os.W_OK, dir_fd=self._folders.open(path[:-1])):
            raise OSError(errno.EACCES, f"{'/'.join(path)} is read-only")
        if replaced is not None:
            self._replaced_files.add(path)
        staged = self._new_path(path)
        if self._loses_its_old_name(path, file):
            depth = next(depth for depth in range(1, len(path) + 1) if path[:depth] in self._staging.waiting)
            self._only_copies.add(path[:depth])
        # A file that was only moved need not be copied.
        if file.source is not None and self._link(file.source.path, staged):
            return
        origin = self._folders.status(file.origin.path) if file.origin else None
        model = origin if origin is not None and stat.S_ISREG(origin.st_mode) else replaced
        flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if model is None else 0o600
        with open(os.open(staged[-1], flags, mode, dir_fd=self._folders.open(staged[:-1])), "wb") as target:
            if model is not None:
                _copy_permissions(model, target.fileno())
            started = monotonic()
            for chunk in self._content(file):
                self._check()
                target.write(chunk)
            self._copying_seconds += monotonic() - started

    def _loses_its_old_name(self, path: Parts, file: File) -> bool:
        """As in a swap, or when a log is moved aside for a new one. Any other old name is removed last."""
        old = file.source or (file.origin if file.copied else None)
        changes = self._changes
        return old is not None and old.path != path and (old.path in changes.final or old.path in changes.in_the_way)

    def _content(self, file: File) -> Iterator[bytes | memoryview]:
        if file.source is None:
            data = memoryview(file.data)
            yield from (data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES))
            return
        with self._host.file(file.source.path) as source:
            while chunk := os.read(source, _CHUNK_BYTES):
                yield chunk

    def _link(self, source: Parts, staged: Parts) -> bool:
        """Gives a file a second name, where the file system allows that."""
        with suppress(OSError):
            old, new = self._folders.open(source[:-1]), self._folders.open(staged[:-1])
            os.link(source[-1], staged[-1], src_dir_fd=old, dst_dir_fd=new, follow_symlinks=False)
            return True
        return False

    # Landing.

    def apply(self, check: Check = never_stop) -> None:
        """Lands what was staged. If `check` raises, or anything fails, only some of it has landed."""
        changes, waiting = self._changes, self._staging.waiting
        for path in self._only_copies:
            check()
            self._staging.protect(path)
        self._remove([path for path in changes.gone if path in changes.in_the_way], check)
        # Where a moved folder takes the place of one of the host's, and before any file goes in.
        for path, model in changes.moved_folders.items():
            if self._places.get(path) == path:
                check()
                _copy_permissions(model, self._folders.open(path))
        for path in sorted(waiting, key=lambda path: path not in self._only_copies):
            if self._uses_trash and path in self._replaced_files:
                with suppress(OSError):
                    self._link(path, self._staging.add_trash(path[:-1]))
            self._land(waiting[path], path, check)
            del waiting[path]
        # Last, so that a failure on the way loses no file that was moved.
        self._remove([path for path in changes.gone if path not in changes.in_the_way], check)

    def _land(self, staged: Parts, path: Parts, check: Check) -> None:
        check()
        try:
            self._folders.rename(staged, path)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            # Somebody else has made that folder meanwhile. It gets what both put there.
            for name in os.listdir(self._folders.open(staged)):
                self._land((*staged, name), (*path, name), check)
        # The emptied folder; or a link to the very file that it was to replace, which a rename leaves in place.
        remove_tree(self._folders, staged, never_stop)

    def _remove(self, paths: list[Parts], check: Check) -> None:
        for path in reversed(paths):
            check()
            if self._uses_trash and self._move_to_trash(path):
                continue
            try:
                (os.rmdir if self._changes.found[path] else os.unlink)(path[-1], dir_fd=self._folders.open(path[:-1]))
            except OSError as error:
                # A folder stays if it holds what the guest never saw.
                if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
                    raise

    def _move_to_trash(self, path: Parts) -> bool:
        """Takes only what `unlink` or `rmdir` would."""
        place = path[:-1]
        while place and not (self._changes.stays(place) and self._changes.found[place]):
            place = place[:-1]
        with suppress(OSError):
            status = self._folders.status(path)
            if status is None or stat.S_ISDIR(status.st_mode) != self._changes.found[path]:
                return False
            trash = self._staging.add_trash(place)
            if not (self._changes.found[path] and os.listdir(self._folders.open(path))):
                self._folders.rename(path, trash)
                return True
        return False

    def rebase(self, tree: Tree, layer: str) -> None:
        """After `apply`, for a run that another will follow: the host now holds these entries."""
        tree.found = {source: kind for source, kind in paced(tree.found.items()) if source.layer != layer}
        if isinstance(top := tree.mounts[layer], Directory):
            top.hidden.clear()
        with closing(OpenFolders(self._host)) as folders:
            for path, node in paced(self._changes.final.items()):
                if node.source != Source(layer, path):
                    if (status := folders.status(path)) is None:
                        continue
                    if isinstance(node, File):
                        node.data, node.origin, node.copied = b"", Source(layer, path), False
                        node.source_size, node.modified_ns = status.st_size, status.st_mtime_ns
                        node.version = version_of(status)
                node.source, node.counted = Source(layer, path), False
                tree.found[node.source] = isinstance(node, Directory)
                if isinstance(node, Directory):
                    node.hidden.clear()


def _changed_meanwhile(path: Parts) -> OSError:
    return OSError(errno.ESTALE, f"{'/'.join(path)} was changed outside the sandbox meanwhile")


def _copy_permissions(model: os.stat_result, descriptor: int) -> None:
    # Only what differs, since a confined worker must ask its parent for each change.
    status = os.fstat(descriptor)
    # Apart, because who may not give a file away may still set its group.
    if status.st_gid != model.st_gid:
        with suppress(PermissionError):
            os.fchown(descriptor, -1, model.st_gid)
    if status.st_uid != model.st_uid:
        with suppress(PermissionError):
            os.fchown(descriptor, model.st_uid, -1)
    # What the guest wrote must not become set-user-ID.
    os.fchmod(descriptor, model.st_mode & (0o7777 if stat.S_ISDIR(model.st_mode) else 0o777))
