"""A snapshot as bytes. docs/formats.md describes them. Nothing in a blob is believed until it is checked."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from .._util import envelope
from .._util.inflate import TooLarge, inflate
from ..engine.checkpoint import GRAIN_BYTES, UNCHANGED, Checkpoint
from ..engine.pages import Spans
from ..guests.guest import Guest
from ..limits import Limits
from ..run.start import Paused
from ..system.frozen import Frozen, Layout
from ..system.system import Times
from . import checks, saved
from .checks import require
from .saved import SavedPause, reading
from .snapshot import Snapshot

MAGIC, FORMAT = b"WSBXSESS", 1
_MAX_LABEL_BYTES = 1 << 20


class Label(NamedTuple):
    user: str | None
    kind: str
    part_ids: dict[str, str]
    # The names of the guest's parts that follow.
    carried: list[str]


class SavedMemory(NamedTuple):
    size: int
    globals: dict[str, int]
    spans: list[tuple[int, int]]


class Header(NamedTuple):
    memory: SavedMemory | None
    layout: Layout | None
    times: Times | None
    paused: SavedPause | None


def encode(snapshot: Snapshot, user: str | None, *, compact: bool, key: bytes | str | None) -> bytes:
    guest, memory, system = snapshot.guest, snapshot.memory, snapshot.system
    assert guest is not None
    carried = {} if compact else {name: part.packed() for name, part in guest.parts.items() if part.packed}
    pages = dict(memory.pages()) if memory else {}
    paused, pause_contents = saved.split_pause(snapshot.paused) if snapshot.paused else (None, [])
    saved_memory = SavedMemory(memory.size, memory.globals, _spans(pages)) if memory else None
    parts = [
        json.dumps(Label(user, guest.kind, guest.part_ids, list(carried))).encode(),
        _packed([saved.as_json(Header(saved_memory, system and system.layout, snapshot.times, paused))]),
        _packed(pages.values()),
        _packed(system.contents if system else []),
        _packed(pause_contents),
    ]
    return envelope.seal(MAGIC, FORMAT, [*parts, *carried.values()], key)


def with_other_key(data: bytes, old: bytes | str | None, new: bytes | str | None) -> bytes:
    return envelope.seal(MAGIC, FORMAT, map(bytes, envelope.unseal(data, MAGIC, FORMAT, old, "saved session")), new)


def _spans(numbers: Iterable[int]) -> Spans:
    spans: Spans = []
    for start in (number * GRAIN_BYTES for number in numbers):
        spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, start + GRAIN_BYTES))
    return spans


def _packed(pieces: Iterable[bytes]) -> bytes:
    packer = zlib.compressobj(1)
    return b"".join([*map(packer.compress, pieces), packer.flush()])


def _unpacked(packed: memoryview, most: int, what: str) -> bytes:
    try:
        return inflate(packed, max(most, 0))
    except TooLarge:
        raise saved.too_large(what, most) from None


class Blob:
    def __init__(self, data: bytes, key: bytes | str | None) -> None:
        self._data, self._key = data, key
        label, *self._parts = envelope.unseal(data, MAGIC, FORMAT, key, "saved session")
        with reading():
            require(len(label) <= _MAX_LABEL_BYTES)
            self._label: Label = saved.adapter(Label).validate_python(json.loads(bytes(label)))
            require(len(self._parts) == 4 + len(self._label.carried))
        self.user = self._label.user
        self.language = "javascript" if self._label.kind == "javascript" else "python"

    def unsigned(self) -> bytes:
        return with_other_key(self._data, self._key, None)

    def require_guest(self, own: Guest, advice: str) -> None:
        """For a reader that can trust no other guest, whatever the caller passes."""
        saved.choose_guest(own, self._label.kind, self._label.part_ids, dict, trusted=False, advice=advice)

    def open(self, own: Guest, limits: Limits, *, trusted: bool) -> Snapshot:
        """Call it on a guest thread."""
        with reading():
            guest = self._guest(own, trusted)
            text = _unpacked(self._parts[0], saved.max_json_bytes(limits), "its list of files")
            header = saved.from_json(Header, text, limits)
            checks.check_times(header.times)
            memory = header.memory and self._memory(header.memory, guest, limits)
            system = header.layout and self._system(header.layout, limits)
            return Snapshot(guest, memory, system, header.times, header.paused and self._paused(header.paused, limits))

    def _guest(self, own: Guest, trusted: bool) -> Guest:
        label = self._label
        carried = dict(zip(label.carried, self._parts[4:], strict=True))
        is_trusted = trusted or self._key is not None
        return saved.choose_guest(
            own, label.kind, label.part_ids, carried.copy if carried else None, trusted=is_trusted
        )

    def _memory(self, memory: SavedMemory, guest: Guest, limits: Limits) -> Checkpoint:
        checks.check_memory(memory.size, memory.globals, guest, limits)
        checks.check_spans(memory.spans, memory.size)
        numbers = [n for start, end in memory.spans for n in range(start // GRAIN_BYTES, end // GRAIN_BYTES)]
        content = _unpacked(self._parts[1], len(numbers) * GRAIN_BYTES, "its memory")
        pages = saved.cut(content, [GRAIN_BYTES] * len(numbers))
        return UNCHANGED.changed(memory.size, memory.globals, zip(numbers, pages, strict=True))

    def _system(self, layout: Layout, limits: Limits) -> Frozen:
        sizes = saved.content_sizes(layout, limits)
        return Frozen(layout, saved.cut(_unpacked(self._parts[2], sum(sizes), "the size of its files"), sizes))

    def _paused(self, pause: SavedPause, limits: Limits) -> Paused:
        content = _unpacked(self._parts[3], min(saved.max_pause_bytes(limits), sum(pause.sizes)), "its paused run")
        return saved.join_pause(pause, content, self.user, limits)
