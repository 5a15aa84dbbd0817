"""A session that lives in a store. An object of it holds only its address, and reads what it needs for each step."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ..._util.deadline import Deadline
from ...engine.threads import on_guest_thread
from ...errors import SessionBusy, UsageError
from ...guests.environment import Environment
from ...guests.guest import Guest
from ...limits import Limits
from ...run.execution import Execution
from ...run.start import Paused
from .. import checks, saved
from ..checks import require
from ..history import Event, Turn, count_through
from ..lane import keep_trying
from ..memory_state import Kept, MemoryState
from ..snapshot import Snapshot
from ..snapshot_state import SnapshotState
from ..state import State
from ..warm import WarmInstance, snapshot_after
from .cache import Cache, Parts
from .contents import NO_PAUSE, written_pause
from .guests import find_guest, label_of, store_guest
from .lease import Lease
from .objects import Batch, Digest, Reader
from .pages import NO_MEMORY
from .records import Record, check_names, gone, new_address
from .store import SessionStore
from .turns import StoredTurn, read_turns


class StoredSessions:
    """One executor's use of a store."""

    def __init__(self, store: SessionStore | str | os.PathLike[str], environment: Environment) -> None:
        self.store = store if isinstance(store, SessionStore) else SessionStore(store)
        self.database, self.records = self.store._database, self.store._records
        self.environment = environment
        self.cache = Cache()

    def _find(self, id: str, user: str | None) -> Record | None:
        owner = check_names(id, user)
        with self.database.transaction("read") as transaction:
            return self.records.find(transaction, owner, id)

    def find(self, id: str, user: str | None, limits: Limits, serial: str | None = None) -> StoredState:
        """One that exists. With a serial, it must be that very session."""
        if (record := self._find(id, user)) is None or serial not in (None, record.address.serial):
            raise gone(id)
        return StoredState(self, record, limits)

    def open(
        self, id: str, user: str | None, language: str | None, limits: Limits, lifetime: float | None = None
    ) -> StoredState:
        """Starts it, if there is none."""
        if (record := self._find(id, user)) is None:
            self.store._delete_some_expired()
            batch = Batch(owner := user or "")
            turns = [(0, StoredTurn(Event("start", time.time())).add_to(batch))]
            with self.database.transaction("write") as transaction:
                self.records.lock(transaction, owner)
                if (record := self.records.find(transaction, owner, id)) is None:
                    record = _new_record(owner, id, language or "python", turns, lifetime)
                    self.records.insert(transaction, record, batch)
        if language not in (None, record.language):
            raise UsageError(f"The session {id!r} is one of {record.language}")
        return StoredState(self, record, limits)

    def add(
        self,
        id: str,
        origin: SnapshotState,
        turns: list[Kept],
        paused: Paused | None = None,
        lifetime: float | None = None,
    ) -> StoredState:
        """Stores a copy of a session that lives in memory, under an id that is new."""
        batch, parts, stored = Batch(owner := check_names(id, origin.user)), Parts(), []
        for number, event, snapshot in turns[-self.store._history :]:
            parts, turn = _written(parts, StoredTurn(event), snapshot, batch)
            stored.append((number, turn.add_to(batch)))
        parts = parts._replace(pause=written_pause(paused, batch), guest=turns[-1].snapshot.guest)
        record = _new_record(owner, id, origin.language, stored, lifetime)
        record = record._replace(guest=label_of(parts.guest) if parts.guest else None, pause=parts.pause.hex)
        batch.pack(self.database)
        with self.database.transaction("write") as transaction:
            self.records.lock(transaction, owner)
            self.records.insert(transaction, record, batch)
            if parts.guest is not None:
                store_guest(transaction, parts.guest)
        self.cache.get(record.address.serial).parts = parts
        state = StoredState(self, record, origin.limits)
        state.room = origin.room
        return state

    def rest(self) -> None:
        self.cache.clear()
        self.database.rest()


class StoredState(SnapshotState):
    id: str
    # These three are for the one that has begun a change: its lease, and the last turn as it read it.
    _lease: Lease
    _last: tuple[Digest, StoredTurn] | None = None
    _base = Parts()
    # The serial of the session that it was forked from, whose pages this process may still have.
    _origin = ""

    def __init__(self, sessions: StoredSessions, record: Record, limits: Limits) -> None:
        self.address, self.id = record.address, record.address.name
        lane = sessions.cache.lane(record.address.serial)
        super().__init__(sessions.environment, record.address.owner or None, record.language, limits, lane)
        self.key = record.address.serial
        self.has_plain_values = record.guest is not None and record.guest.has_plain_values
        self._sessions, self._database, self._records = sessions, sessions.database, sessions.records

    @property
    def warm(self) -> WarmInstance:
        return self._sessions.cache.get(self.address.serial).warm

    # Reading.

    def record(self, *, has_lease: bool = False) -> Record:
        self.require_open()
        with self._database.transaction("read") as transaction:
            return self._records.read(transaction, self.address, has_lease=has_lease)

    def history(self) -> list[Turn]:
        self.require_open()
        with self._database.transaction("read") as transaction, saved.reading_for_a_caller():
            entries = self._records.read(transaction, self.address).turns
            turns = read_turns((digest for _, digest in entries), Reader(transaction, self.address.owner))
        return [turns[digest].event.as_turn(number) for number, digest in entries]

    def paused(self) -> Paused | None:
        return super().paused() if self.record().pause else None

    def read(self, *, with_memory: bool, to_change: bool = False) -> Snapshot:
        kept, paused = self._read(None, with_memory=with_memory, to_change=to_change)
        return replace(kept.snapshot, paused=paused)

    def _read(self, turn: int | None, *, with_memory: bool, to_change: bool = False) -> tuple[Kept, Paused | None]:
        """Gives that turn or the last, and the paused run."""
        self.require_open()
        cached = self._sessions.cache.get(self.address.serial)
        parts = cached.parts if cached.parts.guest else self._sessions.cache.peek(self._origin or self.address.serial)
        while True:
            with self._database.transaction("read") as transaction, saved.reading_for_a_caller():
                record = self._records.read(transaction, self.address, has_lease=to_change)
                if not with_memory or _is_its_guest(parts.guest, record):
                    number, digest = record.turns[count_through([n for n, _ in record.turns], turn) - 1]
                    reader = Reader(transaction, self.address.owner)
                    stored = read_turns([digest], reader)[digest]
                    parts = self._read_parts(parts, record, stored, reader, with_memory)
                    break
            parts = parts._replace(guest=self._find_guest(record))
        cached.parts = parts
        if to_change:
            self._last, self._base = (digest, stored), parts
        guest = parts.guest if with_memory else None
        memory = parts.memory.checkpoint if with_memory and stored.machine else None
        return Kept(number, stored.event, Snapshot(guest, memory, parts.files.frozen, stored.times)), parts.pause.paused

    def _find_guest(self, record: Record) -> Guest | None:
        if record.guest is None:
            return None
        own = self.environment.load(self.language)
        return find_guest(record.guest, own, self._database, trusted=self._sessions.store._is_trusted)

    def _read_parts(self, known: Parts, record: Record, turn: StoredTurn, reader: Reader, with_memory: bool) -> Parts:
        # What is known may have been read under higher limits. Every process must refuse the same sessions.
        files = known.files.read(turn.files, reader, self.room)
        saved.check_file_bytes(sum(map(len, files.frozen.contents)) if files.frozen else 0, self.room)
        parts = known._replace(files=files, pause=known.pause.read(record.pause_digest, reader, self.user, self.room))
        if not with_memory:
            return parts
        if turn.machine is None:
            return parts._replace(memory=NO_MEMORY)
        require(known.guest is not None)
        assert known.guest is not None
        checks.check_memory(*turn.machine, known.guest, self.room)
        return parts._replace(memory=known.memory.read(turn.pages, *turn.machine, reader))

    # Changing.

    def begin(self, deadline: Deadline | None, on_loss: Callable[[Exception], object] | None = None) -> None:
        self.require_open()
        store = self._sessions.store
        lease, until = Lease(self._database, self.address, store._lease, on_loss), time.monotonic() + store._wait
        if keep_trying(self.lane.try_to_take, deadline, until):
            try:
                if keep_trying(lease.try_to_take, deadline, until):
                    self._lease = lease
                    return
            except BaseException:
                lease.give_back()
                self.lane.give_back()
                raise
            self.lane.give_back()
        raise SessionBusy(f"The session {self.id!r} is busy: its turn did not come within {store._wait:g} s")

    def end(self) -> None:
        self._last, self._base = None, Parts()
        try:
            self._lease.give_back()
        finally:
            self.lane.give_back()

    def keep(self, event: Event, execution: Execution, before: Snapshot) -> None:
        snapshot = snapshot_after(execution, before)
        self.add_turn(event, snapshot)
        self.warm.put(execution.start.instance, snapshot.memory)

    def add_turn(self, event: Event, snapshot: Snapshot) -> None:
        assert self._last is not None
        batch = Batch(self.address.owner)
        parts, turn = _written(
            self._base._replace(pause=NO_PAUSE), self._last[1]._replace(event=event), snapshot, batch
        )
        digest = turn.add_to(batch)

        def with_turn(record: Record) -> Record:
            turns = [*record.turns, (record.last_number + 1, digest)][-self._sessions.store._history :]
            return record._replace(turns=turns, last_number=record.last_number + 1)

        # A user who is at the quota can still remove files.
        self._commit(with_turn, batch, parts, snapshot.guest, within_quota=event.kind != "remove")

    def set_pause(self, snapshot: Snapshot) -> None:
        batch, is_paused = Batch(self.address.owner), snapshot.paused is not None
        parts = self._base._replace(pause=written_pause(snapshot.paused, batch))
        # A run that is resumed goes on under the same lease.
        guest = snapshot.guest if is_paused else None
        self._commit(lambda record: record, batch, parts, guest, within_quota=is_paused, is_last=is_paused)

    def go_back(self, turn: int) -> None:
        parts = self._sessions.cache.peek(self.address.serial)._replace(pause=NO_PAUSE)
        self._commit(partial(_through, turn), Batch(self.address.owner), parts, None, within_quota=False)

    def _commit(
        self,
        change: Callable[[Record], Record],
        batch: Batch,
        parts: Parts,
        guest: Guest | None,
        *,
        within_quota: bool,
        is_last: bool = True,
    ) -> None:
        """`guest` is given if the change needs one. After the last change, the lease ends in the same transaction."""
        parts = parts._replace(guest=guest or parts.guest)
        label = label_of(guest) if guest else None
        batch.pack(self._database)
        with self._database.transaction("write") as transaction, saved.reading_for_a_caller():
            self._records.lock(transaction, self.address.owner)
            old = self._records.read(transaction, self.address, has_lease=True)
            new = change(old)._replace(pause=parts.pause.hex, guest=old.guest or label)
            self._records.update(transaction, old, new, batch, self._lease.token, within_quota=within_quota)
            if is_last:
                self._lease.end_in(transaction)
            if guest is not None and old.guest is None:
                store_guest(transaction, guest)
        if is_last:
            self._lease.forget()
        self._base = self._sessions.cache.get(self.address.serial).parts = parts

    # Copying and deleting.

    def fork(self, id: str | None, turn: int | None) -> State:
        if id is not None:
            return self.stored_fork(id, turn)
        kept, _ = on_guest_thread(partial(self._read, turn, with_memory=True))
        twin = MemoryState(self.environment, self.user, self.language, self.limits, turns=[kept], stored=self._sessions)
        twin.room = self.room
        return twin

    def stored_fork(self, id: str, turn: int | None, lifetime: float | None = None) -> StoredState:
        self.require_open()
        address = new_address(check_names(id, self.user), id)
        with self._database.transaction("write") as transaction, saved.reading_for_a_caller():
            self._records.lock(transaction, address.owner)
            record = _through(turn, self._records.read(transaction, self.address))
            record = record._replace(address=address, pause=None, lifetime=lifetime)
            self._records.insert(transaction, record, Batch(address.owner))
        twin = StoredState(self._sessions, record, self.limits)
        twin.room, twin._origin = self.room, self.address.serial
        return twin

    def delete(self) -> None:
        self._sessions.store._delete_where("serial = ?", self.address.serial)
        self._sessions.cache.forget(self.address.serial)


def _new_record(owner: str, id: str, language: str, turns: list[tuple[int, Digest]], lifetime: float | None) -> Record:
    return Record(new_address(owner, id), language, turns[-1][0], lifetime=lifetime, turns=turns)  # type: ignore[arg-type]


def _through(turn: int | None, record: Record) -> Record:
    return record._replace(turns=record.turns[: count_through([number for number, _ in record.turns], turn)])


def _is_its_guest(guest: Guest | None, record: Record) -> bool:
    if guest is None or record.guest is None:
        return guest is None and record.guest is None
    return (guest.kind, guest.part_ids) == record.guest[:2]


def _written(base: Parts, turn: StoredTurn, snapshot: Snapshot, batch: Batch) -> tuple[Parts, StoredTurn]:
    """Adds what the snapshot has beyond `base` to the batch. If it has no memory, the turn's stays."""
    parts = base._replace(files=base.files.written(snapshot.system, batch))
    turn = turn._replace(times=snapshot.times, files=parts.files.digest)
    if (memory := snapshot.memory) is not None:
        parts = parts._replace(memory=base.memory.written(memory, batch))
        turn = turn._replace(machine=(memory.size, memory.globals), pages=parts.memory.root)
    return parts, turn
