"""What a model is told about an executor, and about what its code did."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping

from python_wasm.runner.protocol import NOTICE, shorten

from .contract import CodeExecutionResult, ExecutorInfo
from .errors import UsageError
from .guests import data
from .limits import check_duration, for_request, size_text
from .tools.toolbox import Toolbox

__all__ = ["environment_text", "result_text"]

MAX_FIELD_CHARACTERS = 8000
_MAX_LISTED = 50
_TOOLS = """
These tools are functions in the code. Call one directly, or as callTool("name", {...}).
It returns data, or raises ToolError. Make all the calls that you can in one run.
Calls inside `await asyncio.gather(...)` run at the same time.
"""
_SEARCH = """
Find tools with print({search}("...")) in the code, given a few words, names or a group. It shows their typed stubs.
Read a tool's stub before you call it. The {count} tools are functions in the code.
Each returns data, or raises ToolError. Make all the calls that you can in one run.
Calls inside `await asyncio.gather(...)` run at the same time.

"""


def compact(value: object) -> str:
    """JSON that spends no tokens on spaces or escapes."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def environment_text(
    info: ExecutorInfo,
    toolbox: Toolbox | None = None,
    *,
    timeout_ms: float | None = None,
    inputs: Mapping[str, object] | None = None,
    files: Iterable[str] | None = None,
    max_characters: int | None = None,
) -> str:
    """Tells a model what its code will find: packages, limits, variables, files, mounts, and the tools as typed stubs.

    The keywords are those of the request. Of `inputs` and `files`, no content is shown. The text is never longer than
    `max_characters`. Where the stubs do not fit, it gives an overview of the tools, and says how to search them.
    """
    if max_characters is not None and (type(max_characters) is not int or max_characters < 0):
        raise UsageError(f"max_characters is a number of characters, or None, not {max_characters!r}")
    check_duration("timeout_ms", timeout_ms)
    limits = for_request(None, timeout_ms, info.limits)
    seconds = f"{limits.timeout:g} s, " if limits.timeout else ""
    given = {
        "Variables that are set": [f"{name} ({type(item).__name__})" for name, item in (inputs or {}).items()],
        "Files in the current folder": [compact(name) for name in files or ()],
        "Mounted": [f"{path} ({'read-only' if mode == 'ro' else 'writable'})" for path, mode in info.mounts.items()],
    }
    lines = [
        f"There is no network. Packages: the standard library{''.join(f', {name}' for name in info.packages)}.",
        f"Limits for each run: {seconds}{size_text(limits.memory_bytes)} of memory, {limits.tool_calls} tool calls.",
        *(f"{label}: {_listed(items)}" for label, items in given.items() if items),
    ]
    if max_characters is not None:
        return _within(max_characters, lines, toolbox or Toolbox(), info.values, inputs or {})
    stubs = toolbox.stubs(info.values) if toolbox else ""
    return "\n".join([*lines, _TOOLS, stubs] if stubs else lines)


def _within(room: int, lines: list[str], toolbox: Toolbox, values: str, inputs: Mapping[str, object]) -> str:
    from .tools.finding.fitting import cut, lines_within, stubs_within
    from .tools.finding.overview import overview

    catalogue = toolbox._gate.catalogue
    finder, head = catalogue.listing.finder, "\n".join(lines)
    if not finder.entries:
        return lines_within(lines, room)
    # The other lines give way to the tools, down to a third of the room.
    for_tools = room - min(len(head), room // 3)
    if stubs := stubs_within(finder.entries, values, for_tools - len(_TOOLS) - 2):
        tools = f"\n{_TOOLS}\n{stubs}"
    else:
        is_hidden = "search_tools" in catalogue.helper_names or "search_tools" in inputs
        tools = "\n" + _SEARCH.format(search="__builtins__." * is_hidden + "search_tools", count=len(finder.entries))
        tools = cut(tools + overview(finder, values, for_tools - len(tools)), for_tools)
    return lines_within(lines, room - len(tools)) + tools


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_MAX_LISTED]) + (
        f" and {len(items) - _MAX_LISTED} more" if len(items) > _MAX_LISTED else ""
    )


def result_text(result: CodeExecutionResult) -> str:
    """Tells a model what its code did, as a JSON object of bounded size. After an error it lists the calls made."""
    fields = {"result": result.preview or result.result, "stdout": result.stdout, "error": result.error}
    if result.error or not any(fields.values()):
        fields["stderr"] = result.stderr
    elif NOTICE in result.stderr:
        fields["stderr"] = "\n".join(line for line in result.stderr.splitlines() if NOTICE in line)
    report: dict[str, object] = {key: shorten(text, MAX_FIELD_CHARACTERS) for key, text in fields.items() if text}
    # So that a repair does not repeat what has already had its effect.
    for key, outcome in (("completed_tool_calls", "ok"), ("unfinished_tool_calls", "abandoned")):
        calls = [record.call for record in result.tool_calls if record.outcome == outcome]
        if calls and result.error:
            listed = [
                f"{call.name}({shorten(compact(data.as_plain(call.arguments)), 160)})" for call in calls[:_MAX_LISTED]
            ]
            report[key] = listed + [f"and {len(calls) - _MAX_LISTED} more"] * (len(calls) > _MAX_LISTED)
    return compact(report)
