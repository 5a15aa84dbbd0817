"""What changed between two snapshots, as bytes. It carries a session to a worker process, and a turn back."""

from __future__ import annotations

from typing import NamedTuple

from .._util import envelope
from ..engine.checkpoint import GRAIN_BYTES, UNCHANGED, Checkpoint
from ..guests.guest import Guest
from ..limits import MIB, Limits
from ..system.frozen import Frozen, Layout
from ..system.system import Times
from . import checks, saved
from .checks import require
from .saved import SavedPause
from .snapshot import Snapshot

# Both ends are the same release, and nothing keeps these bytes.
_MAGIC, _FORMAT = b"WSBXDIFF", 1


class _Memory(NamedTuple):
    size: int
    globals: dict[str, int]
    # The numbers of the pages that follow, and of those that are as in the image again.
    written: list[int]
    dropped: list[int]


class _Files(NamedTuple):
    layout: Layout
    # For each node, the earlier node whose content it has. None if its content follows.
    kept: list[int | None]


class _Header(NamedTuple):
    # Each is None if it has not changed.
    memory: _Memory | None
    files: _Files | None
    times: Times | None
    paused: SavedPause | None


def max_difference_bytes(limits: Limits) -> int:
    contents = limits.memory_bytes + limits.file_bytes + saved.max_pause_bytes(limits)
    return MIB + saved.max_json_bytes(limits) + contents


def can_follow(before: Snapshot, after: Snapshot) -> bool:
    """Whether a difference can lead from the one to the other. It cannot say that a part is gone."""
    has_all = (after.memory or not before.memory) and (after.system or not before.system)
    return before.guest is after.guest and bool(has_all)


def difference(before: Snapshot, after: Snapshot) -> bytes:
    memory, pages = _memory_change(before.memory, after.memory)
    files, contents = _files_change(before.system, after.system)
    paused, pause_contents = saved.split_pause(after.paused) if after.paused else (None, [])
    header = saved.as_json(_Header(memory, files, after.times, paused))
    return envelope.seal(_MAGIC, _FORMAT, [header, *map(b"".join, (pages, contents, pause_contents))], None)


def _memory_change(before: Checkpoint | None, after: Checkpoint | None) -> tuple[_Memory | None, list[bytes]]:
    if after is None or after is before:
        return None, []
    changes = after.changes_since(before or UNCHANGED)
    written = {number: page for number, page in changes.items() if page}
    dropped = [number for number in changes if number not in written]
    return _Memory(after.size, after.globals, list(written), dropped), list(written.values())


def _files_change(before: Frozen | None, after: Frozen | None) -> tuple[_Files | None, list[bytes]]:
    if after is None or after is before:
        return None, []
    places = {id(content): index for index, content in enumerate(before.contents if before else ())}
    kept = [places.get(id(content)) for content in after.contents]
    return _Files(after.layout, kept), [content for content in after.contents if id(content) not in places]


def apply(before: Snapshot, data: bytes, user: str | None, limits: Limits) -> Snapshot:
    """Raises LoadError unless the result is a snapshot that a run within these limits could have left."""
    assert before.guest is not None
    with saved.reading():
        text, pages, contents, pause = envelope.unseal(data, _MAGIC, _FORMAT, None, "session's change")
        require(len(text) <= saved.max_json_bytes(limits) and len(pause) <= saved.max_pause_bytes(limits))
        header = saved.from_json(_Header, bytes(text), limits)
        checks.check_times(header.times)
        memory = header.memory and _changed_memory(before.memory, header.memory, pages, before.guest, limits)
        system = header.files and _changed_files(before.system, header.files, contents, limits)
        paused = header.paused and saved.join_pause(header.paused, pause, user, limits)
        return Snapshot(before.guest, memory or before.memory, system or before.system, header.times, paused)


def _changed_memory(
    before: Checkpoint | None, change: _Memory, content: memoryview, guest: Guest, limits: Limits
) -> Checkpoint:
    checks.check_memory(change.size, change.globals, guest, limits)
    require(all(0 <= number * GRAIN_BYTES < limits.memory_bytes for number in (*change.written, *change.dropped)))
    pages = zip(change.written, saved.cut(content, [GRAIN_BYTES] * len(change.written)), strict=True)
    changes = [*pages, *((number, None) for number in change.dropped)]
    memory = (before or UNCHANGED).changed(change.size, change.globals, changes)
    require(memory.end <= memory.size)
    return memory


def _changed_files(before: Frozen | None, change: _Files, content: memoryview, limits: Limits) -> Frozen:
    sizes, old = saved.content_sizes(change.layout, limits), before.contents if before else ()
    require(all(index is None or 0 <= index < len(old) for index in change.kept))
    new = iter(saved.cut(content, [size for size, index in zip(sizes, change.kept, strict=True) if index is None]))
    contents = [next(new) if index is None else old[index] for index in change.kept]
    require(list(map(len, contents)) == sizes)
    return Frozen(change.layout, contents)
