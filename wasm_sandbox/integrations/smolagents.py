"""An executor for smolagents' CodeAgent."""

from __future__ import annotations

from typing import Any

from wasm_sandbox import Sandbox, SandboxError, Session, Tool, ToolError, UsageError
from wasm_sandbox._support import needing

with needing("smolagents"):
    from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor

__all__ = ["SandboxPythonExecutor"]

_FINAL, _FINAL_ON_HOST = "final_answer", "_final_answer"
# SystemExit, since `except Exception` must not catch it.
_DEFINE_FINAL = f"""
def {_FINAL}(*values, **keywords):
    if len(values) > len(_final_names):
        raise TypeError(f"{_FINAL}() takes {{_final_names}}")
    callTool({_FINAL_ON_HOST!r}, dict(zip(_final_names, values), **keywords))
    raise SystemExit
"""
_JSON_TYPES = {"string", "boolean", "integer", "number", "array", "object", "null"}


class SandboxPythonExecutor(PythonExecutor):  # type: ignore[misc]
    """For `CodeAgent(executor=...)`. The code runs in one session, and the agent's tools behind the gate."""

    def __init__(self, sandbox: Sandbox | None = None, *, user: str | None = None) -> None:
        if not isinstance(sandbox, Sandbox | None):
            raise UsageError(f"smolagents needs sessions, so sandbox must be a Sandbox, not {type(sandbox).__name__}")
        self._sandbox, self._user = sandbox or Sandbox(), user
        self._session: Session | None = None
        self._tools: list[Tool] = []
        self._answers: list[Any] = []
        # The agent reads from here what was printed before an error.
        self.state: dict[str, Any] = {}

    def send_variables(self, variables: dict[str, Any]) -> None:
        if variables:
            self._set_up("", variables)

    def send_tools(self, tools: dict[str, Any]) -> None:
        self._tools = [self._wrap(name, tool) for name, tool in tools.items()]
        self._set_up(_DEFINE_FINAL, {"_final_names": list(tools[_FINAL].inputs) if _FINAL in tools else []})

    def __call__(self, code_action: str) -> CodeOutput:
        answers: list[Any] = []
        self._answers = answers
        result = self._open().run(code_action, tools=self._tools)
        printed = result.stdout + result.stderr
        while result.status == "paused":
            result = self._open().resume(False)
            printed += result.stdout + result.stderr
        self.state["_print_outputs"] = printed
        if _FINAL in code_action and not answers:
            # Models like to use the name for a variable.
            self._set_up(_DEFINE_FINAL, {})
        if not (answers or result.is_success):
            raise InterpreterError(result.error)
        return CodeOutput(output=answers[0] if answers else result.value, logs=printed, is_final_answer=bool(answers))

    def cleanup(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            session.close()

    def _open(self) -> Session:
        self._session = self._session or self._sandbox.session(user=self._user)
        return self._session

    def _set_up(self, code: str, inputs: dict[str, Any]) -> None:
        if error := self._open().run(code, inputs=inputs).error:
            raise SandboxError(f"The session could not be set up: {error}")

    def _wrap(self, name: str, tool: Any) -> Tool:
        def call(**arguments: Any) -> Any:
            # A bare `except:` lets the code go on.
            if answers := self._answers:
                raise ToolError("The final answer has been given")
            return answers.append(tool(**arguments)) if name == _FINAL else tool(**arguments)

        schema = {
            "properties": {key: _as_schema(item) for key, item in tool.inputs.items()},
            "required": [key for key, item in tool.inputs.items() if not item.get("nullable")],
        }
        shown, returns = _FINAL_ON_HOST if name == _FINAL else name, getattr(tool, "output_schema", None)
        return Tool(call, name=shown, description=tool.description, schema=schema, returns=returns)


def _as_schema(described: Any) -> Any:
    """smolagents adds types such as `any`, and `nullable`, to JSON Schema."""
    if isinstance(described, list):
        return [_as_schema(item) for item in described]
    if not isinstance(described, dict):
        return described
    nested = {
        key: _as_schema(described[key])
        for key in ("items", "prefixItems", "additionalProperties", "anyOf")
        if key in described
    }
    schema = {key: value for key, value in described.items() if key not in ("type", "nullable")} | nested
    if described.get("nullable") and "enum" in described:
        schema["enum"] = [*described["enum"], None]
    kinds = described.get("type", "any")
    kinds = {kinds} if isinstance(kinds, str) else set(kinds)
    if kinds <= _JSON_TYPES:
        schema["type"] = sorted(kinds | ({"null"} if described.get("nullable") else set()))
    return schema
