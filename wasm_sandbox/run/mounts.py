"""The mounts of one run."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from .._util.deadline import Deadline, Stopped
from ..errors import UsageError
from ..guests.outcome import Outcome, interrupted
from ..limits import Limits
from ..mount import Mount
from ..system.commit import Commit
from ..system.files import Descriptor
from ..system.host_folder import HostFolder
from ..system.host_io import HostIO
from ..system.nodes import File
from ..system.system import System
from ..system.tree import MountKind


class Mounts:
    def __init__(self, mounts: Mapping[str, Mount], io: HostIO, for_one_run: Collection[Mount]) -> None:
        self._mounts = sorted(mounts.items())
        self.kinds: dict[str, MountKind] = {}
        self._folders: dict[str, HostFolder] = {}
        self._writable: dict[str, HostFolder] = {}
        self._applied: dict[str, Commit] = {}
        for path, mount in self._mounts:
            with _explained(mount):
                folder = HostFolder(str(mount.host_path), io.record_read, writable=mount.mode == "rw")
            # A session's own overlay may move with it to another machine.
            is_bound = mount.mode == "rw" or mount in for_one_run
            place = hashlib.sha256(os.fsencode(mount.host_path)).hexdigest()[:16] if is_bound else ""
            self._folders[path], self.kinds[path] = folder, MountKind(mount.mode, folder.top, place)
            if mount.mode == "rw":
                self._writable[path] = folder

    def attach(self, system: System) -> None:
        self._tree = system.state.tree
        system.layers.update(self._folders)
        for path, mount in self._mounts:
            with _explained(mount):
                self._tree.mount(path, self.kinds[path])

    def rebase(self, system: System) -> None:
        """Lets the next run go on from what was saved, with the files that are open."""
        opened = [item for item in system.handles.resources.values() if isinstance(item, Descriptor)]
        current = [
            (item, item.node) for item in opened if isinstance(item.node, File) and item.version == item.node.version
        ]
        for path, commit in self._applied.items():
            commit.rebase(self._tree, path)
        for descriptor, file in current:
            descriptor.version = file.version

    def settle(self, outcome: Outcome, deadline: Deadline, limits: Limits) -> Outcome:
        """Writes to the host if the run ended well."""
        if outcome.status != "ok" or not self._writable:
            return outcome
        saved = "none was"
        try:
            with ExitStack() as clean_up:
                commits = {
                    path: Commit(self._tree, path, folder, clean_up, deadline.check)
                    for path, folder in self._writable.items()
                }
                saved = "only some were"
                for path, commit in commits.items():
                    commit.apply()
                    self._applied[path] = commit
        except Stopped as stop:
            return interrupted(stop, limits, memory_is_full=False)
        except OSError as error:
            text = f"The code ran, but of its changes to mounted files {saved} saved: {error.strerror}"
            return Outcome("error", text, 1, can_continue=False)
        return outcome


@contextmanager
def _explained(mount: Mount) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot mount {mount.host_path} at {mount.guest_path}: {error.strerror}") from None
