"""The SDK's function tools as ours."""

from __future__ import annotations

import copy
import inspect
import json
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from agents import (
    AgentsException,
    FunctionTool,
    ModelBehaviorError,
    RunContextWrapper,
    ToolInputGuardrailData,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputFileContent,
    ToolOutputGuardrailData,
    ToolOutputGuardrailTripwireTriggered,
    ToolOutputImage,
    ToolOutputText,
    ToolTimeoutError,
    default_tool_error_function,
)
from agents.agent_tool_state import consume_agent_tool_run_result, get_agent_tool_state_scope
from agents.tool import (
    invoke_function_tool,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval
from openai.types.responses import ResponseFunctionToolCall

from wasm_sandbox import Tool, ToolCall, ToolError, UsageError
from wasm_sandbox._support import Approver, ToolLike, as_plain, index_tools, off_loop
from wasm_sandbox.executors import CallPaused

from ..code import from_base64, from_data_url, guarded, with_attachments

_TRIPPED = "A guardrail has stopped this run"
_FILE_KEYS = {*ToolOutputImage.model_fields, *ToolOutputFileContent.model_fields}


class Serving:
    """One entry into the code tool."""

    can_pause = False
    # The ids of the calls from the code that have just been approved.
    approved: frozenset[str] = frozenset()
    # A guardrail's exception, which ends the agent's run whatever the code catches.
    tripped: AgentsException | None = None

    def __init__(self, context: ToolContext[Any], approve: Approver | None) -> None:
        self.context = context
        self._approve = approve

    def raise_if_tripped(self) -> None:
        if self.tripped:
            raise self.tripped

    async def call(self, tool: FunctionTool, call: ToolCall, arguments: dict[str, Any]) -> Any:
        if self.tripped:
            raise ToolError(_TRIPPED)
        text = json.dumps(as_plain(arguments))
        request = ResponseFunctionToolCall(type="function_call", call_id=call.id, name=tool.name, arguments=text)
        context = ToolContext.from_agent_context(self.context, call.id, request)
        await self._require_approval(tool, call, context)
        agent: Any = context.agent
        for check in tool.tool_input_guardrails or ():
            verdict = await check.run(ToolInputGuardrailData(context, agent))
            self._obey(verdict.behavior, ToolInputGuardrailTripwireTriggered(check, verdict))
        try:
            output = await invoke_function_tool(function_tool=tool, context=context, arguments=text)
        except ToolTimeoutError as error:
            raise ToolError(str(error)) from None
        if consume_agent_tool_run_result(request, scope_id=get_agent_tool_state_scope(context)):
            raise ToolError(f"{tool.name} has stopped at a call that needs approval, which code cannot wait for")
        for output_check in tool.tool_output_guardrails or ():
            verdict = await output_check.run(ToolOutputGuardrailData(context, agent, output))
            self._obey(verdict.behavior, ToolOutputGuardrailTripwireTriggered(output_check, verdict))
        return with_attachments(output, _read_output)

    async def _require_approval(self, tool: FunctionTool, call: ToolCall, context: ToolContext[Any]) -> None:
        """For a tool that decides call by call. The gate sees to the others."""
        if call.id in self.approved or not callable(tool.needs_approval):
            return
        if (await evaluate_function_tool_approval(tool, context, context.tool_arguments, call.id)).outcome == "invoke":
            return
        if self._approve is None:
            raise (CallPaused if self.can_pause else ToolError)(
                f"{call.name} needs approval, and there is nobody to ask"
            )
        if (decision := await _settled(await off_loop(self._approve, copy.deepcopy(call)))) is not True:
            reason = f": {decision}" if decision and isinstance(decision, str) else ""
            raise ToolError(f"{call.name} was not approved{reason}")

    def _obey(self, behavior: Any, tripwire: AgentsException) -> None:
        if behavior["type"] == "reject_content":
            raise ToolError(behavior["message"])
        if behavior["type"] != "allow":
            self.tripped = tripwire
            raise ToolError(_TRIPPED)


serving: ContextVar[Serving] = ContextVar("wasm_sandbox_openai_agents_serving")


class WrappedTools:
    def __init__(self, tools: Iterable[FunctionTool | ToolLike], needs_approval: bool | Iterable[str]) -> None:
        tools = list(tools)
        foreign = [tool for tool in tools if isinstance(tool, FunctionTool)]
        others = [tool for tool in tools if not isinstance(tool, FunctionTool)]
        if hosted := [tool for tool in others if not callable(tool)]:
            raise UsageError(f"Code can call only function tools. Give the {type(hosted[0]).__name__} to the agent")
        own = index_tools(others).values()
        held = guarded(needs_approval, [tool.name for tool in own] + [tool.name for tool in foreign])
        wrapped = [(_wrap(tool, tool.name in held), tool.is_enabled) for tool in foreign]
        # Those that every run has.
        self.fixed = [tool.replace(needs_approval=True) if tool.name in held else tool for tool in own]
        self.fixed += [tool for tool, is_enabled in wrapped if is_enabled is True]
        self._varying = [(tool, is_enabled) for tool, is_enabled in wrapped if callable(is_enabled)]
        self.some_vary = bool(self._varying)
        self.all = self.fixed + [tool for tool, _ in self._varying]

    async def enabled(self, context: ToolContext[Any]) -> list[Tool]:
        agent: Any = context.agent
        return self.fixed + [tool for tool, is_enabled in self._varying if await _settled(is_enabled(context, agent))]


def _wrap(tool: FunctionTool, needs_approval: bool) -> Tool:
    if tool.allowed_callers is not None and "direct" not in tool.allowed_callers:
        raise UsageError(f"The allowed_callers of {tool.name} leave it to OpenAI's own programs")
    raising = _raising(tool)

    async def call(wasm_sandbox_call: ToolCall, **arguments: Any) -> Any:
        return await serving.get().call(raising, wasm_sandbox_call, arguments)

    return Tool(
        call,
        name=tool.name,
        description=tool.description,
        schema=_schema(tool),
        returns=tool.output_json_schema,
        needs_approval=needs_approval or tool.needs_approval is True,
        may_pause=callable(tool.needs_approval),
    )


def _raising(tool: FunctionTool) -> FunctionTool:
    """The SDK gives the text of an error as a tool's answer, which code would take for a value."""
    word = resolve_function_tool_failure_error_function(tool)

    async def fail(context: RunContextWrapper[Any], error: Exception) -> str:
        if word not in (None, default_tool_error_function):
            assert word is not None
            raise ToolError(await _settled(word(context, error))) from None
        if isinstance(error, ModelBehaviorError):
            raise ToolError(error.message) from None
        raise error

    raising = set_function_tool_failure_error_function(copy.copy(tool), fail)
    raising.timeout_behavior = "raise_exception"
    return raising


def _schema(tool: FunctionTool) -> dict[str, Any]:
    """A strict schema requires every parameter. A tool that validates for itself also knows its defaults."""
    schema = tool.params_json_schema
    if not (tool.strict_json_schema and hasattr(tool.on_invoke_tool, "prepare_arguments")):
        return schema
    optional = {
        name
        for name, described in schema.get("properties", {}).items()
        if "default" in described or {"type": "null"} in described.get("anyOf", ())
    }
    return {**schema, "required": [name for name in schema.get("required", ()) if name not in optional]}


def _read_output(output: Any) -> Any:
    if isinstance(output, ToolOutputText):
        return output.text
    if isinstance(output, ToolOutputImage | ToolOutputFileContent):
        output = output.model_dump()
    # A dict with other keys than the SDK's is a tool's own data, which must arrive whole.
    if not isinstance(output, dict) or not output.keys() <= _FILE_KEYS:
        return None
    if output.get("type") == "image":
        return from_data_url(output.get("image_url"))
    if output.get("type") == "file":
        return from_base64(output.get("file_data"), name=output.get("filename"))
    return None


async def _settled(outcome: Any) -> Any:
    return await outcome if inspect.isawaitable(outcome) else outcome
