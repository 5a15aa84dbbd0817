"""What the audit log says of a run. docs/audit.md lists the fields."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import zlib
from dataclasses import asdict
from datetime import UTC, datetime

from python_wasm.runner.protocol import shorten

from ..contract import CodeExecutionResult
from ..execution import Execution
from ..plan import Plan
from ..tools.call import ToolRecord
from .log import Record

FORMAT = 1
_MAX_REJECTED_CHARACTERS = 100_000


def as_line(record: Record) -> bytes:
    """ASCII, so that nothing in it can pass for the end of a line or steer a terminal."""
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"


def pack(content: bytes | bytearray) -> str:
    return base64.b64encode(zlib.compress(content, 1)).decode()


def make_record(
    plan: Plan,
    outcome: CodeExecutionResult | BaseException,
    execution: Execution | None,
    stage: dict[str, str],
    *,
    full: bool,
) -> Record:
    raised = isinstance(outcome, BaseException)
    result = (
        CodeExecutionResult(error=f"{type(outcome).__name__}: {outcome}")
        if isinstance(outcome, BaseException)
        else outcome
    )
    code = plan.job.code.decode(errors="replace")
    calls = [
        asdict(item.call) | {"decision": _decision(plan, item)}
        | {"outcome": item.outcome, "error": item.error, "seconds": item.seconds}
        for item in result.tool_calls
    ]  # fmt: skip
    record = {
        "format": FORMAT,
        "id": execution.gate.id if execution else os.urandom(12).hex(),
        "time": datetime.now(UTC).isoformat(),
        "user": plan.catalogue.user,
        "session": stage.get("session"),
        "resumed": bool(execution and execution.start.paused),
        "language": (plan.request.language or "python")[:40],
        "code": code if execution else shorten(code, _MAX_REJECTED_CHARACTERS),
        "code_sha256": hashlib.sha256(plan.job.code).hexdigest(),
        "limits": asdict(plan.limits),
        "mounts": {path: mount.mode for path, mount in plan.mounts.items()},
        "tool_calls": calls + [asdict(call) | {"decision": "pending"} for call in result.pending],
        "status": "raised" if raised else result.status,
        "error": result.error,
        "rolled_back": result.rolled_back,
        "usage": asdict(result.usage),
    }
    if full and execution is not None and not raised:
        record |= {"stdout": result.stdout, "stderr": result.stderr, "result": result.result}
        record["recording"] = _recording(execution, stage.get("start"))
    return record


def _decision(plan: Plan, record: ToolRecord) -> str:
    tool = plan.catalogue.tools.get(record.call.name)
    return "refused" if record.outcome == "refused" else "approved" if tool and tool.needs_approval else "allowed"


def _recording(execution: Execution, start: str | None) -> Record | None:
    job, guest, paused = execution.job, execution.start.guest, execution.start.paused
    if execution.recorder is None or execution.recorder.journal is None:
        return None
    return {
        "guest": guest.kind,
        "parts": guest.part_ids,
        "start": start,
        "shown": paused.shown if paused else (0, 0),
        "has_tools": job.has_tools,
        "helpers": job.helpers.decode(errors="replace"),
        "inputs": job.inputs.decode(errors="replace"),
        "stdin": pack(job.stdin),
        "files": {path: pack(content) for path, content in job.files.items()},
        "journal": pack(execution.recorder.journal),
    }
