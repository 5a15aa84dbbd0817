"""What a full audit record holds, so that its run can be replayed."""

from __future__ import annotations

import base64
import zlib
from typing import Any

from .execution import Execution


def pack(content: bytes | bytearray) -> str:
    return base64.b64encode(zlib.compress(content, 1)).decode()


def recording_of(execution: Execution, start: str | None) -> dict[str, Any] | None:
    job, guest, paused = execution.world.job, execution.start.guest, execution.start.paused
    if execution.world.recorder is None or execution.world.recorder.journal is None:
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
        "journal": pack(execution.world.recorder.journal),
    }
