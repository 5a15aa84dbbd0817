"""One tool that runs code, in which all other tools are functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from pydantic import ValidationError

from ..contract import CodeExecutionRequest, CodeExecutionResult, CodeExecutor
from ..errors import ToolError, UsageError
from ..prompt import environment_lines, outcome_json
from ..run.executor import aexecute, info_of
from ..sandbox import Sandbox
from ..tools.catalogue import Catalogue
from ..tools.tool import Tool, ToolIndex, ToolLike, index_tools
from ..tools.validation.arguments import InvalidArguments, Schema

NAME = "run_code"
_PURPOSE = """\
Runs code in a sandbox, and gives its result, what it printed, and any error.
The result is a top-level `return`, or the last expression. No variable or file lasts from one run to the next."""


class CodeTool:
    def __init__(self, executor: CodeExecutor | None) -> None:
        if not isinstance(executor, CodeExecutor | None):
            raise UsageError(f"executor must have an execute() method, as a Sandbox does, not {executor!r}")
        self._executor = executor or Sandbox()

    def description(self, tools: Iterable[ToolLike], user: str | None) -> str:
        defaults = getattr(self._executor, "_settings", None)
        own: ToolIndex = defaults.tools if defaults else {}
        user = user or (defaults and defaults.user)
        catalogue = Catalogue(own | index_tools(tools), user, defaults and defaults.tool_names, None)
        info = info_of(self._executor)
        return "\n".join([_PURPOSE, *environment_lines(info, None, catalogue.stubs(info.values), {})])

    def schema(self) -> Schema:
        properties: Schema = {"code": {"type": "string", "description": "The program"}}
        if len(languages := list(info_of(self._executor).languages)) > 1:
            properties["language"] = {"type": "string", "enum": languages, "description": f"Default: {languages[0]}"}
        return {"type": "object", "properties": properties, "required": ["code"]}

    def run(self, arguments: dict[str, Any], **fields: Any) -> CodeExecutionResult:
        request = self._request(arguments, fields)
        return self._executor.execute(request) if request else _MALFORMED

    async def arun(self, arguments: dict[str, Any], **fields: Any) -> CodeExecutionResult:
        request = self._request(arguments, fields)
        return await aexecute(self._executor, request) if request else _MALFORMED

    def _request(self, arguments: dict[str, Any], fields: dict[str, Any]) -> CodeExecutionRequest | None:
        code, language = arguments.get("code"), arguments.get("language") or info_of(self._executor).languages[0]
        can_continue = isinstance(code, str) and isinstance(language, str)
        return CodeExecutionRequest(str(code), language=language, **fields) if can_continue else None


_MALFORMED = CodeExecutionResult(error="code, and language if it is given, must be text", status="rejected")


def report(result: CodeExecutionResult) -> str:
    return outcome_json(result, result.tool_calls)


def foreign_tool(function: Callable[..., Any], returns: Schema | None, **options: Any) -> Tool:
    """Another framework's tool. Its schemas stand in for a signature."""
    made = Tool(function, **options)
    made._arguments.returns = returns
    return made


def guarded(needs_approval: bool | Iterable[str], names: Iterable[str]) -> set[str]:
    """The names of the tools that need approval: all, none, or those listed."""
    if isinstance(needs_approval, bool):
        return set(names) if needs_approval else set()
    listed = {needs_approval} if isinstance(needs_approval, str) else set(needs_approval)
    if unknown := listed.difference(names):
        raise UsageError(f"needs_approval names {min(unknown)!r}, which is not one of the tools")
    return listed


def invalid_arguments(error: ValidationError) -> ToolError:
    return ToolError(str(InvalidArguments.from_pydantic(error)))
