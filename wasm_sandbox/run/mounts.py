"""The mounts of one run."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from .._util.deadline import Deadline
from ..errors import UsageError
from ..guests.outcome import Outcome
from ..limits import Limits
from ..mount import Mount
from ..system.commit import Commit
from ..system.copies import CHANGED, DIGEST_BYTES, HashBudget
from ..system.files import Descriptor
from ..system.host_folder import HostFolder
from ..system.host_io import Diverged, HostIO
from ..system.layers import Parts, is_host_version
from ..system.live_io import LiveIO
from ..system.nodes import Directory, File, Source
from ..system.system import System
from ..system.tree import MountKind, Tree, walk
from .write_back import sweep, write_back

_NO_DIGEST = bytes(DIGEST_BYTES)


class Mounts:
    def __init__(self, mounts: Mapping[str, Mount], io: HostIO, for_one_run: Collection[Mount]) -> None:
        self._mounts = sorted(mounts.items())
        self._io = io
        self.kinds: dict[str, MountKind] = {}
        # What a session's state must say of a mount for the run to go on with it. `attach` fills this in.
        self.kinds_to_keep: dict[str, MountKind] = {}
        self._folders: dict[str, HostFolder] = {}
        self._writable: dict[str, HostFolder] = {}
        self._applied: dict[str, Commit] = {}
        for path, mount in self._mounts:
            with _explained(mount):
                folder = HostFolder(str(mount.host_path), io, writable=mount.mode == "rw")
            # A session's own overlay may move with it to another machine.
            is_bound = mount.mode == "rw" or mount in for_one_run
            place = hashlib.sha256(os.fsencode(mount.host_path)).hexdigest()[:16] if is_bound else ""
            self._folders[path], self.kinds[path] = folder, MountKind(mount.mode, folder.top, place)
            if mount.mode == "rw":
                self._writable[path] = folder

    def remove_leftovers(self, deadline: Deadline) -> None:
        """Before the guest looks, since removing a staged link changes the version of the file that it leads to."""
        sweep(self._writable.values(), deadline)

    def attach(self, system: System) -> None:
        for path, kind in self.kinds.items():
            # A replay keeps what its run kept, wherever the folder is now.
            self.kinds_to_keep[path] = kind._replace(place=self._io.record_place(kind.place))
        self._tree = system.state.tree
        for path in self._writable:
            if self.kinds_to_keep[path] != self.kinds[path] and _has_unsaved_changes(self._tree, path):
                raise Diverged(f"an earlier run's changes to {path} wait to be saved to another folder")
        system.layers.update(self._folders)
        for _, file in _open_files(system):
            if file.source is not None and (folder := self._folders.get(file.source.layer)):
                folder.copies.note_open(file.source.path, file.version, file.digest)
        for path, mount in self._mounts:
            with _explained(mount):
                self._tree.mount(path, self.kinds[path])
        self._tree.kinds |= self.kinds

    def digest_contents(self) -> bytes:
        """For a run that pauses: a digest for each file that it came across, of which it may have read only a part."""
        files, budget = self._take_seen(), HashBudget()
        return b"".join(_digest(folder, path, budget) or _NO_DIGEST for folder, path in files)

    def check_contents(self, digests: bytes) -> None:
        """For a replay, at the point where `digest_contents` gave these."""
        files, budget = self._take_seen(), HashBudget()
        if len(digests) != len(files) * DIGEST_BYTES:
            raise Diverged(CHANGED)
        for index, (folder, path) in enumerate(files):
            recorded = digests[index * DIGEST_BYTES : (index + 1) * DIGEST_BYTES]
            if recorded != _NO_DIGEST and recorded != _digest(folder, path, budget):
                raise Diverged(CHANGED)

    def _take_seen(self) -> list[tuple[HostFolder, Parts]]:
        """Those that were read come first, in case the budget runs out."""
        files = [(folder, path) for folder in self._folders.values() for path in folder.seen]
        files.sort(key=lambda file: not file[0].seen[file[1]])
        for folder in self._folders.values():
            folder.seen.clear()
        return files

    def rebase(self, system: System) -> None:
        """Lets the next run go on from what was saved, with the files that are open."""
        current = _open_files(system)
        opened = dict.fromkeys(file for _, file in current)
        if any(folder.copies.is_in_use for folder in self._folders.values()):
            self._adopt_copies(opened)
        for path, commit in self._applied.items():
            commit.rebase(self._tree, path)
        for descriptor, file in current:
            descriptor.version = file.version
        self._digest_open_files(opened)

    def _adopt_copies(self, opened: Collection[File]) -> None:
        """Gives each file its version on this host, so that the next run need not compare it again."""
        tops = [self._tree.mounts[path] for path in self._folders]
        inside = (node for top in tops if isinstance(top, Directory) for _, node in walk(top))
        for node in {*opened, *tops, *inside}:
            source = (node.source or node.origin) if isinstance(node, File) else None
            if isinstance(node, File) and source and (folder := self._folders.get(source.layer)):
                node.version = folder.copies.actual(source.path, node.version)

    def _digest_open_files(self, opened: Collection[File]) -> None:
        """So that the session can read on from a copy. An `rw` mount stays with its folder."""
        budget = HashBudget()
        for file in opened:
            source = file.source
            if file.digest or source is None or source.layer in self._writable or source.layer not in self._folders:
                continue
            if is_host_version(file.version) and budget.take(max(file.version[1], 0)):
                file.digest = self._folders[source.layer].digest(source.path, file.version).hex()

    def settle(self, outcome: Outcome, deadline: Deadline, limits: Limits) -> Outcome:
        """Writes to the host if the run ended well."""
        sweep([folder for folder in self._writable.values() if folder.folders_with_staging], deadline)
        if outcome.status != "ok" or not self._writable:
            return outcome
        for folder in self._writable.values():
            # A replay saves nothing, so the journal must not hold what saving looks at.
            folder.report_to(LiveIO(deadline, limits))
        saved = write_back(self._tree, self._writable, deadline, limits)
        if isinstance(saved, Outcome):
            return saved
        self._applied = saved
        return outcome


def _open_files(system: System) -> list[tuple[Descriptor, File]]:
    """Leaves out the descriptors of a version that is gone."""
    opened = (item for item in system.handles.resources.values() if isinstance(item, Descriptor))
    return [(item, item.node) for item in opened if isinstance(item.node, File) and item.version == item.node.version]


def _has_unsaved_changes(tree: Tree, layer: str) -> bool:
    if (top := tree.mounts.get(layer)) is None:
        return False
    nodes = [(tree.kinds[layer].top, top), *(walk(top) if isinstance(top, Directory) else ())]
    return any(
        node.source != Source(layer, path) or (isinstance(node, Directory) and node.hidden) for path, node in nodes
    )


def _digest(folder: HostFolder, path: Parts, budget: HashBudget) -> bytes:
    look = folder.copies.last_look(path)
    return folder.digest(path, look[0]) if look and budget.take(look[0][1]) else b""


@contextmanager
def _explained(mount: Mount) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot mount {mount.host_path} at {mount.guest_path}: {error.strerror}") from None
