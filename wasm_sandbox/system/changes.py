"""What a run changed in a read-write mount: the entries that it leaves there, and the host's entries that must go."""

from __future__ import annotations

import errno
import os

from .._util.pacing import Check, paced
from .host_folder import STAGING_NAME, HostFolder
from .layers import Parts
from .leftovers import remove_leftovers
from .nodes import Directory, File, Source
from .tree import Tree, walk

# One call moves a folder in the guest, but the host moves it entry by entry.
MAX_MOVED_ENTRIES = 10_000


class Changes:
    def __init__(self, tree: Tree, layer: str, host: HostFolder, check: Check) -> None:
        """Raises OSError if a folder cannot be moved. `check` is called all along, and raises to stop this."""
        self._check = check
        # Each entry that the guest made or looked at, where it is at the end. Parents come first.
        self.final: dict[Parts, File | Directory] = {}
        # By destination, the status of each moved folder.
        self.moved_folders: dict[Parts, os.stat_result] = {}
        self._collect(tree, layer, host)
        # The host's entries that the guest came across, and whether each is a folder.
        self.found = {source.path: kind for source, kind in paced(tree.found.items(), check) if source.layer == layer}
        # Those of them that must go, parents first.
        self.gone = sorted(path for path in paced(self.found, check) if not self.stays(path))
        # Those that must go first, since they or a folder above them have a name that something else takes.
        self.in_the_way: set[Parts] = set()
        for path in paced(self.gone, check):
            if path in self.final or path[:-1] in self.in_the_way:
                self.in_the_way.add(path)

    def stays(self, path: Parts) -> bool:
        """Whether the host's entry at `path` is still of the right kind at the end."""
        node = self.final.get(path)
        return (
            node is not None and path in self.found and (node.pinned or isinstance(node, Directory) == self.found[path])
        )

    def _collect(self, tree: Tree, layer: str, host: HostFolder) -> None:
        top = tree.mounts[layer]
        if isinstance(top, File):
            self.final[host.top] = top
            return
        room = MAX_MOVED_ENTRIES
        for path, node in walk(top, self._check):
            self.final[path] = node
            if isinstance(node, Directory) and node.source is not None and node.source != Source(layer, path):
                old = node.source.path
                self.moved_folders[path], names = self._look_into(host, old)
                if (room := room - len(names)) < 0:
                    reason = f"the folders that it moved hold more than {MAX_MOVED_ENTRIES:,} entries"
                    raise OSError(errno.E2BIG, reason)
                # All that is in a moved folder moves too. The walk comes to these entries next.
                for name in tree.names(node):
                    self._check()
                    tree.child(node, name)
                if any(Source(layer, (*old, name)) not in tree.found for name in names):
                    reason = "it holds something that the sandbox does not show, such as a link"
                    raise OSError(errno.ENOTEMPTY, f"{'/'.join(old)} cannot be moved, as {reason}")

    def _look_into(self, host: HostFolder, path: Parts) -> tuple[os.stat_result, list[str]]:
        """The status of a folder that is to move, and the names in it."""
        with host.folder(path) as folder:
            if not os.access(".", os.W_OK, dir_fd=folder):
                raise OSError(errno.EACCES, f"{'/'.join(path)} is read-only")
            names = os.listdir(folder)
            if any(map(STAGING_NAME.fullmatch, names)):
                remove_leftovers(host, [path], self._check)
                names = os.listdir(folder)
            return os.fstat(folder), names
