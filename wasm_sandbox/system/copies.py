"""Lets a copy of a mounted file, with another inode and other times, stand for the file that a guest knew."""

from __future__ import annotations

from collections.abc import Callable

from .host_io import Diverged
from .layers import Parts, Version, is_host_version

# How much is hashed in one go. A guest chooses the files, and nothing interrupts it.
MAX_HASHED_BYTES = 256 << 20
MAX_HASHED_FILES = 4096
DIGEST_BYTES = 16
CHANGED = "a mounted file or folder has changed"


class HashBudget:
    def __init__(self) -> None:
        self._bytes = MAX_HASHED_BYTES
        self._files = MAX_HASHED_FILES

    def take(self, size: int) -> bool:
        if size > self._bytes or not self._files:
            return False
        self._bytes -= size
        self._files -= 1
        return True


class Copies:
    """For one run and one mount. A file's *actual* version is the host's, and its *known* version is the tree's."""

    def __init__(self) -> None:
        # Whether any file is known by another version than its own.
        self.is_in_use = False
        # The files that an earlier run left open, with the digest of each version's content, if it has one.
        self._left_open: dict[Parts, dict[Version, str]] = {}
        # The actual and the known version of each file, when it was last looked at.
        self._versions: dict[Parts, tuple[Version, Version]] = {}

    def note_open(self, path: Parts, version: Version, digest: str) -> None:
        self._left_open.setdefault(path, {})[version] = digest

    def known(self, path: Parts, actual: Version, digest_of: Callable[[Parts, Version], bytes]) -> Version:
        """Only a run's first look at a file can take it for a copy. Any change after that is a change."""
        if (last := self._versions.get(path)) is not None and last[0] == actual:
            return last[1]
        known = actual
        if last is None and actual not in (versions := self._left_open.get(path, {})):
            size = actual[1]
            alike = {digest: old for old, digest in versions.items() if is_host_version(old) and old[1] == size}
            alike.pop("", None)
            if alike and size <= MAX_HASHED_BYTES:
                known = alike.get(digest_of(path, actual).hex(), actual)
        self._set(path, actual, known)
        return known

    def replay_as(self, path: Parts, recorded: Version, before: tuple[Version, Version] | None) -> None:
        """Takes a journal's word for a file's version. `before` is what `last_look` gave before this look."""
        actual, known = self._versions[path]
        has_changed_meanwhile = before is not None and before[1] == recorded and before[0] != actual
        # The journal does not hold what earlier runs read from an open file, so only its digest can vouch for that.
        if has_changed_meanwhile or (recorded != known and recorded in self._left_open.get(path, ())):
            raise Diverged(CHANGED)
        self._set(path, actual, recorded)

    def last_look(self, path: Parts) -> tuple[Version, Version] | None:
        """The actual version and the known one."""
        return self._versions.get(path)

    def actual(self, path: Parts, known: Version) -> Version:
        last = self._versions.get(path)
        return last[0] if last is not None and last[1] == known else known

    def _set(self, path: Parts, actual: Version, known: Version) -> None:
        self._versions[path] = actual, known
        self.is_in_use |= actual != known
