"""What an interpreter does for the code when it exits."""

from __future__ import annotations

import errno
import gc
import io
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

lost_writes: list[OSError] = []


def note_if_lost(error: BaseException | None) -> bool:
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        lost_writes.append(OSError(*error.args))
        return True
    return False


def _unraisable(report: Any) -> None:
    if not note_if_lost(report.exc_value):
        sys.__unraisablehook__(report)


def install() -> None:
    sys.unraisablehook = _unraisable


def release_variables(namespace: dict[str, Any]) -> None:
    """Runs finalizers, so that a zip or gzip file that was never closed gets its end."""
    for name in list(namespace):
        value = namespace.get(name)
        if hasattr(type(value), "__del__") or not (callable(value) or isinstance(value, ModuleType | str | int)):
            namespace.pop(name, None)
    value = None
    gc.collect()
    _close_databases()


def _close_databases() -> None:
    """A connection that a class or a module holds outlives the variables, and would leave its journal behind."""
    if (sqlite := sys.modules.get("_sqlite3")) is None:
        return
    for item in gc.get_objects():
        if issubclass(type(item), sqlite.Connection):
            with suppress(sqlite.Error):
                # Closing does not roll back while a cursor is left.
                sqlite.Connection.rollback(item)
                sqlite.Connection.close(item)


def flush_open_files() -> None:
    for item in gc.get_objects():
        if issubclass(type(item), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            with suppress(ValueError):  # it is closed already
                try:
                    item.flush()
                except OSError as error:
                    lost_writes.append(error)


def raise_for_lost_writes() -> None:
    """Python ignores a failure to write a file that was never closed. A run that lost data must not end `ok`."""
    if lost_writes:
        error, lost_writes[:] = lost_writes[0], []
        raise OSError(error.errno, f"{error.strerror}: the end of a file that was never closed is lost")
