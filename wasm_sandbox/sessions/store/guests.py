"""The guests that sessions were stored under. They hold nothing of a user's, so each is stored once for all."""

from __future__ import annotations

import hashlib
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ...errors import LoadError
from ...guests.guest import Guest
from .. import saved
from .database import Database, Transaction

_LOCK = "guests"
_MAX_PART_BYTES = 1 << 30
_ADVICE = "To use the guest that the store holds, open the store with trusted=True, or serve it with --trust-store"


class GuestLabel(NamedTuple):
    """The order of the fields is part of the format."""

    kind: str
    part_ids: dict[str, str]
    # The SHA-256 of each part that is stored. A third party's files are only named.
    stored: dict[str, str]
    has_plain_values: bool

    @property
    def name(self) -> str:
        return hashlib.sha256(saved.as_json(self)).hexdigest()


_labels: WeakKeyDictionary[Guest, GuestLabel] = WeakKeyDictionary()


def label_of(guest: Guest) -> GuestLabel:
    if guest not in _labels:
        parts = sorted(guest.parts.items())
        stored = {name: hashlib.sha256(part.packed()).hexdigest() for name, part in parts if part.packed}
        _labels[guest] = GuestLabel(guest.kind, guest.part_ids, stored, guest.image.addresses is None)
    return _labels[guest]


def store_guest(transaction: Transaction, guest: Guest) -> None:
    """Unless the store has it."""
    label = label_of(guest)
    transaction.lock(_LOCK)
    if transaction.rows("SELECT 1 FROM sandbox_guests WHERE guest = ? LIMIT 1", label.name):
        return
    for name, digest in label.stored.items():
        packed = guest.parts[name].packed
        if packed and not transaction.rows("SELECT 1 FROM sandbox_guest_parts WHERE part = ?", digest):
            transaction.insert("sandbox_guest_parts", [(digest, packed())])
    transaction.insert("sandbox_guests", [(label.name, digest) for digest in set(label.stored.values())])


def delete_unused_guests(transaction: Transaction) -> None:
    transaction.lock(_LOCK)
    in_use = "SELECT guest FROM sandbox_sessions WHERE guest IS NOT NULL"
    transaction.change(f"DELETE FROM sandbox_guests WHERE guest NOT IN ({in_use})")
    transaction.change("DELETE FROM sandbox_guest_parts WHERE part NOT IN (SELECT part FROM sandbox_guests)")


def find_guest(label: GuestLabel, own: Guest, database: Database, *, trusted: bool) -> Guest:
    """Call it on a guest thread, and outside any transaction: it may have to compile."""

    def read_parts() -> dict[str, memoryview]:
        with database.transaction("read") as transaction:
            return {name: _read_part(transaction, digest) for name, digest in label.stored.items()}

    guest = saved.choose_guest(own, label.kind, label.part_ids, read_parts, trusted=trusted, advice=_ADVICE)
    if guest is not own:
        _labels[guest] = label
    return guest


def _read_part(transaction: Transaction, digest: str) -> memoryview:
    statement = "SELECT data FROM sandbox_guest_parts WHERE part = ? AND length(data) <= ?"
    for (data,) in transaction.rows(statement, digest, _MAX_PART_BYTES):
        if isinstance(data, bytes) and hashlib.sha256(data).hexdigest() == digest:
            return memoryview(data)
    raise LoadError("The stored session is damaged: a part of its guest is missing or changed")
