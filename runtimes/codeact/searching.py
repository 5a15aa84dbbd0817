"""Where there are too many tools to show, the model gets an overview, and its code searches them."""

from __future__ import annotations

import re

from wasm_sandbox import ExecutorInfo
from wasm_sandbox.prompt import environment_text

from ..contract import AgentContext

_COMES_BACK = "\nThe result of code that searches for tools comes back to you, and not to the user."
_MAX_CHARACTERS = 2000
_COMMENT_LINE = re.compile(r"^[ \t]*(?:#|//).*", re.MULTILINE)


def must_search(context: AgentContext, info: ExecutorInfo, max_stub_characters: int | None) -> bool:
    return max_stub_characters is not None and len(context.toolbox.stubs(info.values)) > max_stub_characters


def overview(context: AgentContext, info: ExecutorInfo, *, react: bool) -> str:
    """Only the tools' part of the environment's text, so that the budget cuts no list of packages or files."""
    bare, inputs = ExecutorInfo(values=info.values), context.request.inputs
    text = environment_text(bare, context.toolbox, inputs=inputs, max_characters=_MAX_CHARACTERS - len(_COMES_BACK))
    return text.partition("\n\n")[2] + ("" if react else _COMES_BACK)


def calls_search(code: str, context: AgentContext) -> bool:
    """A tool or an input may have taken the name. Then the overview says to go through `__builtins__`."""
    code = _COMMENT_LINE.sub("", code)
    if not re.search(r"\bsearch_tools\b", code):
        return False
    names = [*(context.request.inputs or ()), *(re.sub(r"\W", "_", spec.name) for spec in context.toolbox.specs)]
    return "search_tools" not in names or "__builtins__.search_tools" in code
