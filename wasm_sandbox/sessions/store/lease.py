"""Makes the processes that use one stored session take turns.

A holder renews its lease while it works, so that of a dead one soon runs out. Time only decides when another process
may take over. Whether a holder may still write is decided by its token, in the transaction that writes.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress

from ..._util.watchdog import watchdog
from ...errors import SandboxError
from .database import Database, Transaction
from .records import NOT_EXPIRED, Address, gone, taken_over

# How long a waiter keeps its place without asking again.
_PLACE_SECONDS = 1.0
_NO_OTHER_WAITER = "(waiter IS NULL OR waiter = ? OR waiter_until < ?)"


class Lease:
    is_held = _is_renewing = False
    _renew_at = _queue_at = 0.0

    def __init__(
        self, database: Database, address: Address, seconds: float, on_loss: Callable[[Exception], object] | None
    ) -> None:
        self.token = os.urandom(16).hex()
        self._database = database
        self._address = address
        self._seconds = seconds
        self._on_loss = on_loss

    def try_to_take(self) -> bool:
        """If it is taken, this one is next. Otherwise a busy process would take it again at once, every time."""
        take = (
            "UPDATE sandbox_sessions SET lease = ?, lease_until = ?, waiter = NULL "
            f"WHERE serial = ? AND {NOT_EXPIRED} AND (lease IS NULL OR lease_until < ?) AND {_NO_OTHER_WAITER}"
        )
        with self._database.transaction("lease") as transaction:
            now, token = transaction.now(), self.token
            if not transaction.change(take, token, now + self._seconds, self._address.serial, now, now, token, now):
                self._queue(transaction, now)
                return False
        self.is_held, self._renew_at = True, time.monotonic() + self._seconds / 4
        watchdog.watch(self._on_tick)
        return True

    def _queue(self, transaction: Transaction, now: float) -> None:
        serial = self._address.serial
        if not transaction.rows(f"SELECT 1 FROM sandbox_sessions WHERE serial = ? AND {NOT_EXPIRED}", serial, now):
            raise gone(self._address.name)
        if time.monotonic() >= self._queue_at:
            statement = (
                f"UPDATE sandbox_sessions SET waiter = ?, waiter_until = ? WHERE serial = ? AND {_NO_OTHER_WAITER}"
            )
            if transaction.change(statement, self.token, now + _PLACE_SECONDS, serial, self.token, now):
                self._queue_at = time.monotonic() + _PLACE_SECONDS / 3

    def _on_tick(self) -> None:
        if not self._is_renewing and time.monotonic() >= self._renew_at:
            self._is_renewing = True
            watchdog.hand_off(self._renew)

    def _renew(self) -> None:
        # If the store fails now, the next try may work. The write at the end tells in any case.
        with suppress(SandboxError):
            if (loss := self._extend()) and self.is_held and self._on_loss:
                self._on_loss(loss)
        self._renew_at, self._is_renewing = time.monotonic() + self._seconds / 4, False

    def _extend(self) -> Exception | None:
        """Gives why it is lost, if it is."""
        serial, name = self._address.serial, self._address.name
        with self._database.transaction("lease") as transaction:
            statement = "UPDATE sandbox_sessions SET lease_until = ? WHERE serial = ? AND lease = ?"
            if transaction.change(statement, transaction.now() + self._seconds, serial, self.token):
                return None
            is_there = transaction.rows("SELECT 1 FROM sandbox_sessions WHERE serial = ?", serial)
        return taken_over(name) if is_there else gone(name)

    def end_in(self, transaction: Transaction) -> None:
        """Call `forget` once the transaction has succeeded."""
        self._on_loss = None
        statement = "UPDATE sandbox_sessions SET lease = NULL WHERE serial = ? AND lease = ?"
        transaction.change(statement, self._address.serial, self.token)

    def forget(self) -> None:
        self.is_held, self._on_loss = False, None
        watchdog.forget(self._on_tick)

    def give_back(self) -> None:
        """If the store fails, the lease runs out by itself."""
        if self.is_held:
            self.forget()
            with suppress(SandboxError), self._database.transaction("lease") as transaction:
                self.end_in(transaction)
