from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import Literal

from .errors import UsageError
from .system.bounds import MAX_DEPTH, MAX_NAME_BYTES

_RESERVED = ("python", "runner", "packages")


@dataclass(frozen=True)
class Mount:
    """A folder or file of the host, shown to the code at `guest_path`.

    `ro` is read-only, `overlay` keeps writes in memory, and `rw` writes them to the host when a run ends `ok`.
    """

    host_path: str | os.PathLike[str]
    guest_path: str
    mode: Literal["ro", "overlay", "rw"] = "ro"

    def __post_init__(self) -> None:
        if not isinstance(self.host_path, str | os.PathLike) or not os.fspath(self.host_path):
            raise UsageError(f"A mount's host_path must be a path, not {self.host_path!r}")
        if (mode := str(self.mode).lower()) not in ("ro", "overlay", "rw"):
            raise UsageError(f"A mount's mode is ro, overlay or rw, not {self.mode!r}")
        parts = [part for part in posixpath.normpath(posixpath.join("/work", str(self.guest_path))).split("/") if part]
        sound = all(part.isprintable() and len(part.encode()) <= MAX_NAME_BYTES for part in parts)
        if not self.guest_path or not sound or not 0 < len(parts) < MAX_DEPTH or parts[0] in _RESERVED:
            raise UsageError(f"Nothing can be mounted at {self.guest_path!r}. Use a path such as /data")
        object.__setattr__(self, "host_path", os.path.abspath(os.path.expanduser(self.host_path)))
        object.__setattr__(self, "guest_path", "/" + "/".join(parts))
        object.__setattr__(self, "mode", mode)


def index_mounts(mounts: Iterable[Mount]) -> dict[str, Mount]:
    """By guest path."""
    index: dict[str, Mount] = {}
    if not isinstance(mounts, Iterable):
        raise UsageError("mounts must be a list of Mounts")
    for mount in mounts:
        if not isinstance(mount, Mount):
            raise UsageError(f"mounts must be a list of Mounts, not of {type(mount).__name__}")
        if os.open not in os.supports_dir_fd:
            raise UsageError("Mounts cannot be made safe on this system. Use files= instead")
        if not (os.path.isdir(mount.host_path) or os.path.isfile(mount.host_path)):
            raise UsageError(f"Cannot mount {mount.host_path}: there is no such folder or file")
        if not os.path.isdir(mount.host_path) and mount.guest_path in ("/work", "/tmp"):
            raise UsageError(f"A file's guest_path includes its name, as in {mount.guest_path}/data.csv")
        if index.setdefault(mount.guest_path, mount) is not mount:
            raise UsageError(f"Two mounts are at {mount.guest_path}")
    check_writes(index)
    return index


def check_writes(mounts: Mapping[str, Mount], files: Iterable[str] = ()) -> None:
    """Refuses what would make a commit destroy files. `files` are paths relative to /work."""
    for outer, inner in permutations([mount for mount in mounts.values() if mount.mode == "rw"], 2):
        if _holds(Path(outer.host_path), Path(os.path.realpath(inner.host_path))):
            raise UsageError(f"The rw mounts at {outer.guest_path} and {inner.guest_path} overlap on the host")
    for name in files:
        innermost = max((path for path in mounts if f"/work/{name}/".startswith(f"{path}/")), key=len, default=None)
        if innermost and mounts[innermost].mode == "rw":
            raise UsageError(f"files[{name!r}] is in the rw mount at {innermost}, so it would be written to the host")


def _holds(outer: Path, inner: Path) -> bool:
    """By identity, since one folder can have several names."""
    return outer.exists() and any(path.exists() and path.samefile(outer) for path in (inner, *inner.parents))
