"""Runs a fully recorded run again from its record alone. No tool is called, and nothing is written to the host."""

from __future__ import annotations

import base64
import hashlib
import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from .._util.deadline import Deadline, Stopped
from .._util.inflate import inflate
from ..audit.record import FORMAT
from ..contract import CodeExecutionRequest, CodeExecutionResult
from ..engine.threads import on_guest_thread
from ..errors import LoadError, UsageError
from ..guests.environment import Environment
from ..guests.job import Job, Rejected, require_sizes
from ..guests.tool_calls import Pause
from ..limits import Limits, tighter
from ..mount import Mount
from ..run.execution import Execution
from ..run.journal import Player, Recorder, max_journal_bytes
from ..run.mailbox import Mailbox
from ..run.plan import Settings, make_plan
from ..run.start import Paused, Start
from ..system.host_io import Diverged
from .blob import Blob
from .loose_player import LoosePlayer
from .snapshot import Snapshot

# These come at a moment that no journal can hold.
_STOPPED = ("timeout", "cancelled")


class Recording(BaseModel):
    guest: str
    parts: dict[str, str]
    start: str | None
    shown: tuple[int, int]
    has_tools: bool
    helpers: str
    inputs: str
    stdin: str
    files: dict[str, str]
    journal: str
    values: Literal["plain", "json", "exact"] = "plain"


class Usage(BaseModel):
    fuel: int


class Recorded(BaseModel):
    id: str
    code: str
    code_sha256: str
    limits: dict[str, int | float | None]
    mounts: dict[str, str]
    status: str
    error: str | None
    rolled_back: bool
    usage: Usage
    stdout: str
    stderr: str
    result: str | None
    recording: Recording


def read_record(record: Mapping[str, Any]) -> Recorded:
    if record.get("format") != FORMAT:
        raise LoadError("The record is not in a format that this wasm-sandbox knows")
    if not record.get("recording"):
        raise LoadError(
            "The run was not recorded in full. That takes AuditLog(path, full=True), and a run that started"
        )
    try:
        recorded = Recorded.model_validate(record)
    except ValidationError as error:
        raise LoadError(f"The record is damaged or redacted, at {error.errors()[0]['loc']}") from None
    if hashlib.sha256(recorded.code.encode(errors="replace")).hexdigest() != recorded.code_sha256:
        raise LoadError("The record's code was changed or redacted, so it cannot be replayed")
    return recorded


def replay(
    recorded: Recorded, environment: Environment, mounts: Mapping[str, Mount], most: Limits
) -> CodeExecutionResult:
    """A record is as hostile as a saved session, so `most` caps the limits that it names."""
    if missing := sorted(recorded.mounts.keys() - mounts.keys()):
        raise UsageError(f"The run had a mount at {missing[0]!r}. Give the same files with --mount")
    try:
        limits = _capped(recorded, most)
        job, journal = _job(recorded, limits), _unpack(recorded.recording.journal, max_journal_bytes(limits))
        start = recorded.recording.start and Blob(base64.b64decode(recorded.recording.start), None)
        same_mounts = {path: replace(mounts[path], mode=mode) for path, mode in recorded.mounts.items()}  # type: ignore[arg-type]
    except (TypeError, ValueError, Rejected) as error:
        raise LoadError(f"The record is damaged, or over the limits given: {error}") from None
    deadline = Deadline()

    def at_the_end(player: Player, is_waiting: bool) -> Recorder:
        if recorded.status in _STOPPED:
            raise Stopped("cancelled")
        raise Pause if is_waiting and recorded.status == "paused" else Diverged("it goes on past its journal's end")

    # Only the first release left out `values`.
    player = Player if "values" in recorded.recording.model_fields_set else LoosePlayer
    plan = make_plan(CodeExecutionRequest(""), Settings({}, limits, None, same_mounts))
    plan = plan._replace(job=job, replay=player(journal, at_the_end))

    def perform() -> CodeExecutionResult:
        own = environment.load(environment.language("js" if recorded.recording.guest == "javascript" else "python"))
        snapshot = start.open(own, limits, trusted=False) if start else Snapshot()
        instance = own.instantiate(limits)
        try:
            if snapshot.memory is not None:
                snapshot.memory.restore(instance)
            skipped = Paused("", job, None, journal, (), recorded.recording.shown)
            before = Start(own, instance, snapshot.system, snapshot.times, skipped)
            return Execution(plan, before, deadline, Mailbox(), None).perform()
        finally:
            instance.close()

    try:
        return on_guest_thread(perform)
    except Rejected as rejection:
        raise LoadError(str(rejection)) from None
    finally:
        deadline.stop("cancelled")


def _capped(recorded: Recorded, most: Limits) -> Limits:
    named: dict[str, Any] = {**recorded.limits, "timeout": None}
    if recorded.status in _STOPPED:
        named["fuel"] = max(1, recorded.usage.fuel)
    return tighter(Limits(**named), most)


def _unpack(text: str, most: int) -> bytes:
    return inflate(base64.b64decode(text), most)


def _job(recorded: Recorded, limits: Limits) -> Job:
    recording, files, room = recorded.recording, {}, limits.file_bytes
    for path, text in recording.files.items():
        files[path] = _unpack(text, room)
        room -= len(files[path])
    texts = (text.encode(errors="replace") for text in (recorded.code, recording.inputs, recording.helpers))
    stdin = _unpack(recording.stdin, limits.payload_bytes)
    job = Job("run", next(texts), next(texts), next(texts), recording.has_tools, bool(recording.start), stdin, files)
    require_sizes(job, limits)
    return job._replace(values=recording.values)


def first_difference(recorded: Recorded, result: CodeExecutionResult) -> str | None:
    was_stopped = recorded.status in _STOPPED and result.status in ("out_of_fuel", *_STOPPED)
    if result.status == "crashed" and not (recorded.error or "").startswith(result.error or ""):
        return result.error
    for name in ("stdout", "stderr"):
        old, new = getattr(recorded, name), getattr(result, name)
        if was_stopped:
            # Only what both got as far as, and had room for.
            size = min(len(old), len(new), int(recorded.limits.get("output_bytes") or 0) // 8)
            old, new = old[:size], new[:size]
        pairs = itertools.zip_longest(old.splitlines(keepends=True), new.splitlines(keepends=True))
        for number, (before, now) in enumerate(pairs, 1):
            if before != now:
                return f"{name}, line {number}: recorded {before!r:.200}, replayed {now!r:.200}"
    if recorded.rolled_back and (recorded.status, result.status) == ("error", "ok"):
        return None  # it was the session that could not go on from there
    # A session's error goes on with a note about its rollback.
    error = recorded.error if result.error and (recorded.error or "").startswith(result.error) else result.error
    for name, now in (("status", result.status), ("result", result.result), ("error", error)):
        if getattr(recorded, name) != now and not was_stopped:
            return f"{name}: recorded {getattr(recorded, name)!r:.200}, replayed {now!r:.200}"
    return None
