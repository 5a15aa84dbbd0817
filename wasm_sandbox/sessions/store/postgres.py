"""A store on a PostgreSQL server, for many machines."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

from ..._util.extras import needing
from ...errors import UsageError
from .database import Database, Mode, Row, Transaction

with needing("postgres"):
    import psycopg
    from psycopg import conninfo, errors

Connection = psycopg.Connection[Row]
_BATCH = 5000
_CONNECT_SECONDS = 10
# A process that stalls inside a transaction must not keep its locks for ever.
_STALL_SECONDS = 60
_COLUMNS = {
    "sandbox_objects": ("int8", "bytea", "int8", "int8"),
    "sandbox_contents": ("int8", "bytea", "bytea"),
    "sandbox_format": ("int4",),
    "sandbox_guests": ("text", "text"),
    "sandbox_guest_parts": ("text", "bytea"),
}


class _Transaction(Transaction):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _execute(self, statement: str, parameters: Sequence[object]) -> psycopg.Cursor[Row]:
        return self._connection.execute(statement.replace("?", "%s").encode(), parameters, binary=True)

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        return self._execute(statement, parameters).fetchall()

    def change(self, statement: str, *parameters: object) -> int:
        return self._execute(statement, parameters).rowcount

    def _in_batches(self, statement: str, values: Sequence[object]) -> Iterator[tuple[str, Sequence[object]]]:
        for start in range(0, len(values), _BATCH):
            yield statement.format(among="= ANY(%b)"), [values[start : start + _BATCH]]

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        if rows:
            with self._connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT BINARY)".encode()) as copy:
                copy.set_types(_COLUMNS[table])
                for row in rows:
                    copy.write_row(row)

    def new_ids(self, count: int) -> Sequence[int]:
        statement = "SELECT nextval('sandbox_objects_id_seq') FROM generate_series(1, ?::bigint)"
        return [number for (number,) in self.rows(statement, count)]

    def lock(self, name: str) -> None:
        number = int.from_bytes(hashlib.sha256(f"wasm-sandbox {name}".encode()).digest()[:8], "little", signed=True)
        self.change("SELECT pg_advisory_xact_lock(?::bigint)", number)

    def now(self) -> float:
        return float(self.rows("SELECT extract(epoch FROM clock_timestamp())::float8")[0][0])


class PostgresDatabase(Database):
    _error = psycopg.Error
    _column_types = {"bytes": "BYTEA", "id": "BIGSERIAL PRIMARY KEY"}  # noqa: RUF012

    def __init__(self, url: str, wait: float) -> None:
        super().__init__(wait)
        try:
            given: dict[str, Any] = conninfo.conninfo_to_dict(url)
        except psycopg.Error:
            # The driver's message would show the password.
            raise UsageError("The store's URL is not of the form postgresql://user:password@host:port/name") from None
        # So that a server which vanishes gives an error, and not an endless wait.
        noticing_loss = {"keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
        self._options = {"connect_timeout": _CONNECT_SECONDS, **noticing_loss, **given, "client_encoding": "utf8"}
        host = f"{given.get('host', '')}:{given['port']}" if "port" in given else given.get("host", "")
        self.place = f"postgresql://{host}/{given.get('dbname', '')}"

    def _connect(self) -> Connection:
        # With no prepared statements, and no settings beyond a transaction, it works through a pooler.
        return psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)

    def _begin(self, connection: Connection, mode: Mode) -> Transaction:
        settings: dict[str, object] = {
            "lock_timeout": min(math.ceil(1000 * self.wait), 2**31 - 1),
            "idle_in_transaction_session_timeout": 1000 * _STALL_SECONDS,
            # The tables grow faster than their statistics are renewed, and each lookup has its index.
            "enable_seqscan": "off",
            "jit": "off",
        }
        if mode == "lease":
            settings["synchronous_commit"] = "off"
        level = "REPEATABLE READ READ ONLY" if mode == "read" else "READ COMMITTED"
        statements = [f"BEGIN ISOLATION LEVEL {level}", *(f"SET LOCAL {name} = {to}" for name, to in settings.items())]
        connection.execute("; ".join(statements).encode())
        return _Transaction(connection)

    def _is_stale(self, connection: Connection) -> bool:
        return connection.closed

    def _has_tables(self, transaction: Transaction) -> bool:
        statement = "SELECT 1 FROM pg_class WHERE relname = 'sandbox_format' AND pg_table_is_visible(oid)"
        return bool(transaction.rows(statement))

    def _cause(self, error: Exception) -> str:
        said = str(error).partition("\n")[0]
        if isinstance(error, errors.LockNotAvailable):
            return f"is locked: another writer has held it for over {self.wait:g} s"
        if isinstance(error, errors.DiskFull):
            return "is full"
        if isinstance(error, errors.UndefinedTable | errors.DataCorrupted | errors.IndexCorrupted):
            return f"is damaged: {said}"
        return f"cannot be {'reached' if isinstance(error, psycopg.OperationalError) else 'used'}: {said}"
