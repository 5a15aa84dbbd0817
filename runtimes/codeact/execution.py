"""Gives CodeAct's code to the executor: one-off, or in a session where state must last or a call may need approval."""

from __future__ import annotations

import posixpath
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from wasm_sandbox import CodeExecutionRequest, CodeExecutionResult, LoadError, UsageError

from ..paused import Resumption
from ..run.progress import Progress
from .pausing import STALE, is_waiting
from .replies import Code
from .sessions import execute_in, open_for


async def execute(run: Progress, action: Code, *, stateful: bool, timeout_ms: float | None) -> CodeExecutionResult:
    """Runs one step's code. An interpreter that has not had them yet is given the inputs and the files."""
    asked, language = run.context.request, action.runs_as
    earlier = await open_for(run, language, stateful=stateful)
    with _request_fields(run, timeout_ms) as fields:
        if language not in run.primed:
            given = {
                posixpath.normpath(name).removeprefix("/work/"): item for name, item in (asked.files or {}).items()
            }
            kept = {name: item for name, item in overlaid(earlier, given).items() if name not in run.removed}
            is_supplied = language in run.supplied
            fields |= (
                {"files": run.files} if is_supplied else {"inputs": asked.inputs, "files": overlaid(kept, run.files)}
            )
        request = CodeExecutionRequest(action.code, language=action.language, **fields)
        return _note_effects(run, language, await execute_in(run, language, request))


async def resume(run: Progress, language: str, resumption: Resumption, timeout_ms: float | None) -> CodeExecutionResult:
    """Goes on with the code that waits for approval in that language's session."""
    session, step = run.sessions[language], resumption.saved.waiting
    with _request_fields(run, timeout_ms) as fields:
        try:
            return _note_effects(run, language, await session.aresume(resumption.decisions, **fields))
        except UsageError as error:
            # The code did not go on here, so this run has nothing to add to the conversation.
            run.waiting = step
            if language in run.borrowed and not await is_waiting(session, step):
                raise LoadError(STALE) from error
            raise


@contextmanager
def _request_fields(run: Progress, timeout_ms: float | None) -> Iterator[dict[str, Any]]:
    """What each request to the executor holds. Leaving the block cancels the code, if it still runs."""
    context, asked, stop = run.context, run.context.request, threading.Event()
    try:
        yield {
            "tools": context.tools,
            "tool_names": asked.tool_names,
            "user": asked.user,
            "approve": context.approve,
            "timeout_ms": timeout_ms,
            "cancel": stop,
        }
    finally:
        stop.set()


def _note_effects(run: Progress, language: str, execution: CodeExecutionResult) -> CodeExecutionResult:
    """Keeps for the next step which files were written or removed, and whether the session now has the inputs."""
    if language in run.sessions and execution.status in ("ok", "error") and not execution.rolled_back:
        run.primed.add(language)
    removed = set(execution.removed_files)
    run.files = overlaid({name: item for name, item in run.files.items() if name not in removed}, execution.files)
    run.removed = (run.removed | removed) - execution.files.keys()
    return execution


def overlaid(older: Mapping[str, Any], newer: Mapping[str, Any]) -> dict[str, Any]:
    """Both sets of files. The newer wins, also where a file has become a folder or the reverse."""

    def folders(path: str) -> set[str]:
        return {path[:end] for end, char in enumerate(path) if char == "/"}

    taken = {folder for path in newer for folder in folders(path)}
    return {
        path: item for path, item in older.items() if path not in taken and newer.keys().isdisjoint(folders(path))
    } | dict(newer)
