"""A file or folder of the host that a confined worker may use."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Grant(NamedTuple):
    # With no link in it.
    path: str
    # `list` shows the names in a folder, and no content.
    access: Literal["list", "read", "write"]
    # Landlock's rule is on the inode. So when another takes that path, a run needs another worker.
    device: int
    inode: int
