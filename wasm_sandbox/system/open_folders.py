"""For work on many entries of a host folder, which would otherwise open its way down from the top for each one."""

from __future__ import annotations

import os

from .._util import real
from .host_folder import INVISIBLE, HostFolder, open_inner_folder
from .layers import Parts

_KEPT_OPEN = 4


class OpenFolders:
    """Keeps the folders that were used last open."""

    def __init__(self, host: HostFolder) -> None:
        self._host = host
        # The one that was used last comes last.
        self._descriptors: dict[Parts, int] = {}

    def open(self, path: Parts) -> int:
        """The descriptor is good until three other folders have been opened."""
        if (descriptor := self._descriptors.pop(path, None)) is None:
            descriptor = self._open_anew(path)
        self._descriptors[path] = descriptor
        if len(self._descriptors) > _KEPT_OPEN:
            real.close(self._descriptors.pop(next(iter(self._descriptors))))
        return descriptor

    def _open_anew(self, path: Parts) -> int:
        if path and path[:-1] in self._descriptors:
            return open_inner_folder(self.open(path[:-1]), path[-1])
        with self._host.folder(path) as descriptor:
            return os.dup(descriptor)

    def status(self, path: Parts) -> os.stat_result | None:
        """Of whatever has that name, visible or not."""
        try:
            parent = self.open(path[:-1])
            return os.stat(path[-1], dir_fd=parent, follow_symlinks=False) if path else os.fstat(parent)
        except OSError as error:
            if error.errno in INVISIBLE:
                return None
            raise

    def rename(self, old: Parts, new: Parts) -> None:
        os.replace(old[-1], new[-1], src_dir_fd=self.open(old[:-1]), dst_dir_fd=self.open(new[:-1]))

    def close(self) -> None:
        while self._descriptors:
            real.close(self._descriptors.popitem()[1])
