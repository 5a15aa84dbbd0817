"""A snapshot as bytes. docs/formats.md describes them. Nothing in a blob is believed until it is checked."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal, NamedTuple

from pydantic import TypeAdapter

from python_wasm.runner.values import MODES, for_arguments

from .._util import envelope
from .._util.inflate import TooLarge, inflate
from ..engine.checkpoint import Checkpoint, new_buffer
from ..errors import LoadError
from ..guests import data as guest_data
from ..guests.foreign import foreign_guest
from ..guests.guest import Guest
from ..guests.job import Job
from ..limits import MIB, Limits, size_text
from ..run.journal import max_journal_bytes
from ..run.start import Paused
from ..system.frozen import Frozen, Layout
from ..system.system import Times
from ..tools.call import ToolCall
from ..tools.names import name_problem, qualify
from . import checks
from .checks import require
from .snapshot import Snapshot

MAGIC, FORMAT = b"WSBXSESS", 1
_LATEST_NS = 2**62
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


class SavedPause(NamedTuple):
    id: str
    seed: str | None
    has_tools: bool
    shown: tuple[int, int]
    limits: dict[str, int | float | None]
    tool_names: tuple[str, ...] | None
    mounts: tuple[str, ...]
    # Each call's id, name and arguments as JSON.
    pending: list[tuple[str, str, str]]
    files: list[str]
    # Of the journal, the code, the inputs, the helpers, stdin and each file.
    sizes: list[int]
    values: Literal["plain", "json", "exact"] = "plain"


class Header(NamedTuple):
    memory: SavedMemory | None
    layout: Layout | None
    times: Times | None
    paused: SavedPause | None


def encode(snapshot: Snapshot, user: str | None, *, compact: bool, key: bytes | str | None) -> bytes:
    guest, system = snapshot.guest, snapshot.system
    assert guest is not None
    carried = {} if compact else {name: part.packed() for name, part in guest.parts.items() if part.packed}
    memory = snapshot.memory and snapshot.memory.trimmed(guest.image)
    paused, pause_contents = _split(snapshot.paused) if snapshot.paused else (None, [])
    saved_memory = SavedMemory(memory.size, memory.globals, memory.spans) if memory else None
    header = Header(saved_memory, system and system.layout, snapshot.times, paused)
    parts = [
        json.dumps(Label(user, guest.kind, guest.part_ids, list(carried))).encode(),
        _packed([json.dumps(header, separators=(",", ":")).encode()]),
        _packed([memory.content] if memory else []),
        _packed(system.contents if system else []),
        _packed(pause_contents),
    ]
    return envelope.seal(MAGIC, FORMAT, [*parts, *carried.values()], key)


def _split(paused: Paused) -> tuple[SavedPause, list[bytes]]:
    job = paused.job
    contents = [paused.journal, job.code, job.inputs, job.helpers, job.stdin, *job.files.values()]
    as_data = guest_data.as_tagged if MODES[job.values] else guest_data.as_plain
    pending = [(call.id, call.name, json.dumps(as_data(call.arguments), ensure_ascii=False)) for call in paused.pending]
    seed, sizes = None if paused.seed is None else f"{paused.seed:x}", list(map(len, contents))
    bounds = vars(paused.limits), paused.tool_names, paused.mounts
    rest: Any = pending, list(job.files), sizes, job.values
    return SavedPause(paused.id, seed, job.has_tools, paused.shown, *bounds, *rest), contents


def _packed(pieces: Iterable[bytes | memoryview]) -> bytes:
    packer = zlib.compressobj(1)
    return b"".join([*map(packer.compress, pieces), packer.flush()])


def _unpacked(packed: memoryview, most: int, what: str) -> bytes:
    try:
        return inflate(packed, most)
    except TooLarge:
        problem = f"{what} is over {size_text(most)}"
        raise LoadError(f"The session is too large for these limits, or damaged: {problem}") from None


def _cut(packed: memoryview, sizes: list[int], most: int, what: str) -> list[bytes]:
    require(min(sizes, default=0) >= 0)
    content = memoryview(_unpacked(packed, min(most, sum(sizes)), what))
    require(len(content) == sum(sizes))
    pieces, start = [], 0
    for size in sizes:
        pieces.append(bytes(content[start : start + size]))
        start += size
    return pieces


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError):
        raise LoadError("The saved session is damaged") from None


class Blob:
    def __init__(self, data: bytes, key: bytes | str | None) -> None:
        self._is_verified = key is not None
        label, *self._parts = envelope.unseal(data, MAGIC, FORMAT, key, "saved session")
        with _reading():
            require(len(label) <= _MAX_LABEL_BYTES)
            self._label: Label = _adapter(Label).validate_python(json.loads(bytes(label)))
            require(len(self._parts) == 4 + len(self._label.carried))
        self.user = self._label.user
        self.language = "javascript" if self._label.kind == "javascript" else "python"

    def open(self, own: Guest, limits: Limits, *, trusted: bool) -> Snapshot:
        """Call it on a guest thread."""
        with _reading():
            guest = self._guest(own, trusted)
            most = 16 * MIB + limits.file_bytes // 4 + 2 * limits.payload_bytes
            text = _unpacked(self._parts[0], most, "its list of files")
            require(guest_data.count_values(text, most // 32) <= most // 32)
            header: Header = _adapter(Header).validate_json(text)
            require(all(0 <= reading <= _LATEST_NS for reading in header.times or ()))
            memory = header.memory and self._memory(header.memory, guest, limits)
            system = header.layout and self._system(header.layout, limits)
            return Snapshot(guest, memory, system, header.times, header.paused and self._paused(header.paused, limits))

    def _guest(self, own: Guest, trusted: bool) -> Guest:
        label = self._label
        if (label.kind, label.part_ids) == (own.kind, own.part_ids):
            return own
        other = "The session was saved under another build of the guest, or with other packages or preload"
        if label.kind != own.kind:
            raise LoadError(f"The session was saved under the guest {label.kind[:40]!r}. Load it in such a sandbox")
        if not label.carried:
            raise LoadError(f"{other}, and is compact. Load it there, and save it without compact=True")
        if not (trusted or self._is_verified):
            raise LoadError(f"{other}. To use the guest that it carries, pass its key, or trusted=True")
        return foreign_guest(own, label.part_ids, dict(zip(label.carried, self._parts[4:], strict=True)))

    def _memory(self, saved: SavedMemory, guest: Guest, limits: Limits) -> Checkpoint:
        if saved.size > limits.memory_bytes:
            limit = size_text(limits.memory_bytes)
            raise LoadError(f"The session's memory, {size_text(saved.size)}, is over the limit of {limit}")
        checks.check_memory(saved.size, saved.globals, saved.spans, guest)
        size = sum(end - start for start, end in saved.spans)
        buffer = new_buffer(size)
        require(buffer.write(_unpacked(self._parts[1], size, "its memory")) == size)
        return Checkpoint(*saved, memoryview(buffer)[:size])

    def _system(self, layout: Layout, limits: Limits) -> Frozen:
        checks.check_layout(layout, limits)
        sizes = [0 if node.source else node.size for node in layout.nodes]
        return Frozen(layout, _cut(self._parts[2], sizes, limits.file_bytes, "the size of its files"))

    def _paused(self, saved: SavedPause, limits: Limits) -> Paused:
        checks.check_pause(saved.id, [call_id for call_id, _, _ in saved.pending], saved.files)
        require(min(saved.shown) >= 0)
        most = max_journal_bytes(limits) + 4 * limits.payload_bytes + limits.file_bytes
        journal, code, inputs, helpers, stdin, *files = _cut(self._parts[3], saved.sizes, most, "its paused run")
        job = Job(
            "run",
            code,
            inputs,
            helpers,
            saved.has_tools,
            True,
            stdin,
            dict(zip(saved.files, files, strict=True)),
            saved.values,
        )
        calls = tuple(self._call(*call, limits, for_arguments(MODES[saved.values])) for call in saved.pending)
        seed, named = None if saved.seed is None else int(saved.seed, 16), dict[str, Any](saved.limits)
        require(named.keys() <= vars(limits).keys() and not any(map(name_problem, saved.tool_names or ())))
        return Paused(saved.id, job, seed, journal, calls, saved.shown, Limits(**named), saved.tool_names, saved.mounts)

    def _call(self, call_id: str, name: str, as_json: str, limits: Limits, keep: int) -> ToolCall:
        text, most = as_json.encode(), 2 * guest_data.max_argument_values(limits)
        require(guest_data.count_values(text, most) <= most)
        require(isinstance(arguments := guest_data.read(text, keep), dict))
        return ToolCall(
            name=name, qualified_name=qualify(self.user, name), user=self.user, arguments=arguments, id=call_id
        )
