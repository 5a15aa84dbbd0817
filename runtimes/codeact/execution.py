"""Gives CodeAct's code to the executor: one-off, or in a session where state must last or a call may need approval."""

from __future__ import annotations

import posixpath
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from wasm_sandbox import CodeExecutionRequest, CodeExecutionResult
from wasm_sandbox._support import off_loop
from wasm_sandbox.executors import aexecute, describe

from ..paused import Resumption
from ..run.progress import Progress
from .replies import LANGUAGES, Code


async def execute(run: Progress, action: Code, *, stateful: bool, timeout_ms: float | None) -> CodeExecutionResult:
    """Runs one step's code. An interpreter that has not had them yet is given the inputs and the files."""
    context, asked = run.context, run.context.request
    executor: Any = context.executor
    language = LANGUAGES.get(action.language or "python", "")
    may_pause = context.approve is None and any(tool.needs_approval for tool in context.tools)
    offered = describe(executor).languages
    if (stateful or may_pause) and hasattr(executor, "session") and language in offered:
        if not stateful:
            for session in run.sessions.values():
                await off_loop(session.close)
            run.sessions, run.primed = {}, set()
        if language not in run.sessions:
            run.sessions[language] = executor.session(user=asked.user, language=language)
        executor = run.sessions[language]
    with _request_fields(run, timeout_ms) as fields:
        if language not in run.primed:
            given = {
                posixpath.normpath(name).removeprefix("/work/"): item for name, item in (asked.files or {}).items()
            }
            kept = {name: item for name, item in given.items() if name not in run.removed}
            fields |= {"inputs": asked.inputs, "files": overlaid(kept, run.files)}
        request = CodeExecutionRequest(action.code, language=action.language, **fields)
        return _note_effects(run, language, await aexecute(executor, request))


async def load_sessions(run: Progress, resumption: Resumption) -> None:
    """Opens the sessions that were saved with a paused run."""
    executor: Any = run.context.executor
    for language, data in resumption.attachments["session"].items():
        run.sessions[language] = await off_loop(
            executor.load, data, trusted=resumption.trusted, user=run.context.request.user
        )


async def resume(run: Progress, language: str, resumption: Resumption, timeout_ms: float | None) -> CodeExecutionResult:
    """Goes on with the code that waits for approval in that language's session."""
    with _request_fields(run, timeout_ms) as fields:
        return _note_effects(run, language, await run.sessions[language].aresume(resumption.decisions, **fields))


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
