"""A run that waits for approval, as the SDK's interruptions.

Once a tool has started, only an agent that it runs can interrupt. So a paused run starts a small agent, whose model is
no model: it calls a stand-in for each pending call, which needs approval, and resumes the run with the decisions.
That agent's state travels in the application's RunState.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Iterable, Sequence
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, replace
from typing import Any

from agents import Agent, FunctionTool, Model, ModelResponse, RunConfig, Usage
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

from wasm_sandbox import ToolCall
from wasm_sandbox._support import as_plain, compact, off_loop

from ..code import NAME, NO_LONGER_WAITS, Answer, Call, CodeTool, Waiting, failure, holding
from .wrapping import Serving

# Stands in for the executor's tools for one user, whose names are not known when a RunState is loaded.
_ANY_TOOL = "callTool"
_APPROVED = "approved "


@dataclass
class _Visit:
    """One entry into `run_code`."""

    call: Call
    served: Serving
    # The tools run in this, and not in the small agent's, where tracing is off.
    variables: Context
    outcome: Answer | Waiting | None = None


_visit: ContextVar[_Visit] = ContextVar("wasm_sandbox_openai_agents_visit")


class Asker(Model):
    def __init__(self, code_tool: CodeTool, names: Iterable[str]) -> None:
        self._code_tool = code_tool
        # The SDK reads a dot as the end of a namespace.
        self._names = {name for name in names if "." not in name}
        self.agent = Agent[Any](NAME, model=self, tools=list(map(_stand_in, sorted({*self._names, _ANY_TOOL}))))
        self._as_tool = self.agent.as_tool(
            NAME, "", run_config=RunConfig(tracing_disabled=True), max_turns=1_000_000, failure_error_function=None
        )

    async def run(self, call: Call, served: Serving) -> Answer | None:
        """None while the run waits."""
        visit, context = _Visit(call, served, copy_context()), served.context
        if not _is_resumed(context):
            visit.outcome = await self._code_tool.arun(call)
            await self._stop_if_tripped(visit)
        if not isinstance(visit.outcome, Answer):
            with holding(_visit, visit):
                arguments = compact({"input": call.conversation})
                await self._as_tool.on_invoke_tool(context, arguments)
        return visit.outcome if isinstance(visit.outcome, Answer) else None

    async def get_response(self, system_instructions: Any, input: Any, *_: Any, **__: Any) -> ModelResponse:
        visit = _visit.get()
        if visit.outcome is None:
            await self._resume(visit, input)
        if isinstance(waiting := visit.outcome, Waiting):
            # Where every stand-in is approved for good, this is called again at once.
            visit.outcome = None
            return ModelResponse([self._request(call, waiting) for call in waiting.pending], Usage(), None)
        text = ResponseOutputText(type="output_text", text="The run has ended", annotations=[])
        ended = ResponseOutputMessage(id="end", type="message", role="assistant", status="completed", content=[text])
        return ModelResponse([ended], Usage(), None)

    def stream_response(self, *_: Any, **__: Any) -> AsyncIterator[Any]:
        raise NotImplementedError("This agent is never run as a stream")

    async def _resume(self, visit: _Visit, items: Sequence[dict[str, Any]]) -> None:
        if not self._code_tool.stateful:
            visit.call = replace(visit.call, conversation=items[0]["content"])
        outputs = {item["call_id"]: item["output"] for item in items if item.get("type") == "function_call_output"}
        waiting = await off_loop(self._code_tool.waiting, visit.call)
        if waiting is None or not all(_request_id(call, waiting) in outputs for call in waiting.pending):
            visit.outcome = failure(NO_LONGER_WAITS)
            return
        decisions = {call.id: _decision(_request_id(call, waiting), outputs) for call in waiting.pending}
        visit.served.approved = frozenset(name for name, decision in decisions.items() if decision is True)
        resuming = self._code_tool.aresume(visit.call, decisions)
        visit.outcome = await asyncio.create_task(resuming, context=visit.variables)
        await self._stop_if_tripped(visit)

    async def _stop_if_tripped(self, visit: _Visit) -> None:
        if visit.served.tripped and isinstance(visit.outcome, Waiting):
            visit.outcome = await off_loop(self._code_tool.give_up, visit.call) or failure(NO_LONGER_WAITS)

    def _request(self, call: ToolCall, waiting: Waiting) -> ResponseFunctionToolCall:
        name, arguments = call.name, as_plain(call.arguments)
        if name not in self._names:
            name, arguments = _ANY_TOOL, {"name": name, "arguments": arguments}
        return ResponseFunctionToolCall(
            type="function_call", call_id=_request_id(call, waiting), name=name, arguments=json.dumps(arguments)
        )


def _is_resumed(context: ToolContext[Any]) -> bool:
    scope = get_agent_tool_state_scope(context)
    return context.tool_call is not None and peek_agent_tool_run_result(context.tool_call, scope_id=scope) is not None


def _request_id(call: ToolCall, waiting: Waiting) -> str:
    return f"{call.id}-{waiting.earlier_pauses}"


def _decision(request: str, outputs: dict[str, Any]) -> bool | str:
    """A stand-in that was rejected has the reason as its output."""
    return outputs[request] == _APPROVED + request or str(outputs[request])


def _stand_in(name: str) -> FunctionTool:
    return FunctionTool(name, "", {"type": "object"}, _confirm, strict_json_schema=False, needs_approval=True)


async def _confirm(context: ToolContext[Any], arguments: str) -> str:
    return _APPROVED + context.tool_call_id
