"""A connection to PostgreSQL that gives up on a silent server.

One that is frozen, as in a paused container, still has a kernel that answers TCP. The driver would wait for ever.
"""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg

from ..._util.watchdog import watchdog
from .database import Row

_SLOWEST_BYTES_PER_SECOND = 1e6


class Connection:
    def __init__(self, options: dict[str, Any], patience: float) -> None:
        """`patience` is how many seconds a statement may take."""
        self._patience = patience
        # With no prepared statements, and no settings beyond a transaction, it works through a pooler.
        self._driver = psycopg.connect(autocommit=True, prepare_threshold=None, **options)
        try:
            # The driver may close its own descriptor at any time, and the number then be used for another file.
            self._socket = socket.socket(fileno=os.dup(self._driver.fileno()))
        except OSError as error:
            self._driver.close()
            raise psycopg.OperationalError(str(error)) from error

    @property
    def is_closed(self) -> bool:
        return self._driver.closed

    def execute(self, statement: str, parameters: Sequence[object] | None = None) -> psycopg.Cursor[Row]:
        """Without parameters, it takes several statements."""
        with self._within(self._patience):
            return self._driver.execute(statement.encode(), parameters, binary=parameters is not None)

    def copy(self, table: str, types: Sequence[str], rows: Sequence[Row]) -> None:
        size = sum(len(value) for row in rows for value in row if isinstance(value, bytes))
        with (
            self._within(self._patience + size / _SLOWEST_BYTES_PER_SECOND),
            self._driver.cursor().copy(f"COPY {table} FROM STDIN (FORMAT BINARY)".encode()) as copy,
        ):
            copy.set_types(types)
            for row in rows:
                copy.write_row(row)

    @contextmanager
    def _within(self, seconds: float) -> Iterator[None]:
        until = time.monotonic() + seconds

        def cut_off_if_late() -> None:
            if time.monotonic() > until:
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)

        watchdog.watch(cut_off_if_late)
        try:
            yield
        except psycopg.OperationalError as error:
            if self.is_closed and time.monotonic() > until:
                raise psycopg.OperationalError(f"it did not answer within {seconds:g} s") from error
            raise
        finally:
            watchdog.forget(cut_off_if_late)

    def close(self) -> None:
        self._driver.close()
        self._socket.close()
