"""Saved sessions, and the changes that a worker sends back, with any field changed and the signature made anew.

Oracle: opening gives LoadError, or a snapshot within the limits, with sound names, whose files can be listed, and that
is the same after it is saved and opened again. An unchanged one gives what was saved.
"""

import re
import zlib
from dataclasses import replace

from choices import Choices, random_inputs

from targets._documents import Document, as_json, damaged
from targets._snapshots import GUEST, LIMITS, MEMORY, PAUSED, TIMES, every_kind_of_file, few_files
from wasm_sandbox import LoadError
from wasm_sandbox._util import envelope
from wasm_sandbox.engine.checkpoint import GRAIN_BYTES
from wasm_sandbox.sessions import blob, difference
from wasm_sandbox.sessions.snapshot import Snapshot
from wasm_sandbox.sessions.work import files_in

BLOB, CHECKS, DIFFERENCE, SAVED = COVERS = [
    f"wasm_sandbox/sessions/{name}.py" for name in ("blob", "checks", "difference", "saved")
]
FAULTS = [
    (BLOB, "checks.check_times(header.times)", "pass"),
    (CHECKS, "if size > limits.memory_bytes:", "if False:"),
    (CHECKS, '_check_path(path.split("/"))', "pass"),
    (DIFFERENCE, "require(all(index is None or 0 <= index < len(old) for index in change.kept))", "pass"),
]
LONGEST = 40
_TEXTS = ["javascript", "json", "plain", "image", "stack", "fuel", '{"$py.tuple":1}', '{"a":1e999}', "-f"]
FILES = few_files()
BEFORE = Snapshot(GUEST, MEMORY.changed(MEMORY.size, MEMORY.globals, [(20, b"y" * GRAIN_BYTES)]), few_files())
# Mostly small ones, since a case costs as much as its sample.
SNAPSHOTS = [
    Snapshot(GUEST, MEMORY, None, TIMES),
    Snapshot(GUEST, None, FILES),
    Snapshot(GUEST, paused=PAUSED),
    Snapshot(GUEST, MEMORY, every_kind_of_file(), TIMES, PAUSED),
]


class SavedSession:
    def __init__(self, snapshot):
        self.snapshot = snapshot
        label, *packed = map(bytes, envelope.unchecked_parts(blob.encode(snapshot, None, compact=True, key=None)))
        header, *self.contents = map(zlib.decompress, packed)
        self.label, self.header, self.packed = Document(label, _TEXTS), Document(header, _TEXTS), packed[1:]

    def open_changed(self, choices):
        label = self.label.changed(choices, 2) if choices.one_in(8) else self.label.value
        parts = [as_json(label), zlib.compress(as_json(self.header.changed(choices)), 0), *self.packed]
        if choices.one_in(8):
            index = choices.below(3)
            parts[2 + index] = zlib.compress(damaged(choices, self.contents[index]), 0)
        if choices.one_in(16):
            index = choices.below(len(parts))
            parts[index] = damaged(choices, parts[index])
        if choices.one_in(16):
            parts.append(b"a guest's part")
        # With a key, a blob may bring a guest of its own, which would be compiled.
        key = b"key" if len(parts) == 5 and choices.flag() else None
        return blob.Blob(envelope.seal(blob.MAGIC, blob.FORMAT, parts, key), key).open(GUEST, LIMITS, trusted=False)


class Change:
    def __init__(self, snapshot):
        self.snapshot = replace(
            snapshot, memory=snapshot.memory or BEFORE.memory, system=snapshot.system or BEFORE.system
        )
        sealed = difference.difference(BEFORE, self.snapshot)
        header, *self.contents = map(bytes, envelope.unchecked_parts(sealed))
        self.magic, self.header = sealed[:8], Document(header, _TEXTS)

    def open_changed(self, choices):
        parts = [as_json(self.header.changed(choices)), *self.contents]
        if choices.one_in(8):
            index = choices.below(len(parts))
            parts[index] = damaged(choices, parts[index])
        return difference.apply(BEFORE, envelope.seal(self.magic, 1, parts, None), None, LIMITS)


SAMPLES = [kind(snapshot) for kind in (SavedSession, Change) for snapshot in SNAPSHOTS]


def seeds():
    return [*(bytes([index]) for index in range(len(SAMPLES))), *random_inputs(100, LONGEST)]


def comparable(snapshot):
    """A text, since NaN differs from itself. The user is the label's, and a limit that was left out is saved as set."""
    paused = snapshot.paused
    calls = paused and [(call.id, call.name, call.arguments) for call in paused.pending]
    rest = paused and paused._replace(pending=(), limits=tuple(vars(paused.limits).values()))
    return snapshot.memory, snapshot.system, snapshot.times, rest, repr(calls)


def require_sound(snapshot):
    if memory := snapshot.memory:
        assert memory.size <= LIMITS.memory_bytes
        assert memory.globals.keys() == GUEST.image.globals.keys()
        assert all(0 <= n * GRAIN_BYTES < memory.size and len(page) == GRAIN_BYTES for n, page in memory.pages())
    assert all(0 <= reading <= 2**62 for reading in snapshot.times or ())
    assert not snapshot.system or sum(map(len, snapshot.system.contents)) <= LIMITS.file_bytes
    names = [*files_in(snapshot)]
    if paused := snapshot.paused:
        names += paused.job.files
        assert paused.pending
        assert all(re.fullmatch(r"[0-9a-f]{24}-[0-9]+", call.id) for call in paused.pending)
    assert all({"", ".", ".."}.isdisjoint(name.split("/")) and "\0" not in name for name in names)


def check(data):
    choices = Choices(data)
    sample = choices.pick(SAMPLES)
    try:
        snapshot = sample.open_changed(choices)
    except LoadError:
        assert len(data) > 1, "a sound one did not open"
        return
    require_sound(snapshot)
    if len(data) <= 1:
        assert comparable(snapshot) == comparable(sample.snapshot)
    if choices.one_in(4):
        again = blob.Blob(blob.encode(snapshot, None, compact=choices.flag(), key=None), None)
        assert comparable(again.open(GUEST, LIMITS, trusted=False)) == comparable(snapshot)
