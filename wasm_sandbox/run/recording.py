"""What an audit record says beyond the request and the result."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from ..contract import CodeExecutionResult
    from .execution import Execution
    from .plan import Plan


class RunInfo(NamedTuple):
    id: str
    was_run: bool = False
    resumed: bool = False
    session: str | None = None
    recording: dict[str, Any] | None = None


class Auditor(Protocol):
    """What a run needs of an AuditLog."""

    full: bool

    def _add(self, plan: Plan, outcome: CodeExecutionResult | BaseException, facts: Callable[[], RunInfo]) -> None: ...


def pack(content: bytes | bytearray) -> str:
    return base64.b64encode(zlib.compress(content, 1)).decode()


def recording_of(execution: Execution, start: str | None) -> dict[str, Any] | None:
    job, guest, paused = execution.job, execution.start.guest, execution.start.paused
    if execution.recorder is None or execution.recorder.journal is None:
        return None
    return {
        "guest": guest.kind,
        "parts": guest.part_ids,
        "start": start,
        "shown": paused.shown if paused else (0, 0),
        "has_tools": job.has_tools,
        "values": job.values,
        "helpers": job.helpers.decode(errors="replace"),
        "inputs": job.inputs.decode(errors="replace"),
        "stdin": pack(job.stdin),
        "files": {path: pack(content) for path, content in job.files.items()},
        "journal": pack(execution.recorder.journal),
    }
