"""What the store needs of a database: transactions, a few connections, and the same tables in each kind."""

from __future__ import annotations

import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal

from ..._util import forking, real
from ...errors import ClosedError, LoadError, StoreError

FORMAT = 1
MAX_CONNECTIONS = 8
Row = tuple[Any, ...]
# A lease need not outlast the machine, so writing one does not wait for the disk.
Mode = Literal["read", "write", "lease"]

_TABLES = """
CREATE TABLE sandbox_format (version INTEGER NOT NULL, seal {bytes} NOT NULL);
CREATE TABLE sandbox_users (owner TEXT PRIMARY KEY, bytes BIGINT NOT NULL);
CREATE TABLE sandbox_sessions (
    serial TEXT PRIMARY KEY, owner TEXT NOT NULL, name TEXT NOT NULL,
    turn BIGINT NOT NULL, is_paused INTEGER NOT NULL, guest TEXT,
    created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL, expires DOUBLE PRECISION,
    lease TEXT, lease_until DOUBLE PRECISION, waiter TEXT, waiter_until DOUBLE PRECISION,
    record {bytes} NOT NULL, UNIQUE (owner, name)
);
CREATE INDEX sandbox_sessions_by_expiry ON sandbox_sessions (expires) WHERE expires IS NOT NULL;
CREATE TABLE sandbox_objects (
    id {id}, digest {bytes} NOT NULL UNIQUE, uses BIGINT NOT NULL, size BIGINT NOT NULL, owner TEXT NOT NULL
);
CREATE TABLE sandbox_contents (id {id}, children {bytes} NOT NULL, data {bytes} NOT NULL);
CREATE TABLE sandbox_guests (guest TEXT NOT NULL, part TEXT NOT NULL, PRIMARY KEY (guest, part));
CREATE TABLE sandbox_guest_parts (part TEXT PRIMARY KEY, data {bytes} NOT NULL)
"""


class Transaction(ABC):
    """Statements have `?` for each parameter. In those for a list, `{among}` follows the column."""

    @abstractmethod
    def rows(self, statement: str, *parameters: object) -> list[Row]: ...

    @abstractmethod
    def change(self, statement: str, *parameters: object) -> int:
        """Gives the number of rows that it changed."""

    @abstractmethod
    def _in_batches(self, statement: str, values: Sequence[object]) -> Iterator[tuple[str, Sequence[object]]]: ...

    def rows_among(self, statement: str, values: Collection[object], *parameters: object) -> list[Row]:
        batches = self._in_batches(statement, list(values))
        return [row for text, batch in batches for row in self.rows(text, *parameters, *batch)]

    def change_among(self, statement: str, values: Collection[object], *parameters: object) -> int:
        return sum(self.change(text, *parameters, *batch) for text, batch in self._in_batches(statement, list(values)))

    @abstractmethod
    def insert(self, table: str, rows: Sequence[Row]) -> None:
        """Each row has all of the table's columns."""

    @abstractmethod
    def new_ids(self, count: int) -> Sequence[int]:
        """For objects."""

    @abstractmethod
    def lock(self, name: str) -> None:
        """Waits until no other transaction has that name, and keeps it until this one ends."""

    @abstractmethod
    def now(self) -> float:
        """By the database's clock, which all its users share."""


class Database(ABC):
    # The driver's exceptions, and its words for two kinds of column.
    _errors: tuple[type[Exception], ...]
    _column_types: dict[str, str]
    # Where it is, for messages. It holds no password.
    place: str
    _is_closed = False

    def __init__(self, wait: float) -> None:
        self.wait = wait
        self._idle: list[Any] = []
        self._permits: real.SimpleQueue[None] = real.SimpleQueue()
        for _ in range(MAX_CONNECTIONS):
            self._permits.put(None)
        weakref.finalize(self, _close_all, self._idle)
        _databases.add(self)

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def _begin(self, connection: Any, mode: Mode) -> Transaction: ...

    @abstractmethod
    def _cause(self, error: Exception) -> str:
        """What is wrong with the store, to follow its name in a sentence."""

    @abstractmethod
    def _has_tables(self, transaction: Transaction) -> bool: ...

    def _is_stale(self, connection: Any) -> bool:
        """Whether a connection that has just failed had ended while it was idle."""
        return False

    def _before_acknowledging(self) -> None:  # noqa: B027 (most have nothing to check)
        """Raises StoreError if what was just written will not be found again."""

    def free_space(self) -> None:  # noqa: B027 (a server sees to that itself)
        """Gives the room of what was deleted back to the system."""

    def _locked(self) -> str:
        return f"is locked: another writer has held it for over {self.wait:g} s"

    def failure(self, cause: str) -> StoreError:
        return StoreError(f"The session store at {self.place} {cause}")

    @contextmanager
    def transaction(self, mode: Mode) -> Iterator[Transaction]:
        """All or nothing. One that reads sees the store as it stood at one moment."""
        if self._is_closed:
            raise ClosedError("The session store is closed")
        with self._permit():
            connection, is_sound = None, False
            try:
                connection, transaction = self._start(mode)
                try:
                    yield transaction
                except BaseException as error:
                    with suppress(*self._errors):
                        connection.execute("ROLLBACK")
                        is_sound = not isinstance(error, self._errors)
                    raise
                self._commit(connection, mode)
                is_sound = True
            except self._errors as error:
                raise self.failure(self._cause(error)) from error
            except OverflowError as error:
                raise self.failure("is damaged: a number in it is out of range") from error
            finally:
                if is_sound and not self._is_closed:
                    self._idle.append(connection)
                elif connection is not None:
                    connection.close()

    def _commit(self, connection: Any, mode: Mode) -> None:
        try:
            connection.execute("COMMIT")
        except self._errors as error:
            if mode != "write" or not self._is_stale(connection):
                raise
            raise self.failure("was lost just as it stored a change. history() tells whether it was kept") from error
        if mode == "write":
            self._before_acknowledging()

    @contextmanager
    def _permit(self) -> Iterator[None]:
        # A connection must not reach a forked child, so a fork waits for the busy ones and closes the rest.
        with forking.postponed():
            self._take_permit()
            try:
                yield
            finally:
                self._permits.put(None)

    def _take_permit(self) -> None:
        until = time.monotonic() + self.wait
        while True:
            with suppress(real.Empty):
                return self._permits.get(timeout=0.01)
            if time.monotonic() > until:
                raise self.failure(f"is locked: no connection came free in {self.wait:g} s")
            time.sleep(0.0001)  # under gevent, the holders may be greenlets of this very thread

    def _start(self, mode: Mode) -> tuple[Any, Transaction]:
        while True:
            try:
                connection, is_new = self._idle.pop(), False
            except IndexError:
                connection, is_new = self._connect(), True
            try:
                return connection, self._begin(connection, mode)
            except BaseException as error:
                may_retry = not is_new and isinstance(error, self._errors) and self._is_stale(connection)
                connection.close()
                if not may_retry:
                    raise
                # The others have most likely ended too, and each might take as long to tell.
                _close_all(self._idle)

    def prepare(self, seal: bytes, *, may_create: bool) -> bytes:
        """Makes the tables, with that seal, if there are none. Checks their version, and gives the seal they have."""
        with self.transaction("read") as transaction:
            if self._has_tables(transaction):
                return self._read_seal(transaction)
        if not may_create:
            raise self.failure("is not a session store")
        with self.transaction("write") as transaction:
            transaction.lock("tables")
            if not self._has_tables(transaction):
                for statement in _TABLES.format(**self._column_types).split(";"):
                    transaction.change(statement)
                transaction.insert("sandbox_format", [(FORMAT, seal)])
            return self._read_seal(transaction)

    def _read_seal(self, transaction: Transaction) -> bytes:
        match transaction.rows("SELECT version FROM sandbox_format LIMIT 2"):
            case [(int(version),)] if version > FORMAT:
                raise LoadError(f"The session store is in format {version}, which needs a newer wasm-sandbox")
            case [(version,)] if version == FORMAT:
                [(seal,)] = transaction.rows("SELECT substr(seal, 1, 1000) FROM sandbox_format")
                if isinstance(seal, bytes):
                    return seal
        raise self.failure("is damaged: its format cannot be read")

    def rest(self) -> None:
        """Closes the connections that are idle. It opens others when it needs them."""
        with forking.postponed():
            _close_all(self._idle)

    def close(self) -> None:
        self._is_closed = True
        self.rest()


def _close_all(connections: list[Any]) -> None:
    with suppress(IndexError):
        while True:
            connections.pop().close()


def _close_idle_connections() -> None:
    for database in list(_databases):
        _close_all(database._idle)


_databases: weakref.WeakSet[Database] = weakref.WeakSet()
forking.before_each(_close_idle_connections)
