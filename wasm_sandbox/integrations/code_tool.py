"""One tool that runs code, in which all other tools are functions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError

from wasm_sandbox import CodeExecutionRequest, CodeExecutionResult, CodeExecutor, Sandbox, ToolError, UsageError
from wasm_sandbox._support import InvalidArguments, ToolLike
from wasm_sandbox.executors import aexecute, describe, toolbox_for
from wasm_sandbox.prompt import environment_text

NAME = "run_code"
_PURPOSE = """\
Runs code in a sandbox, and gives its result, what it printed, and any error.
The result is a top-level `return`, or the last expression. No variable or file lasts from one run to the next."""
_MALFORMED = CodeExecutionResult(error="code, and language if it is given, must be text", status="rejected")


class CodeTool:
    """`run_code`, apart from any framework. Each adapter gives it its framework's form."""

    def __init__(self, executor: CodeExecutor | None) -> None:
        if not isinstance(executor, CodeExecutor | None):
            raise UsageError(f"executor must have an execute() method, as a Sandbox does, not {executor!r}")
        self._executor = executor or Sandbox()

    def description(self, tools: Iterable[ToolLike], user: str | None) -> str:
        """What the model is told of this tool, with the stubs of the tools that `user` may call."""
        toolbox = toolbox_for(self._executor, user, tools=tools)
        return f"{_PURPOSE}\n{environment_text(describe(self._executor), toolbox)}"

    def schema(self) -> dict[str, Any]:
        properties: dict[str, Any] = {"code": {"type": "string", "description": "The program"}}
        if len(languages := list(describe(self._executor).languages)) > 1:
            properties["language"] = {"type": "string", "enum": languages, "description": f"Default: {languages[0]}"}
        return {"type": "object", "properties": properties, "required": ["code"]}

    def run(self, arguments: dict[str, Any], **fields: Any) -> CodeExecutionResult:
        """`arguments` are the model's, unchecked. `fields` are the rest of the request."""
        request = self._request(arguments, fields)
        return self._executor.execute(request) if request else _MALFORMED

    async def arun(self, arguments: dict[str, Any], **fields: Any) -> CodeExecutionResult:
        request = self._request(arguments, fields)
        return await aexecute(self._executor, request) if request else _MALFORMED

    def _request(self, arguments: dict[str, Any], fields: dict[str, Any]) -> CodeExecutionRequest | None:
        code, language = arguments.get("code"), arguments.get("language") or describe(self._executor).languages[0]
        is_text = isinstance(code, str) and isinstance(language, str)
        return CodeExecutionRequest(str(code), language=language, **fields) if is_text else None


def guarded(needs_approval: bool | Iterable[str], names: Iterable[str]) -> set[str]:
    """The names of the tools that need approval: all, none, or those listed."""
    if isinstance(needs_approval, bool):
        return set(names) if needs_approval else set()
    listed = {needs_approval} if isinstance(needs_approval, str) else set(needs_approval)
    if unknown := listed.difference(names):
        raise UsageError(f"needs_approval names {min(unknown)!r}, which is not one of the tools")
    return listed


def invalid_arguments(error: ValidationError) -> ToolError:
    """A framework's refusal of a call's arguments, in the words that the gate uses for its own."""
    return ToolError(str(InvalidArguments.from_pydantic(error)))
