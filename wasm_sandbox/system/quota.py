from __future__ import annotations

import errno
from dataclasses import dataclass
from typing import Literal

from .nodes import failure

MIN_ENTRIES = 10_000
BYTES_PER_ENTRY = 4096


@dataclass
class Quota:
    file_bytes: int
    open_files: int
    used_bytes: int = 0
    used_entries: int = 0
    used_descriptors: int = 0
    # The limit that last refused something, for the run's error text.
    reached: Literal["file_bytes", "entries", "open_files"] | None = None

    @property
    def entries(self) -> int:
        return max(MIN_ENTRIES, self.file_bytes // BYTES_PER_ENTRY)

    def add_bytes(self, size: int) -> None:
        if size > 0 and self.used_bytes + size > self.file_bytes:
            self.reached = "file_bytes"
            raise failure(errno.ENOSPC)
        self.used_bytes += size

    def add_entry(self) -> None:
        if self.used_entries >= self.entries:
            self.reached = "entries"
            raise failure(errno.ENOSPC)
        self.used_entries += 1

    def require_descriptor(self) -> None:
        if self.used_descriptors >= self.open_files:
            self.reached = "open_files"
            raise failure(errno.EMFILE)
