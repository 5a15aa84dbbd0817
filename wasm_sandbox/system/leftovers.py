"""Removes the staged entries of commits whose process was killed, and leaves alone those of commits under way."""

from __future__ import annotations

import json
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

from .._util.file_locks import try_lock
from .._util.logs import logger
from .._util.pacing import Check
from .host_folder import STAGING_NAME, HostFolder
from .layers import Parts
from .open_folders import OpenFolders
from .staging import LEDGER_SUFFIX, MOVED_SUFFIX, discard, new_stem

# Where no lock tells whether its writer is alive, an entry counts as left over at this age.
ABANDONED_SECONDS = 3600
# Every run with an `rw` mount searches its top folder, so the search must be cheap even if that is huge.
_MOST_SEARCHED_AT_TOP = 10_000
_MAX_LINE_BYTES = 1 << 16


def remove_leftovers(host: HostFolder, suspects: Iterable[Parts], check: Check) -> None:
    """Searches the top of the mount and the `suspects`, and follows the ledgers that it finds there.

    What cannot be removed is passed over: it is hidden anyway, and no fault of this run.
    """
    with closing(OpenFolders(host)) as folders:
        sweep = _Sweep(folders, check)
        suspects = set(suspects)
        for folder in sorted({(), *suspects}):
            with suppress(OSError):
                sweep.search(folder, None if folder in suspects else _MOST_SEARCHED_AT_TOP)


class _Sweep:
    def __init__(self, folders: OpenFolders, check: Check) -> None:
        self._folders = folders
        self._check = check
        # The stems of the commits that are known to be under way.
        self._live: set[str] = set()

    def search(self, folder: Parts, most_others: int | None) -> None:
        found = list(self._staging_names(folder, most_others))
        for name, stem in found:
            if name.endswith(LEDGER_SUFFIX):
                with suppress(OSError):
                    self._follow_ledger(folder, stem)
        for name, stem in found:
            if not name.endswith(LEDGER_SUFFIX) and stem not in self._live:
                with suppress(OSError):
                    self._discard_if_old((*folder, name), is_first_releases=name == stem)

    def _staging_names(self, folder: Parts, most_others: int | None = None) -> Iterator[tuple[str, str]]:
        """Each with its stem."""
        others = 0
        with os.scandir(self._folders.open(folder)) as entries:
            for entry in entries:
                self._check()
                if match := STAGING_NAME.fullmatch(entry.name):
                    yield entry.name, match["stem"]
                elif (others := others + 1) == most_others:
                    return

    def _follow_ledger(self, top: Parts, stem: str) -> None:
        name, flags = stem + LEDGER_SUFFIX, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        status = self._folders.status((*top, name))
        if status is None or not stat.S_ISREG(status.st_mode):
            return
        with open(os.open(name, flags, dir_fd=self._folders.open(top)), "rb") as ledger:
            lock = try_lock(ledger.fileno())
            if lock == "busy" or (lock == "unsupported" and not _is_old(status.st_ctime)):
                self._live.add(stem)
                return
            while line := ledger.readline(_MAX_LINE_BYTES):
                self._check()
                if (listed := _folder_in(line)) is not None:
                    self._discard_all((*top, *listed), stem)
            os.unlink(name, dir_fd=self._folders.open(top))
        if status.st_size:
            logger().warning("Removed a run's staging from a mount. If it was killed, it may have saved only a part")

    def _discard_all(self, folder: Parts, stem: str) -> None:
        if (status := self._folders.status(folder)) is not None and stat.S_ISDIR(status.st_mode):
            for name, _ in list(self._staging_names(folder)):
                if name.startswith(f"{stem}-"):
                    discard(self._folders, (*folder, name), self._check)

    def _discard_if_old(self, path: Parts, *, is_first_releases: bool) -> None:
        self._check()
        status = self._folders.status(path)
        if status is None or (is_first_releases and not stat.S_ISREG(status.st_mode)):
            return
        # A moved file keeps its time of change however lately it was staged. That release staged one as a second link.
        is_written_anew = is_first_releases and status.st_nlink == 1
        if not _is_old(status.st_mtime if is_written_anew else status.st_ctime):
            return
        if stat.S_ISDIR(status.st_mode) and not path[-1].endswith(MOVED_SUFFIX):
            # Should its writer be alive after all, it must fail, and not put a half-emptied folder in place.
            taken = (*path[:-1], f"{new_stem()}-0")
            self._folders.rename(path, taken)
            path = taken
        discard(self._folders, path, self._check)


def _is_old(moment: float) -> bool:
    return time.time() - moment > ABANDONED_SECONDS


def _folder_in(line: bytes) -> Parts | None:
    """None for a blank or torn line, or for anything else that is no path inside the mount."""
    with suppress(ValueError, RecursionError):
        names = json.loads(line)
        if isinstance(names, list) and all(isinstance(name, str) and _is_name(name) for name in names):
            return tuple(names)
    return None


def _is_name(text: str) -> bool:
    return text not in ("", ".", "..") and not {*b"/\0"} & {*text.encode()}
