"""What the model is told of the code tool, and of the one that searches."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from wasm_sandbox import ExecutorInfo, Toolbox
from wasm_sandbox._support import shorten
from wasm_sandbox.prompt import environment_text

NAME, SEARCH_NAME = "run_code", "search_tools"
SEARCH_DESCRIPTION = f"Finds functions that the code of {NAME} can call, and gives their typed declarations."
SEARCH_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {"query": {"type": "string", "description": "What you want to do, a function's name, or a group"}},
    "required": ["query"],
}
# Some MCP clients cut a description at 2,048 characters.
MCP_BUDGET, USUAL_BUDGET = 1999, 8000
_MAX_NOTICE_CHARACTERS = 400
_PURPOSE = """\
Runs code in a sandbox, and gives its result, what it printed, and any error.
The result is a top-level `return`, or the last expression. """
FRESH = "No variable or file lasts from one run to the next."
LASTS = "Variables and files last from one run to the next."
LASTS_UNTIL_RESET = "Variables and files last from one run to the next in this conversation, until you pass reset=true."


class Description(NamedTuple):
    text: str
    # Whether the tools' stubs are left out, so that the model has to search for them.
    needs_search: bool


def describe_tool(
    info: ExecutorInfo, toolbox: Toolbox, *, state: str, files: Iterable[str], notice: str, budget: int | None
) -> Description:
    head = "\n".join(filter(None, [_PURPOSE + state, shorten(notice, _MAX_NOTICE_CHARACTERS), ""])) + "\n"
    whole = head + environment_text(info, toolbox, files=files)
    if budget is None or len(whole) <= budget:
        return Description(whole, False)
    room = MCP_BUDGET - len(head)
    return Description(head + environment_text(info, toolbox, files=files, max_characters=room), True)


def schema_of(info: ExecutorInfo, *, may_reset: bool) -> dict[str, Any]:
    properties: dict[str, Any] = {"code": {"type": "string", "description": "The program"}}
    if len(languages := list(info.languages)) > 1:
        properties["language"] = {"type": "string", "enum": languages, "description": f"Default: {languages[0]}"}
    if may_reset:
        properties["reset"] = {"type": "boolean", "description": "Discard all variables and files before this run"}
    return {"type": "object", "properties": properties, "required": ["code"]}
