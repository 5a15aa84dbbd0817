from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._util import real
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
        from .lines import Appender, open_to_append

        if not isinstance(path, str | os.PathLike) or not (redact is None or callable(redact)):
            raise UsageError("An audit log takes a path, and for redact a function")
        self.path = os.path.abspath(os.path.expanduser(path))
        self.full = full
        self._redact = redact
        self._appender = Appender(self.path)
        try:
            real.close(open_to_append(self.path))
        except OSError as error:
            raise UsageError(f"Cannot write the audit log {self.path}: {error.strerror}") from error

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
            self._appender.append(line)
        except Exception:
            logger().exception("An audit record could not be written to %s", self.path)


def as_audit_log(audit: AuditLog | str | os.PathLike[str] | None) -> AuditLog | None:
    return audit if isinstance(audit, AuditLog | None) else AuditLog(audit)
