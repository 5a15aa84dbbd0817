"""Pieces of sessions, stored once each under a hash of their content.

An object is some bytes and a list of other objects. Its digest covers both, and its user's name. So a digest vouches
for all that lies below it, and two users never share an object. Each object counts its uses, and goes with the last.
"""

from __future__ import annotations

import hashlib
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ..._util.inflate import inflate
from ...errors import LoadError
from ...limits import MIB
from ..checks import require
from .database import Database, Transaction

Digest = bytes
DIGEST_BYTES = 32
# About what the database needs beside an object's bytes. It counts against the quota.
_ROW_BYTES = 100
_READ_BATCH_BYTES = 16 * MIB


class Object(NamedTuple):
    children: Sequence[Digest]
    data: bytes


def _digest(owner: str, children: bytes, data: bytes) -> Digest:
    hasher = hashlib.sha256(f"{owner}\0{len(children)}\0".encode() + children)
    hasher.update(data)
    return hasher.digest()


def _is_digests(joined: object) -> bool:
    return isinstance(joined, bytes) and not len(joined) % DIGEST_BYTES


def split_digests(joined: bytes) -> list[Digest]:
    require(_is_digests(joined))
    return [joined[start : start + DIGEST_BYTES] for start in range(0, len(joined), DIGEST_BYTES)]


def as_count(value: object) -> int:
    """Damage to a count must not keep a session from being deleted."""
    return value if isinstance(value, int) and 0 <= value < 2**62 else 0


def _missing() -> LoadError:
    return LoadError("The stored session is damaged: a part of it is missing")


class Reader:
    def __init__(self, transaction: Transaction, owner: str) -> None:
        self.transaction = transaction
        self._owner = owner

    def digest_of(self, data: bytes) -> Digest:
        """Of an object with no children."""
        return _digest(self._owner, b"", data)

    def get(
        self, digests: Iterable[Digest], max_bytes: int, max_children: int = 0, *, max_total: float = math.inf
    ) -> dict[Digest, Object]:
        """Raises LoadError or ValueError unless each is there, is within these sizes, and has its digest."""
        statement = (
            "SELECT digest, children, data FROM sandbox_objects JOIN sandbox_contents USING (id) "
            "WHERE length(children) <= ? AND length(data) <= ? AND digest {among}"
        )
        # zlib can make bytes a little longer.
        most = max_children * DIGEST_BYTES, max_bytes + max_bytes // 100 + 100
        wanted, found, step = list(dict.fromkeys(digests)), {}, max(1, _READ_BATCH_BYTES // sum(most))
        for start in range(0, len(wanted), step):
            for digest, children, packed in self.transaction.rows_among(statement, wanted[start : start + step], *most):
                require(isinstance(packed, bytes))
                found[digest] = Object(split_digests(children), inflate(packed, max_bytes))
                max_total -= len(found[digest].data)
                require(max_total >= 0 and _digest(self._owner, children, found[digest].data) == digest)
        if found.keys() != set(wanted):
            raise _missing()
        return found


class Batch:
    """The objects that one change may need. Those that turn out to be stored already cost nothing."""

    def __init__(self, owner: str) -> None:
        self._owner = owner
        self._objects: dict[Digest, Object] = {}
        self._packed: dict[Digest, bytes] = {}

    def add(self, data: bytes, children: Sequence[Digest] = ()) -> Digest:
        digest = _digest(self._owner, b"".join(children), data)
        self._objects[digest] = Object(children, data)
        return digest

    def pack(self, database: Database) -> None:
        """Compresses ahead of the transaction, so that other writers do not wait for that."""
        wanted: Collection[Digest] = self._objects
        if sum(len(item.data) for item in self._objects.values()) > MIB:
            with database.transaction("read") as transaction:
                wanted = self._unstored(transaction)
        for digest in wanted:
            self._packed_data(digest)

    def _packed_data(self, digest: Digest) -> bytes:
        if digest not in self._packed:
            self._packed[digest] = zlib.compress(self._objects[digest].data, 1)
        return self._packed[digest]

    def _unstored(self, transaction: Transaction) -> set[Digest]:
        stored = transaction.rows_among("SELECT digest FROM sandbox_objects WHERE digest {among}", self._objects)
        return self._objects.keys() - {digest for (digest,) in stored}

    def write(self, transaction: Transaction, used: Iterable[Digest], given_up: Iterable[Digest]) -> int:
        """Adds a use of some objects, and ends one of others. Gives by how many bytes the user's share has grown.

        The transaction must have the user's lock.
        """
        unstored, uses, waiting = self._unstored(transaction), Counter[Digest](), list(used)
        while waiting:
            uses[digest := waiting.pop()] += 1
            if digest in unstored and uses[digest] == 1:
                waiting += self._objects[digest].children
        new = {digest: uses.pop(digest) for digest in self._objects if digest in unstored and digest in uses}
        uses.subtract(given_up)
        freed = _delete_unused(transaction, self._owner, uses)
        _count_uses(transaction, self._owner, uses)
        return self._insert(transaction, new) - freed

    def _insert(self, transaction: Transaction, uses: dict[Digest, int]) -> int:
        objects, contents = [], []
        for number, (digest, count) in zip(transaction.new_ids(len(uses)) if uses else (), uses.items(), strict=True):
            children, packed = b"".join(self._objects[digest].children), self._packed_data(digest)
            objects.append((number, digest, count, _ROW_BYTES + len(children) + len(packed), self._owner))
            contents.append((number, children, packed))
        transaction.insert("sandbox_objects", objects)
        transaction.insert("sandbox_contents", contents)
        return sum(size for _, _, _, size, _ in objects)


def delete_objects_of(transaction: Transaction, owner: str) -> None:
    """It reads the whole table, so it is only for what damage has left behind."""
    numbers = "SELECT id FROM sandbox_objects WHERE owner = ?"
    transaction.change(f"DELETE FROM sandbox_contents WHERE id IN ({numbers})", owner)
    transaction.change("DELETE FROM sandbox_objects WHERE owner = ?", owner)


def _delete_unused(transaction: Transaction, owner: str, changes: Counter[Digest]) -> int:
    """Deletes what the changes leave with no use, and notes in them what that means for its children.

    A new turn uses most of what the oldest one gives up. Those changes cancel out, and touch no row.
    """
    freed, falling = 0, [digest for digest, change in changes.items() if change < 0]
    while falling:
        rows = transaction.rows_among(
            "SELECT id, digest, uses, size FROM sandbox_objects WHERE owner = ? AND digest {among}", falling, owner
        )
        unused = []
        for number, digest, uses, size in rows:
            # If its count is damaged, another session may still need it.
            if as_count(uses) and uses + changes[digest] <= 0:
                unused.append(number)
                freed += as_count(size)
                del changes[digest]
        lists = transaction.rows_among("SELECT children FROM sandbox_contents WHERE id {among}", unused)
        children = [child for (joined,) in lists if _is_digests(joined) for child in split_digests(joined)]
        for table in ("sandbox_contents", "sandbox_objects"):
            transaction.change_among(f"DELETE FROM {table} WHERE id {{among}}", unused)
        changes.subtract(children)
        falling = [digest for digest in set(children) if changes[digest] < 0]
    return freed


def _count_uses(transaction: Transaction, owner: str, changes: Counter[Digest]) -> None:
    by_change = defaultdict[int, list[Digest]](list)
    for digest, change in changes.items():
        if change:
            by_change[change].append(digest)
    for change, digests in by_change.items():
        count = transaction.change_among(
            "UPDATE sandbox_objects SET uses = uses + ? WHERE owner = ? AND digest {among}", digests, change, owner
        )
        if change > 0 and count != len(digests):
            raise _missing()
