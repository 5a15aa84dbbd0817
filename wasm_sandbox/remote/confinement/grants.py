"""What a worker needs of the host's files for a run's mounts."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator

from ...mount import Mount
from ..protocol.grant import Grant

Grants = frozenset[Grant]


def grants_for(mounts: Iterable[Mount]) -> Grants:
    return frozenset(grant for mount in mounts for grant in _grants_for(mount))


def _grants_for(mount: Mount) -> Iterator[Grant]:
    path = os.path.realpath(mount.host_path)
    try:
        status, around = os.stat(path), os.stat(folder := os.path.dirname(path))
    except OSError:
        return  # the run says what is wrong with it
    if stat.S_ISDIR(status.st_mode):
        yield Grant(path, "write" if mount.mode == "rw" else "read", status.st_dev, status.st_ino)
    elif mount.mode == "rw":
        # A file is saved by renaming a new one onto it, which Landlock allows only for a whole folder.
        yield Grant(folder, "write", around.st_dev, around.st_ino)
    else:
        yield Grant(path, "read", status.st_dev, status.st_ino)
        # A file is opened by way of its folder.
        yield Grant(folder, "list", around.st_dev, around.st_ino)


def still_holds(grant: Grant) -> bool:
    """In a worker that has just been confined: whether its rule is on the inode that the grant names.

    The number alone would not tell, since a file system gives that of a deleted file to a later one.
    """
    try:
        descriptor = os.open(grant.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:
        return False
    try:
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    return (status.st_dev, status.st_ino) == (grant.device, grant.inode)


def writable_folders(grants: Iterable[Grant]) -> list[str]:
    return [grant.path for grant in grants if grant.access == "write"]
