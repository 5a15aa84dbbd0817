"""A real SQLite store, driven without a guest, beside a plain model of what it should hold."""

import atexit
import os
import sqlite3
import tempfile
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple

from targets._snapshots import GUEST, LIMITS, PAUSED, TIMES
from wasm_sandbox import SessionStore
from wasm_sandbox.engine.checkpoint import GRAIN_BYTES, UNCHANGED
from wasm_sandbox.errors import NoSuchFile, NoSuchSession, OverQuota, SessionPaused, UsageError
from wasm_sandbox.sessions.history import Event
from wasm_sandbox.sessions.snapshot import Snapshot
from wasm_sandbox.sessions.store.state import StoredSessions
from wasm_sandbox.sessions.work import files_in

HISTORY, QUOTA_BYTES, KEY = 3, 5000, b"key"
ROOM = replace(LIMITS, memory_bytes=1 << 26, file_bytes=1 << 20)
ADDRESSES = [("ann", "a"), ("ann", "b"), ("bob", "a")]
# Two of them share their first piece.
CONTENTS = [b"", b"x", b"y", b"z" * 65_537, b"z" * 65_538]
PAGES = [None, b"a" * GRAIN_BYTES, b"b" * GRAIN_BYTES]
PAGE_NUMBERS = [0, 1, 32, 1024]
TABLES = ("sessions", "objects", "contents", "users", "guests", "guest_parts")


@cache
def opened():
    """The store, and a connection behind its back. In memory if possible, since each change waits for the disk."""
    folder = tempfile.TemporaryDirectory(
        prefix="fuzz-store-", dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    )
    path = f"{folder.name}/store"
    store = SessionStore(path, key=KEY, history=HISTORY, quota_bytes=QUOTA_BYTES, wait=0.001, lease=1000)
    raw = sqlite3.connect(path, isolation_level=None)
    for close in (folder.cleanup, raw.close, store.close):
        atexit.register(close)
    return store, raw


class Kept(NamedTuple):
    number: int
    files: dict
    pages: dict


class Expected(NamedTuple):
    turns: list
    last_number: int = 0
    is_paused: bool = False

    def then(self, **changes):
        turn = self.turns[-1]._replace(number=self.last_number + 1, **changes)
        return Expected([*self.turns, turn][-HISTORY:], turn.number)

    def through(self, number):
        numbers = [turn.number for turn in self.turns]
        return self._replace(turns=self.turns[: numbers.index(number) + 1], is_paused=False)


class Scene:
    def __init__(self):
        self.store, self.raw = opened()
        self.raw.executescript(f"BEGIN; {''.join(f'DELETE FROM sandbox_{table};' for table in TABLES)} COMMIT")
        environment = SimpleNamespace(load=lambda language: GUEST)
        # As two processes would, each remembers what it last read.
        self.processes = [StoredSessions(self.store, environment) for _ in range(2)]
        self.model, self.removals = {}, 0

    def step(self, choices):
        self.step_on(choices.pick(self.processes), choices.pick(ADDRESSES), choices.pick(_STEPS), choices)

    def step_on(self, process, address, step, choices):
        """Changes the store and the model alike, or neither. A step gives what to expect, or None for no session."""
        user, name = address
        try:
            state = process.open(name, user, None, ROOM)
            before = self.model.setdefault(address, Expected([Kept(0, {}, {})]))
            self.model[address] = step(self, state, before, choices)
        except OverQuota:
            pass
        if address in self.model and self.model[address] is None:
            del self.model[address]

    def write(self, state, before, choices):
        path, content = choices.pick(["f", "d/g"]), choices.pick([None, *CONTENTS])
        files = before.turns[-1].files
        try:
            state.remove_file(path) if content is None else state.write_file(path, content)
        except SessionPaused:
            assert before.is_paused
            return before
        except NoSuchFile:
            assert path not in files
            return before
        assert not before.is_paused
        self.removals += content is None
        return before.then(files={name: kept for name, kept in (files | {path: content}).items() if kept is not None})

    def run(self, state, before, choices):
        changes = {choices.pick(PAGE_NUMBERS): choices.pick(PAGES) for _ in range(choices.below(3))}
        with state._changing():
            last = state.read(with_memory=True, to_change=True)
            memory = (last.memory or UNCHANGED).changed(1 << 23, {"stack": 1}, changes.items())
            state.add_turn(Event("run", 1.0, "1", "ok"), Snapshot(GUEST, memory, last.system, TIMES))
        return before.then(pages={number: page for number, page in (before.turns[-1].pages | changes).items() if page})

    def pause_or_drop(self, state, before, choices):
        if before.is_paused:
            state.drop()
        else:
            with state._changing():
                last = state.read(with_memory=True, to_change=True)
                state.set_pause(replace(last, guest=GUEST, paused=PAUSED._replace(written={}, removed=())))
        return before._replace(is_paused=not before.is_paused)

    def rewind(self, state, before, choices):
        number = choices.below(before.last_number + 2)
        try:
            state.rewind(number)
        except UsageError:
            assert number not in [turn.number for turn in before.turns]
            return before
        return before.through(number)

    def fork(self, state, before, choices):
        name, number = choices.pick("ab"), choices.pick(before.turns).number
        try:
            state.fork(name, number)
        except UsageError:
            assert (state.user, name) in self.model
        else:
            assert (state.user, name) not in self.model
            self.model[state.user, name] = before.through(number)
        return before

    def copy(self, state, before, choices):
        """As when a session that lives in memory is given an id."""
        if (address := (state.user, choices.pick("ab"))) not in self.model:
            kept = [state._read(turn.number, with_memory=True)[0] for turn in before.turns]
            choices.pick(self.processes).add(address[1], state, kept)
            self.model[address] = Expected(before.turns, before.turns[-1].number)
        return before

    def delete(self, state, before, choices):
        match choices.below(3):
            case 0:
                state.delete()
            case 1:
                assert self.store.delete(state.id, state.user)
            case 2:
                self.raw.execute("UPDATE sandbox_sessions SET expires = 1 WHERE serial = ?", [state.key])

    def prune(self, state, before, choices):
        self.store.prune(history=(most := 1 + choices.below(2)), user=state.user)
        for address, expected in self.model.items():
            if address[0] == state.user:
                self.model[address] = expected._replace(turns=expected.turns[-most:])
        return self.model[state.user, state.id]

    def compare(self, process, address, choices):
        user, name = address
        if (expected := self.model.get(address)) is None:
            try:
                process.find(name, user, ROOM)
            except NoSuchSession:
                return
            raise AssertionError("a session that is gone was found")
        state, turn = process.find(name, user, ROOM), choices.pick(expected.turns[::-1])
        assert [item.turn for item in state.history()] == [item.number for item in expected.turns]
        kept, paused = state._read(turn.number, with_memory=True)
        assert files_in(kept.snapshot) == turn.files
        assert dict(kept.snapshot.memory.pages() if kept.snapshot.memory else ()) == turn.pages
        assert (paused and paused.journal) == (PAUSED.journal if expected.is_paused else None)


_STEPS = [Scene.write, Scene.run] * 3 + [Scene.fork, Scene.copy, Scene.rewind]
_STEPS += [Scene.pause_or_drop, Scene.delete, Scene.prune]
