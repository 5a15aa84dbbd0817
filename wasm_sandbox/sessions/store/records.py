"""The table of sessions. A session's record lists its turns by their digests, so its signature covers all of it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from struct import Struct
from struct import error as StructError
from typing import Literal, NamedTuple

from ..._util import envelope
from ...errors import NoSuchSession, OverQuota, SessionBusy, UsageError
from ...limits import MIB, size_text
from .. import saved
from ..checks import require
from ..history import MAX_TURNS
from .database import FORMAT, Transaction
from .guests import GuestLabel
from .objects import Batch, Digest, as_count, delete_objects_of

MAGIC = b"WSBXSTOR"
MAX_NAME_CHARACTERS = 200
# A session does not expire in the middle of a turn.
_END = "CASE WHEN lease IS NOT NULL AND lease_until > expires THEN lease_until ELSE expires END"
NOT_EXPIRED = f"(expires IS NULL OR {_END} > ?)"
# Its first half lets the index be used.
EXPIRED = f"expires <= ? AND {_END} <= ?"
# In SQLite, damage can leave a session with no serial. It must still be found, so that it can be deleted.
SERIAL = "coalesce(serial, '')"
AT_ADDRESS = f"owner = ? AND name = ? AND {SERIAL} = ?"
_ENTRY = Struct("<Q32s")
# About what the database needs beside a session's record. It counts against the quota.
_ROW_BYTES = 500


class Address(NamedTuple):
    """Which session. One that is started again under the same name has another serial."""

    # The user, or "" for none.
    owner: str
    name: str
    serial: str


class Record(NamedTuple):
    """The order of the fields is part of the format."""

    address: Address
    language: Literal["python", "javascript"]
    # The highest number that a turn has had.
    last_number: int
    guest: GuestLabel | None = None
    # In hex, of the paused run.
    pause: str | None = None
    # Its own time to expiry, in seconds, in place of the store's.
    lifetime: float | None = None
    # Each turn's number and digest. They are stored apart from the JSON.
    turns: Sequence[tuple[int, Digest]] = ()

    @property
    def pause_digest(self) -> Digest | None:
        return bytes.fromhex(self.pause) if self.pause else None

    @property
    def uses(self) -> list[Digest]:
        return [digest for _, digest in self.turns] + ([bytes.fromhex(self.pause)] if self.pause else [])


def new_address(owner: str, name: str) -> Address:
    return Address(owner, name, os.urandom(16).hex())


def check_names(id: str, user: str | None) -> str:
    """Gives the owner."""
    if not _is_name(id) or "/" in id or id in (".", ".."):
        rule = f"from 1 to {MAX_NAME_CHARACTERS} printable characters, with no '/', and not '.' or '..'"
        raise UsageError(f"A session's id is text of {rule}. It cannot be {id!r:.80}")
    return owner_of(user)


def owner_of(user: str | None) -> str:
    if user not in (None, "") and not _is_name(user):
        raise UsageError(
            f"A stored session's user is up to {MAX_NAME_CHARACTERS} printable characters, not {user!r:.80}"
        )
    return user or ""


def _is_name(text: object) -> bool:
    return isinstance(text, str) and 0 < len(text) <= MAX_NAME_CHARACTERS and text.isprintable()


def gone(name: str) -> NoSuchSession:
    return NoSuchSession(f"The session {name!r} is not in the store. It was deleted, has expired, or was never started")


def taken_over(name: str) -> SessionBusy:
    return SessionBusy(f"Another process has taken the session {name!r} over, since this one's lease ran out")


class Records:
    """Each method that changes something needs the owner's lock, from `lock`."""

    def __init__(self, key: bytes | str | None, quota_bytes: int | None, expire_after: float | None) -> None:
        self._key = key
        self._quota_bytes = quota_bytes
        self._expire_after = expire_after

    def new_seal(self) -> bytes:
        """A store keeps one, so that a process with the wrong key cannot start or delete sessions in it."""
        return envelope.seal(MAGIC, FORMAT, [b""], self._key)

    def check_seal(self, seal: bytes) -> None:
        envelope.unseal(seal, MAGIC, FORMAT, self._key, "session store")

    def lock(self, transaction: Transaction, owner: str) -> None:
        transaction.lock(f"user {owner}")

    def find(self, transaction: Transaction, owner: str, name: str) -> Record | None:
        statement = f"SELECT serial FROM sandbox_sessions WHERE owner = ? AND name = ? AND {NOT_EXPIRED}"
        rows = transaction.rows(statement, owner, name, transaction.now())
        return self.read(transaction, Address(owner, name, rows[0][0]), has_lease=True) if rows else None

    def read(self, transaction: Transaction, address: Address, *, has_lease: bool = False) -> Record:
        """With `has_lease`, it is read even if it has expired."""
        if (data := _sealed(transaction, address.serial, 0 if has_lease else transaction.now())) is None:
            raise gone(address.name)
        with saved.reading():
            record = _record_in(envelope.unseal(data, MAGIC, FORMAT, self._key, "stored session"))
            require(record.address == address)
        return record

    def _seal(self, record: Record) -> bytes:
        turns = b"".join(_ENTRY.pack(*turn) for turn in record.turns)
        return envelope.seal(MAGIC, FORMAT, [saved.as_json(record[:-1]), turns], self._key)

    def _columns(self, record: Record, now: float) -> dict[str, object]:
        lifetime = record.lifetime or self._expire_after
        return {
            "turn": record.turns[-1][0],
            "is_paused": int(record.pause is not None),
            "guest": record.guest and record.guest.name,
            "updated": now,
            "expires": lifetime and now + lifetime,
            "record": self._seal(record),
        }

    def insert(self, transaction: Transaction, record: Record, batch: Batch) -> None:
        """In place of an expired session of that name, if there is one."""
        (owner, name, serial), now = record.address, transaction.now()
        statement = f"SELECT {SERIAL}, {NOT_EXPIRED} FROM sandbox_sessions WHERE owner = ? AND name = ?"
        for old_serial, is_alive in transaction.rows(statement, now, owner, name):
            if is_alive:
                raise UsageError(f"This user has a session {name!r} already. Delete it, or choose another id")
            self.delete(transaction, Address(owner, name, old_serial))
        columns = {"serial": serial, "owner": owner, "name": name, "created": now, **self._columns(record, now)}
        marks = ", ".join("?" * len(columns))
        transaction.change(f"INSERT INTO sandbox_sessions ({', '.join(columns)}) VALUES ({marks})", *columns.values())
        growth = batch.write(transaction, record.uses, ()) + _share(record)
        self._charge(transaction, record.address, growth, within_quota=True)

    def update(
        self, transaction: Transaction, old: Record, new: Record, batch: Batch, lease: str, *, within_quota: bool
    ) -> None:
        """Only if the session's lease is still that one."""
        columns = self._columns(new, transaction.now())
        settings = ", ".join(f"{name} = ?" for name in columns)
        statement = f"UPDATE sandbox_sessions SET {settings} WHERE serial = ? AND lease = ?"
        if not transaction.change(statement, *columns.values(), old.address.serial, lease):
            raise taken_over(old.address.name)
        growth = batch.write(transaction, new.uses, old.uses) + _share(new) - _share(old)
        self._charge(transaction, old.address, growth, within_quota=within_quota)

    def shorten(self, transaction: Transaction, address: Address, turns: int) -> None:
        """Forgets all but that many turns. The last turn stays as it is, so this takes no lease."""
        old = self.read(transaction, address, has_lease=True)
        if len(old.turns) > turns:
            new = old._replace(turns=old.turns[-turns:])
            transaction.change(
                "UPDATE sandbox_sessions SET record = ? WHERE serial = ?", self._seal(new), address.serial
            )
            growth = Batch(address.owner).write(transaction, new.uses, old.uses) + _share(new) - _share(old)
            self._charge(transaction, address, growth, within_quota=False)

    def delete(self, transaction: Transaction, address: Address) -> bool:
        """It works on a damaged session too."""
        data = _sealed(transaction, address.serial, 0)
        if not transaction.change(f"DELETE FROM sandbox_sessions WHERE {AT_ADDRESS}", *address):
            return False
        try:
            record = _record_in(envelope.unchecked_parts(data or b""))
            require(record.address == address)
        except ValueError:
            pass  # nothing tells what it used, so that stays for now
        else:
            growth = Batch(address.owner).write(transaction, (), record.uses) - _share(record)
            self._charge(transaction, address, growth, within_quota=False)
        self._delete_remains(transaction, address.owner)
        return True

    def _delete_remains(self, transaction: Transaction, owner: str) -> None:
        """What damage has hidden goes with the user's last session."""
        has_sessions = transaction.rows("SELECT 1 FROM sandbox_sessions WHERE owner = ? LIMIT 1", owner)
        if not has_sessions and transaction.change("DELETE FROM sandbox_users WHERE owner = ?", owner):
            delete_objects_of(transaction, owner)

    def usage(self, transaction: Transaction, owner: str) -> int:
        rows = transaction.rows("SELECT bytes FROM sandbox_users WHERE owner = ?", owner)
        return as_count(rows[0][0]) if rows else 0

    def _charge(self, transaction: Transaction, address: Address, growth: int, *, within_quota: bool) -> None:
        owner = address.owner
        total, quota = self.usage(transaction, owner) + growth, self._quota_bytes
        if total > 0:
            statement = "INSERT INTO sandbox_users VALUES (?, ?) ON CONFLICT (owner) DO UPDATE SET bytes = ?"
            transaction.change(statement, owner, total, total)
        else:
            transaction.change("DELETE FROM sandbox_users WHERE owner = ?", owner)
        if within_quota and growth > 0 and quota is not None and total > quota:
            self._make_room(transaction, address, quota)

    def _make_room(self, transaction: Transaction, address: Address, quota: int) -> None:
        """The user cannot see expired sessions, so those must not keep a change to this one out."""
        owner, now = address.owner, transaction.now()
        statement = f"SELECT name, {SERIAL} FROM sandbox_sessions WHERE owner = ? AND serial <> ? AND {EXPIRED}"
        expired = transaction.rows(statement, owner, address.serial, now, now)
        while (total := self.usage(transaction, owner)) > quota:
            if not expired:
                raise OverQuota(
                    f"Nothing was stored, since the user's sessions would take {total:,} bytes, over the quota of "
                    f"{size_text(quota)}. Keep less, rewind, or delete a session"
                )
            self.delete(transaction, Address(owner, *expired.pop()))


def _share(record: Record) -> int:
    return _ROW_BYTES + _ENTRY.size * len(record.turns)


def _sealed(transaction: Transaction, serial: str, now: float) -> bytes | None:
    statement = f"SELECT substr(record, 1, {MIB}) FROM sandbox_sessions WHERE serial = ? AND {NOT_EXPIRED}"
    for (data,) in transaction.rows(statement, serial, now):
        return data if isinstance(data, bytes) else b""
    return None


def _record_in(parts: list[memoryview]) -> Record:
    text, entries = parts
    try:
        turns = list(_ENTRY.iter_unpack(entries))
    except StructError:
        raise ValueError from None
    record = saved.adapter(Record).validate_json(bytes(text))._replace(turns=turns)
    require(0 < len(turns) <= MAX_TURNS and all(number <= record.last_number < 2**62 for number, _ in turns))
    require(record.lifetime is None or 0 < record.lifetime < 1e12)
    require(all(len(digest) == 32 for digest in record.uses))
    return record
