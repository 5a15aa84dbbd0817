"""What the audit log says of a run. docs/audit.md lists the fields."""

from __future__ import annotations

import copy
import hashlib
import json
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from python_wasm.runner.protocol import shorten

from ..contract import CodeExecutionResult
from ..guests import data
from ..run.plan import Plan, RunInfo
from ..tools.call import ToolCall, ToolRecord

Record = dict[str, Any]
FORMAT = 1
_MAX_REJECTED_CHARACTERS = 100_000


def as_line(record: Record) -> bytes:
    """ASCII, so that nothing in it can pass for the end of a line or steer a terminal."""
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"


def make_record(plan: Plan, outcome: CodeExecutionResult | BaseException, facts: RunInfo, *, full: bool) -> Record:
    raised = isinstance(outcome, BaseException)
    result = (
        CodeExecutionResult(error=f"{type(outcome).__name__}: {outcome}")
        if isinstance(outcome, BaseException)
        else outcome
    )
    code = plan.job.code.decode(errors="replace")
    calls = [
        _described(item.call) | {"decision": _decision(plan, item)}
        | {"outcome": item.outcome, "error": item.error, "seconds": item.seconds}
        for item in result.tool_calls
    ]  # fmt: skip
    record = {
        "format": FORMAT,
        "id": facts.id,
        "time": datetime.now(UTC).isoformat(),
        "user": plan.catalogue.user,
        "session": facts.session,
        "resumed": facts.resumed,
        "language": (plan.request.language or "python")[:40],
        "code": code if facts.was_run else shorten(code, _MAX_REJECTED_CHARACTERS),
        "code_sha256": hashlib.sha256(plan.job.code).hexdigest(),
        "limits": asdict(plan.limits),
        "mounts": {path: mount.mode for path, mount in plan.mounts.items()},
        "tool_calls": calls + [_described(call) | {"decision": "pending"} for call in result.pending],
        "status": "raised" if raised else result.status,
        "error": result.error,
        "rolled_back": result.rolled_back,
        "usage": asdict(result.usage),
    }
    if full and facts.was_run and not raised:
        record |= {"stdout": result.stdout, "stderr": result.stderr, "result": result.result}
        record["recording"] = facts.recording
    return record


def _described(call: ToolCall) -> Record:
    return vars(call) | {"arguments": copy.deepcopy(data.as_tagged(call.arguments))}


def _decision(plan: Plan, record: ToolRecord) -> str:
    tool = plan.catalogue.tools.get(record.call.name)
    return "refused" if record.outcome == "refused" else "approved" if tool and tool.needs_approval else "allowed"
