"""Gives CodeAct's code to the executor: one-off, or in a session where state must last or a call may need approval."""

from __future__ import annotations

import posixpath
import threading
from collections.abc import Mapping
from typing import Any

from wasm_sandbox import CodeExecutionRequest, CodeExecutionResult
from wasm_sandbox._support import off_loop
from wasm_sandbox.executors import aexecute, describe

from .codeact_replies import LANGUAGES, Code
from .paused import Resumption
from .progress import Progress


async def execute(run: Progress, action: Code, *, stateful: bool, timeout_ms: float | None) -> CodeExecutionResult:
    context, asked, stop = run.context, run.context.request, threading.Event()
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
    fields = _fields(run, timeout_ms, stop)
    if language not in run.primed:
        given = {posixpath.normpath(name).removeprefix("/work/"): item for name, item in (asked.files or {}).items()}
        fields |= {"inputs": asked.inputs, "files": overlaid(given, run.files)}
    request = CodeExecutionRequest(action.code, language=action.language, **fields)
    try:
        return _noted(run, language, await aexecute(executor, request))
    finally:
        stop.set()


async def load_sessions(run: Progress, resumption: Resumption) -> None:
    executor: Any = run.context.executor
    for language, data in resumption.attachments["session"].items():
        run.sessions[language] = await off_loop(
            executor.load, data, trusted=resumption.trusted, user=run.context.request.user
        )


async def resume(run: Progress, language: str, resumption: Resumption, timeout_ms: float | None) -> CodeExecutionResult:
    stop = threading.Event()
    try:
        return _noted(
            run, language, await run.sessions[language].aresume(resumption.decisions, **_fields(run, timeout_ms, stop))
        )
    finally:
        stop.set()


def _fields(run: Progress, timeout_ms: float | None, stop: threading.Event) -> dict[str, Any]:
    context, asked = run.context, run.context.request
    return {
        "tools": context.tools,
        "tool_names": asked.tool_names,
        "user": asked.user,
        "approve": context.approve,
        "timeout_ms": timeout_ms,
        "cancel": stop,
    }


def _noted(run: Progress, language: str, execution: CodeExecutionResult) -> CodeExecutionResult:
    if language in run.sessions and execution.status in ("ok", "error") and not execution.rolled_back:
        run.primed.add(language)
    run.files = overlaid(run.files, execution.files)
    return execution


def overlaid(older: Mapping[str, Any], newer: Mapping[str, Any]) -> dict[str, Any]:
    """Where a file has become a folder or the reverse, the older goes."""

    def folders(path: str) -> set[str]:
        return {path[:end] for end, char in enumerate(path) if char == "/"}

    taken = {folder for path in newer for folder in folders(path)}
    return {
        path: item for path, item in older.items() if path not in taken and newer.keys().isdisjoint(folders(path))
    } | dict(newer)
