"""What a model is told about an executor, and about what its code did."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from python_wasm.runner.protocol import shorten

from .contract import CodeExecutionResult, ExecutorInfo
from .guests import data
from .limits import for_request, size_text
from .tools.call import ToolRecord

MAX_FIELD_CHARACTERS = 8000
_MAX_LISTED = 50
_TOOLS = """
These tools are functions in the code. Call one directly, or as callTool("name", {...}).
It returns data, or raises ToolError. Make all the calls that you can in one run.
Calls inside `await asyncio.gather(...)` run at the same time.
"""


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def environment_lines(
    info: ExecutorInfo, timeout_ms: float | None, stubs: str, given: Mapping[str, list[str]]
) -> list[str]:
    limits = for_request(None, timeout_ms, info.limits)
    seconds = f"{limits.timeout:g} s, " if limits.timeout else ""
    mounted = [f"{path} ({'read-only' if mode == 'ro' else 'writable'})" for path, mode in info.mounts.items()]
    return [
        f"There is no network. Packages: the standard library{''.join(f', {name}' for name in info.packages)}.",
        f"Limits for each run: {seconds}{size_text(limits.memory_bytes)} of memory, {limits.tool_calls} tool calls.",
        *(f"{label}: {_listed(items)}" for label, items in {**given, "Mounted": mounted}.items() if items),
        *([_TOOLS, stubs] if stubs else []),
    ]


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_MAX_LISTED]) + (
        f" and {len(items) - _MAX_LISTED} more" if len(items) > _MAX_LISTED else ""
    )


def outcome_json(execution: CodeExecutionResult, records: Sequence[ToolRecord]) -> str:
    fields = {"result": execution.result, "stdout": execution.stdout, "error": execution.error}
    if execution.error or not any(fields.values()):
        fields["stderr"] = execution.stderr
    report: dict[str, object] = {key: shorten(text, MAX_FIELD_CHARACTERS) for key, text in fields.items() if text}
    # So that a repair does not repeat what has already had its effect.
    for key, outcome in (("completed_tool_calls", "ok"), ("unfinished_tool_calls", "abandoned")):
        calls = [record.call for record in records if record.outcome == outcome]
        if calls and execution.error:
            listed = [
                f"{call.name}({shorten(compact(data.as_plain(call.arguments)), 160)})" for call in calls[:_MAX_LISTED]
            ]
            report[key] = listed + [f"and {len(calls) - _MAX_LISTED} more"] * (len(calls) > _MAX_LISTED)
    return compact(report)
