"""`SessionStore`: where sessions are kept, by which rules, and their upkeep."""

from __future__ import annotations

import builtins
import os
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from types import EllipsisType

from ..._util import envelope
from ..._util.closing import Closing
from ..._util.threads import off_loop
from ...errors import LoadError, NoSuchSession, UsageError
from ...limits import check_duration, require_count
from ..history import check_history
from .database import Row
from .guests import delete_unused_guests
from .location import database_at
from .records import AT_ADDRESS, EXPIRED, NOT_EXPIRED, SERIAL, Address, Records, check_names, owner_of

Duration = float | timedelta


@dataclass(frozen=True, kw_only=True)
class StoredSession:
    id: str
    user: str | None
    # The number of its last turn.
    turn: int
    is_paused: bool
    created: datetime
    updated: datetime
    expires: datetime | None


class SessionStore(Closing):
    """Keeps sessions in a SQLite file, or at a postgresql:// URL. Threads, sandboxes and processes can share one.

    `key` signs what is stored, and a store opens only with the key that it was made with. `trusted` lets an unsigned
    store's own guests be used. `history` is how many turns each session keeps, `quota_bytes` bounds each user, and a
    session ends `expire_after` its last change. A change waits up to `wait` for its turn, and a dead process holds a
    session up for at most `lease`. Times are in seconds.
    """

    def __init__(
        self,
        url: str | os.PathLike[str],
        *,
        key: bytes | str | None = None,
        trusted: bool = False,
        history: int = 100,
        quota_bytes: int | None = None,
        expire_after: Duration | None = None,
        wait: Duration = 60,
        lease: Duration = 5,
        create: bool = True,
    ) -> None:
        envelope.check_key(key)
        check_history(history)
        if quota_bytes is not None:
            require_count("quota_bytes", quota_bytes)
        for name, flag in (("trusted", trusted), ("create", create)):
            if not isinstance(flag, bool):
                raise UsageError(f"{name} must be True or False")
        self._history = history
        self._is_trusted = trusted or key is not None
        self._wait, self._lease = _seconds("wait", wait), _seconds("lease", lease)
        self._records = Records(
            key, quota_bytes, None if expire_after is None else _seconds("expire_after", expire_after)
        )
        self._database = database_at(url, self._wait, create)
        try:
            self._records.check_seal(self._database.prepare(self._records.new_seal(), may_create=create))
        except BaseException:
            self.close()
            raise

    def list(self, user: str | EllipsisType | None = ...) -> builtins.list[StoredSession]:
        """That user's sessions, or everybody's if `user` is left out. The one that changed last comes first."""
        of_user, owner = ("", []) if user is ... else ("AND owner = ?", [owner_of(user)])
        columns = "name, owner, turn, is_paused, created, updated, expires"
        statement = f"SELECT {columns} FROM sandbox_sessions WHERE {NOT_EXPIRED} {of_user} ORDER BY updated DESC"
        with self._database.transaction("read") as transaction:
            rows = transaction.rows(statement, transaction.now(), *owner)
        try:
            return [_listed(row) for row in rows]
        except (TypeError, ValueError, OverflowError, OSError):
            raise self._database.failure("is damaged: its list of sessions cannot be read") from None

    def usage(self, user: str | None = None) -> int:
        """The bytes that count against the user's quota."""
        with self._database.transaction("read") as transaction:
            return self._records.usage(transaction, owner_of(user))

    def delete(self, id: str, user: str | None = None) -> bool:
        """Frees all that no other session of that user needs. False if there is no such session."""
        return self._delete_where("owner = ? AND name = ?", check_names(id, user), id) > 0

    def prune(
        self, *, older_than: Duration | None = None, history: int | None = None, user: str | EllipsisType | None = ...
    ) -> int:
        """Deletes the sessions that have expired, or not changed for `older_than`, and gives their number.

        It cuts the others' `history` to that many turns, and deletes the guests that no session needs.
        """
        age = None if older_than is None else _seconds("older_than", older_than)
        if history is not None:
            check_history(history)
        of_user, owner = ("1 = 1", []) if user is ... else ("owner = ?", [owner_of(user)])
        with self._database.transaction("read") as transaction:
            now = transaction.now()
        idle = f"{of_user} AND (expires <= ? OR updated < ?) AND (lease IS NULL OR lease_until < ?)"
        count = self._delete_where(idle, *owner, now, 0 if age is None else now - age, now, frees_space=False)
        damaged = [] if history is None else self._shorten_where(history, of_user, *owner)
        with self._database.transaction("write") as transaction:
            delete_unused_guests(transaction)
        self._database.free_space()
        if damaged:
            first = f"{damaged[0].name!r:.220} of the user {damaged[0].owner or None!r:.220}"
            raise LoadError(f"All was pruned but the history of {len(damaged):,} damaged session(s). Delete {first}")
        return count

    def _shorten_where(self, turns: int, condition: str, *parameters: object) -> builtins.list[Address]:
        """Gives the sessions that are too damaged for it."""
        damaged = []
        for address in self._addresses(condition, *parameters):
            try:
                with self._database.transaction("write") as transaction:
                    self._records.lock(transaction, address.owner)
                    self._records.shorten(transaction, address, turns)
            except NoSuchSession:
                continue
            except LoadError:
                damaged.append(address)
        return damaged

    def _delete_some_expired(self) -> None:
        """Done for each new session, so that expired ones do not pile up where nobody prunes."""
        with self._database.transaction("read") as transaction:
            now = transaction.now()
        self._delete_where(EXPIRED, now, now, most=2)

    def _addresses(self, condition: str, *parameters: object, most: int = 2**62) -> builtins.list[Address]:
        statement = f"SELECT owner, name, {SERIAL} FROM sandbox_sessions WHERE {condition} LIMIT {most}"
        with self._database.transaction("read") as transaction:
            return [Address(*row) for row in transaction.rows(statement, *parameters)]

    def _delete_where(self, condition: str, *parameters: object, most: int = 2**62, frees_space: bool = True) -> int:
        count, still = 0, f"SELECT 1 FROM sandbox_sessions WHERE {AT_ADDRESS} AND {condition}"
        for address in self._addresses(condition, *parameters, most=most):
            with self._database.transaction("write") as transaction:
                self._records.lock(transaction, address.owner)
                if transaction.rows(still, *address, *parameters):
                    count += self._records.delete(transaction, address)
        if count and frees_space:
            self._database.free_space()
        return count

    async def alist(self, user: str | EllipsisType | None = ...) -> builtins.list[StoredSession]:
        return await off_loop(self.list, user)

    async def ausage(self, user: str | None = None) -> int:
        return await off_loop(self.usage, user)

    async def adelete(self, id: str, user: str | None = None) -> bool:
        return await off_loop(self.delete, id, user)

    async def aprune(
        self, *, older_than: Duration | None = None, history: int | None = None, user: str | EllipsisType | None = ...
    ) -> int:
        return await off_loop(self.prune, older_than=older_than, history=history, user=user)

    def close(self) -> None:
        self._database.close()

    def __repr__(self) -> str:
        return f"SessionStore({self._database.place!r})"


def _seconds(name: str, duration: Duration) -> float:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if seconds is None:
        raise UsageError(f"{name} must be a number of seconds")
    check_duration(name, seconds)
    return min(seconds, 1e9 if name in ("expire_after", "older_than") else 1e6)


def _listed(row: Row) -> StoredSession:
    name, owner, turn, is_paused, created, updated, expires = row
    return StoredSession(
        id=str(name),
        user=str(owner) or None,
        turn=int(turn),
        is_paused=bool(is_paused),
        created=datetime.fromtimestamp(created, UTC),
        updated=datetime.fromtimestamp(updated, UTC),
        expires=None if expires is None else datetime.fromtimestamp(expires, UTC),
    )
