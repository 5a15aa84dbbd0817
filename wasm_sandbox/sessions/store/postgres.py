"""A store on a PostgreSQL server, for many machines."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from ..._util.extras import needing
from ...errors import UsageError
from .database import Database, Mode, Row, Transaction

with needing("postgres"):
    import psycopg
    from psycopg import conninfo, errors

    from .postgres_connection import Connection

_BATCH = 5000
_CONNECT_SECONDS = 10
# For a statement, beyond its wait for a lock.
_ANSWER_SECONDS = 30
# A process that stalls inside a transaction must not keep its locks for ever.
_STALL_SECONDS = 60
_DAMAGE = errors.UndefinedTable, errors.UndefinedColumn, errors.DataCorrupted, errors.IndexCorrupted
_COLUMNS = {
    "sandbox_objects": ("int8", "bytea", "int8", "int8", "text"),
    "sandbox_contents": ("int8", "bytea", "bytea"),
    "sandbox_format": ("int4", "bytea"),
    "sandbox_guests": ("text", "text"),
    "sandbox_guest_parts": ("text", "bytea"),
}


class _Transaction(Transaction):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _execute(self, statement: str, parameters: Sequence[object]) -> psycopg.Cursor[Row]:
        return self._connection.execute(statement.replace("?", "%s"), parameters)

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        return self._execute(statement, parameters).fetchall()

    def change(self, statement: str, *parameters: object) -> int:
        return self._execute(statement, parameters).rowcount

    def _in_batches(self, statement: str, values: Sequence[object]) -> Iterator[tuple[str, Sequence[object]]]:
        for start in range(0, len(values), _BATCH):
            yield statement.format(among="= ANY(%b)"), [values[start : start + _BATCH]]

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        if rows:
            self._connection.copy(table, _COLUMNS[table], rows)

    def new_ids(self, count: int) -> Sequence[int]:
        statement = "SELECT nextval('sandbox_objects_id_seq') FROM generate_series(1, ?::bigint)"
        return [number for (number,) in self.rows(statement, count)]

    def lock(self, name: str) -> None:
        number = int.from_bytes(hashlib.sha256(f"wasm-sandbox {name}".encode()).digest()[:8], "little", signed=True)
        self.change("SELECT pg_advisory_xact_lock(?::bigint)", number)

    def now(self) -> float:
        return float(self.rows("SELECT extract(epoch FROM clock_timestamp())::float8")[0][0])


def _options_in(url: str) -> dict[str, Any]:
    # The driver's own message would show the password.
    with suppress(psycopg.Error, ValueError):
        options: dict[str, Any] = conninfo.conninfo_to_dict(url)
        # After a bare / or @, the rest of a password is taken for the host or the database, which messages name.
        is_misread = re.match(r"postgresql://[^?]*[/@][^?]*@", url) or "@" in options.get("host", "")[1:]
        if not is_misread and re.fullmatch(r"[\d,]*", options.get("port", "")) and "\0" not in url:
            return options
    raise UsageError(
        "The store's URL is not of the form postgresql://user:password@host:port/name. "
        "In a password, write @ as %40, / as %2F and % as %25"
    )


class PostgresDatabase(Database):
    _errors = (psycopg.Error,)
    _column_types = {"bytes": "BYTEA", "id": "BIGSERIAL PRIMARY KEY"}  # noqa: RUF012

    def __init__(self, url: str, wait: float) -> None:
        super().__init__(wait)
        given = _options_in(url)
        # So that a server which vanishes gives an error, and not an endless wait.
        noticing_loss = {"keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
        self._options = {"connect_timeout": _CONNECT_SECONDS, **noticing_loss, **given, "client_encoding": "utf8"}
        host = f"{given.get('host', '')}:{given['port']}" if "port" in given else given.get("host", "")
        self.place = f"postgresql://{host}/{given.get('dbname', '')}"

    def _connect(self) -> Connection:
        return Connection(self._options, self.wait + _ANSWER_SECONDS)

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
        connection.execute("; ".join(statements))
        return _Transaction(connection)

    def _is_stale(self, connection: Connection) -> bool:
        return connection.is_closed

    def _has_tables(self, transaction: Transaction) -> bool:
        statement = "SELECT 1 FROM pg_class WHERE relname = 'sandbox_format' AND pg_table_is_visible(oid)"
        return bool(transaction.rows(statement))

    def _cause(self, error: Exception) -> str:
        said = str(error).partition("\n")[0]
        if isinstance(error, errors.LockNotAvailable):
            return self._locked()
        if isinstance(error, errors.DiskFull):
            return "is full"
        if isinstance(error, _DAMAGE):
            return f"is damaged: {said}"
        return f"cannot be {'reached' if isinstance(error, psycopg.OperationalError) else 'used'}: {said}"
