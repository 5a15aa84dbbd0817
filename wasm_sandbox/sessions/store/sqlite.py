"""A store in one file, for the processes of one machine."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from ..._util import forking
from ..lane import keep_trying
from .database import Database, Mode, Row, Transaction

# Within the 999 parameters that an old SQLite allows.
_BATCH = 900
_MAX_LOG_BYTES = 4 << 20


class _Transaction(Transaction):
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        return self._connection.execute(statement, parameters).fetchall()

    def change(self, statement: str, *parameters: object) -> int:
        return self._connection.execute(statement, parameters).rowcount

    def _in_batches(self, statement: str, values: Sequence[object]) -> Iterator[tuple[str, Sequence[object]]]:
        for start in range(0, len(values), _BATCH):
            batch = values[start : start + _BATCH]
            yield statement.format(among=f"IN ({','.join('?' * len(batch))})"), batch

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        if rows:
            self._connection.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(rows[0]))})", rows)

    def new_ids(self, count: int) -> Sequence[int]:
        # Of both tables, or one row that damage has taken would stop every writer.
        [highest] = self.rows("SELECT (SELECT max(id) FROM sandbox_objects), (SELECT max(id) FROM sandbox_contents)")
        first = 1 + max((number for number in highest if isinstance(number, int)), default=0)
        return range(first, first + count)

    def lock(self, name: str) -> None:
        """SQLite has one writer at a time."""

    def now(self) -> float:
        return time.time()


class SQLiteDatabase(Database):
    # The driver raises the second if SQLite's message quotes a part of the file that is not text.
    _errors = (sqlite3.Error, UnicodeDecodeError)
    _column_types = {"bytes": "BLOB", "id": "INTEGER PRIMARY KEY"}  # noqa: RUF012

    def __init__(self, path: str, wait: float, *, may_create: bool) -> None:
        super().__init__(wait)
        self.place = os.path.abspath(os.path.expanduser(path))
        try:
            # Closing a descriptor would drop the locks that this process has on a file in use. So it must be new.
            with suppress(FileExistsError):
                if may_create:
                    os.close(os.open(self.place, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            self._identity = os.stat(self.place)
        except OSError as error:
            raise self.failure(f"cannot be opened: {error.strerror}") from error
        if may_create:
            self._set_up_file()

    def _set_up_file(self) -> None:
        def set_up() -> bool:
            try:
                with forking.postponed(), closing(self._connect()) as connection:
                    if connection.execute("PRAGMA journal_mode").fetchone() != ("wal",):
                        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
                        connection.execute("PRAGMA journal_mode = WAL")
            except self._errors as error:
                # Of two processes that make the file together, SQLite refuses one without waiting.
                if _code(error) != sqlite3.SQLITE_BUSY:
                    raise self.failure(self._cause(error)) from error
                return False
            return True

        if not keep_trying(set_up, None, time.monotonic() + self.wait):
            raise self.failure(self._locked())

    def _connect(self) -> sqlite3.Connection:
        self._before_acknowledging()
        address = f"{Path(self.place).as_uri()}?mode=rw"
        connection = sqlite3.connect(
            address, timeout=self.wait, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            connection.execute("PRAGMA trusted_schema = OFF")
            connection.execute(f"PRAGMA journal_size_limit = {_MAX_LOG_BYTES}")
        except BaseException:
            connection.close()
            raise
        return connection

    def _begin(self, connection: sqlite3.Connection, mode: Mode) -> Transaction:
        self._before_acknowledging()
        if mode != "read":
            connection.execute(f"PRAGMA synchronous = {'FULL' if mode == 'write' else 'NORMAL'}")
        connection.execute("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")
        return _Transaction(connection)

    def _before_acknowledging(self) -> None:
        """SQLite goes on writing to a file that was removed or replaced."""
        with suppress(OSError):
            if os.path.samestat(os.stat(self.place), self._identity):
                return
        raise self.failure("is gone: its file was removed or replaced")

    def _has_tables(self, transaction: Transaction) -> bool:
        # These are programs, and one that came with the file need never end.
        programs = "lower(type) IN ('view', 'trigger') AND lower(tbl_name) GLOB 'sandbox_*'"
        if transaction.rows(f"SELECT 1 FROM sqlite_master WHERE {programs}"):
            raise self.failure("is damaged: it has a view or a trigger that is not its own")
        return bool(transaction.rows("SELECT 1 FROM sqlite_master WHERE name = 'sandbox_format'"))

    def _cause(self, error: Exception) -> str:
        causes = {
            sqlite3.SQLITE_BUSY: self._locked(),
            sqlite3.SQLITE_FULL: "is full",
            sqlite3.SQLITE_IOERR: "cannot be read or written. Its disk may be full",
            sqlite3.SQLITE_CORRUPT: "is damaged",
            sqlite3.SQLITE_NOTADB: "is damaged, or is not a SQLite file",
        }
        # The statements are sound, so these mean other tables or values. SQLite's message may quote the file.
        if _code(error) in (sqlite3.SQLITE_OK, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT):
            return f"is damaged: {str(error)!a:.100}"
        return causes.get(_code(error), f"cannot be used: {error}")

    def free_space(self) -> None:
        with self._permit(), suppress(*self._errors), closing(self._connect()) as connection:
            connection.executescript("PRAGMA incremental_vacuum")
            # Emptying the log holds up writers while it waits for readers. A later checkpoint can do it as well.
            connection.execute("PRAGMA busy_timeout = 200")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _code(error: Exception) -> int:
    """The primary one, without its detail."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
