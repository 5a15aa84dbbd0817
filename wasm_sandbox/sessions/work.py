"""The files in a snapshot's /work, read and changed with no guest."""

from __future__ import annotations

import errno
from dataclasses import replace
from functools import partial

from .._util.deadline import Deadline
from ..errors import NoSuchFile, UsageError
from ..limits import Limits, size_text
from ..run.start import Paused
from ..system.frozen import NO_PARENT, Frozen, freeze, thaw
from ..system.live_io import LiveIO
from ..system.system import System
from ..system.tree import MountKind
from .snapshot import Snapshot


def _paths(frozen: Frozen) -> list[str | None]:
    """Of each node. None for what was removed while it was open."""
    paths: list[str | None] = [""]
    for node in frozen.layout.nodes[1:]:
        above = None if node.parent == NO_PARENT else paths[node.parent]
        paths.append(None if above is None else f"{above}/{node.name}")
    return paths


def _mounts(frozen: Frozen | None) -> dict[str, MountKind]:
    pairs = zip(_paths(frozen), frozen.layout.nodes, strict=True) if frozen else ()
    return {path: node.mount for path, node in pairs if path and node.mount}


def _work_files(frozen: Frozen | None) -> dict[str, bytes]:
    """The plain files that the session itself holds. Those of mounts are the host's."""
    if frozen is None:
        return {}
    in_mounts = tuple(f"{path}/" for path in _mounts(frozen) if path != "/work")
    return {
        path.removeprefix("/work/"): frozen.contents[index if node.same_as is None else node.same_as]
        for index, (path, node) in enumerate(zip(_paths(frozen), frozen.layout.nodes, strict=True))
        if path and path.startswith("/work/") and not f"{path}/".startswith(in_mounts)
        if not node.is_directory and node.kind == "file" and node.source is None
    }


def files_in(snapshot: Snapshot) -> dict[str, bytes]:
    """A paused run's are shown as they stood when it paused."""
    files = _work_files(snapshot.system)
    if snapshot.paused is not None:
        for path in snapshot.paused.removed:
            files.pop(path, None)
        files |= snapshot.paused.written
    return files


def with_changes_to_files(paused: Paused, before: Frozen | None, after: Frozen | None) -> Paused:
    old, new = _work_files(before), _work_files(after)
    written = {path: content for path, content in new.items() if old.get(path) != content}
    return paused._replace(written=written, removed=tuple(path for path in old if path not in new))


def with_file(snapshot: Snapshot, path: str, content: bytes | None, limits: Limits) -> Snapshot:
    """With that file written, or removed if `content` is None."""
    frozen, mounts = snapshot.system, _mounts(snapshot.system)
    if content is None and path not in _work_files(frozen):
        raise no_such_file(path)
    require_outside(mounts, path)
    make_state = frozen and partial(thaw, frozen, limits, mounts)
    system = System(LiveIO(Deadline(), limits), limits, {}, make_state=make_state, times=snapshot.times)
    try:
        if content is None:
            system.files.unlink(system.state.tree.root, f"/work/{path}")
        else:
            system.put_file(path, content)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise no_room_for(path, limits) from None
        raise UsageError(f"The file {path!r:.200} cannot be changed: {error.strerror}") from None
    return replace(snapshot, system=freeze(system.state), times=system.times)


def require_outside(mounts: dict[str, MountKind] | dict[str, str], path: str) -> None:
    if inside := [mount for mount in mounts if f"/work/{path}/".startswith(f"{mount}/")]:
        raise UsageError(
            f"The file {path!r:.200} would be in the mount at {inside[0]}. Change it on the host, or in a run"
        )


def no_such_file(path: str) -> NoSuchFile:
    return NoSuchFile(f"The session has no file {path!r:.200}")


def no_room_for(path: str, limits: Limits) -> UsageError:
    limit = f"the file_bytes limit of {size_text(limits.file_bytes)}"
    return UsageError(f"With {path!r:.200}, the session's files do not fit in {limit}, or are too many")
