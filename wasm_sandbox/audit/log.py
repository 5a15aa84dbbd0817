from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._util.logs import logger
from ..errors import UsageError

if TYPE_CHECKING:
    from ..contract import CodeExecutionResult
    from ..run.plan import Plan, RunInfo

Record = dict[str, Any]


class AuditLog:
    """Appends one line of JSON for each run. With `full`, a record holds all that is needed to replay it.

    `redact` is given each record, and returns the one to write.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, full: bool = False, redact: Callable[[Record], Record] | None = None
    ) -> None:
        if not isinstance(path, str | os.PathLike) or not (redact is None or callable(redact)):
            raise UsageError("An audit log takes a path, and for redact a function")
        self.path = os.path.abspath(os.path.expanduser(path))
        self.full = full
        self._redact = redact
        try:
            os.close(self._open())
        except OSError as error:
            raise UsageError(f"Cannot write the audit log {self.path}: {error.strerror}") from error

    def _open(self) -> int:
        """For each record, so that the file can be rotated."""
        return os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600)

    def _add(self, plan: Plan, outcome: CodeExecutionResult | BaseException, facts: Callable[[], RunInfo]) -> None:
        from .record import as_line, make_record

        try:
            record = make_record(plan, outcome, facts(), full=self.full)
            bare = {name: record[name] for name in ("format", "id", "time", "status")}
            try:
                line = as_line({"format": bare["format"], **self._redact(record)} if self._redact else record)
            except Exception:
                logger().exception("The audit record %s could not be redacted, so most of it is left out", bare["id"])
                line = as_line(bare | {"redaction_failed": True})
            with open(self._open(), "wb", buffering=0) as file:
                # One write, so that the lines of several processes do not mix.
                if file.write(line) < len(line):
                    raise OSError("the line was cut short")
        except Exception:
            logger().exception("An audit record could not be written to %s", self.path)


def as_audit_log(audit: AuditLog | str | os.PathLike[str] | None) -> AuditLog | None:
    return audit if isinstance(audit, AuditLog | None) else AuditLog(audit)
