"""The hidden entries in which new content waits to land, and old content to be freed. docs/formats.md has their names.

A ledger at the top of the mount lists the folders that hold them. Its writer keeps it locked, so whoever finds it
unlocked knows that the writer is gone, and where to clean up (`leftovers.py`).
"""

from __future__ import annotations

import errno
import json
import os
import stat
from contextlib import suppress

from .._util import real
from .._util.deadline import Stopped
from .._util.file_locks import try_lock, unlock
from .._util.logs import logger
from .._util.pacing import Check
from .bounds import MAX_DEPTH
from .host_folder import STAGING_PREFIX
from .layers import Parts
from .nodes import failure
from .open_folders import OpenFolders

LEDGER_SUFFIX = ".lock"
# Marks an entry that may hold the only copy of a file that was moved. It is never removed.
MOVED_SUFFIX = ".moved"
_LEDGER_TRIES = 5


def new_stem() -> str:
    """How all the names of one commit start."""
    return STAGING_PREFIX + os.urandom(8).hex()


class Staging:
    def __init__(self, folders: OpenFolders) -> None:
        self._folders = folders
        self._stem = new_stem()
        self._ledger: int | None = None
        self._listed_folders: set[Parts] = set()
        self._count = 0
        self._trash: list[Parts] = []
        # By destination, where each entry waits.
        self.waiting: dict[Parts, Parts] = {}

    def add(self, destination: Parts) -> Parts:
        """Gives the path at which to make the entry. That is beside its destination, so on the same file system."""
        self.waiting[destination] = self._new_path(destination[:-1])
        return self.waiting[destination]

    def add_trash(self, folder: Parts) -> Parts:
        """Gives a path in that folder for something that is to be removed at `close`."""
        self._trash.append(self._new_path(folder))
        return self._trash[-1]

    def _new_path(self, folder: Parts) -> Parts:
        if not self._listed_folders and self._ledger is None:
            self._start_ledger()
        if self._ledger is not None and folder not in self._listed_folders:
            # A full disk must not stop a move or a removal. The line end comes first, in case the last line is torn.
            with suppress(OSError):
                os.write(self._ledger, b"\n" + json.dumps(folder).encode())
        self._listed_folders.add(folder)
        self._count += 1
        return (*folder, f"{self._stem}-{self._count}")

    def _start_ledger(self) -> None:
        """The top of a mount may be read-only. Without a ledger, leftovers are told by their age."""
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with suppress(OSError):
            for _ in range(_LEDGER_TRIES):
                ledger = os.open(self._stem + LEDGER_SUFFIX, flags, 0o666, dir_fd=self._folders.open(()))
                # Until it is locked, another run may take it for a leftover and remove it.
                if try_lock(ledger) != "busy" and os.fstat(ledger).st_nlink:
                    self._ledger = ledger
                    return
                real.close(ledger)
                self._stem = new_stem()

    def protect(self, destination: Parts) -> None:
        """Call it before the old name of a file that waits there is removed or replaced."""
        old = self.waiting[destination]
        new = (*old[:-1], old[-1] + MOVED_SUFFIX)
        self._folders.rename(old, new)
        self.waiting[destination] = new

    def close(self, check: Check) -> None:
        """Discards what still waits, and the trash. If that is cut short, the ledger stays for a later run."""
        try:
            moved_first = sorted(self.waiting.values(), key=lambda path: not path[-1].endswith(MOVED_SUFFIX))
            for path in (*moved_first, *self._trash):
                discard(self._folders, path, check)
            if self._ledger is not None:
                os.unlink(self._stem + LEDGER_SUFFIX, dir_fd=self._folders.open(()))
        except (OSError, Stopped) as cause:
            logger().warning("Staging files stay in a mount until a later run removes them: %r", cause)
        finally:
            if self._ledger is not None:
                unlock(self._ledger)
                real.close(self._ledger)


def discard(folders: OpenFolders, path: Parts, check: Check) -> None:
    """Removes a staged entry, or gives it a visible name if it may hold the only copy of something."""
    if not path[-1].endswith(MOVED_SUFFIX):
        return remove_tree(folders, path, check)
    recovered = (*path[:-1], "recovered-" + path[-1].removeprefix(STAGING_PREFIX).removesuffix(MOVED_SUFFIX))
    with suppress(FileNotFoundError):
        folders.rename(path, recovered)
        logger().warning("A move in a mount was cut off. What was being moved is now at %a", "/".join(recovered))


def remove_tree(folders: OpenFolders, path: Parts, check: Check) -> None:
    check()
    if len(path) > 2 * MAX_DEPTH:
        raise failure(errno.ENAMETOOLONG)
    if (status := folders.status(path)) is None:
        return
    if stat.S_ISDIR(status.st_mode):
        for name in os.listdir(folders.open(path)):
            remove_tree(folders, (*path, name), check)
    with suppress(FileNotFoundError):
        (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(path[-1], dir_fd=folders.open(path[:-1]))
