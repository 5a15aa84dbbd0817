"""pydantic-ai's tools as ours."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_ai import RunContext
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed
from pydantic_ai.messages import ToolCallPart, ToolReturn, UserContent
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.tools import ToolDefinition, ToolDenied
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import to_json, to_jsonable_python

from wasm_sandbox import Tool, ToolCall, ToolError
from wasm_sandbox.executors import CallPaused

from ..code import beside, invalid_arguments, with_attachments
from .binary import read_binary, with_attachment_types

_CONTENT: TypeAdapter[list[UserContent]] = TypeAdapter(list[UserContent])
_MAX_CONTENT, _MAX_KEPT_TOOLS = 20, 20_000
_TOO_MUCH = f"The tools gave more content than these {_MAX_CONTENT} pieces. Make fewer calls to see the rest."


class Serving:
    """One call of the code tool. Its calls go through a ToolManager, which keeps pydantic-ai's validation and hooks."""

    can_pause = False
    # The ids of the calls from the code that have just been approved.
    approved: frozenset[str] = frozenset()

    def __init__(self, toolset: AbstractToolset[Any], tools: dict[str, ToolsetTool[Any]], ctx: RunContext[Any]) -> None:
        capability = ctx.tool_manager.root_capability if ctx.tool_manager else None
        self._manager = ToolManager(toolset=toolset, root_capability=capability, ctx=ctx, tools=tools)
        take_turns = self._manager.get_parallel_execution_mode() == "sequential" or any(
            tool.tool_def.sequential for tool in tools.values()
        )
        self._turn = asyncio.Lock() if take_turns else nullcontext()
        self._ctx = ctx
        # What must outlast a pause: content for the model, and the metadata of each call that asked for approval.
        self.memo: dict[str, Any] = {"content": [], "asked": {}}

    async def call(self, definition: ToolDefinition, call: ToolCall, arguments: dict[str, Any]) -> Any:
        # An approval from the gate, for another reason, is not the one that the tool asks for.
        is_approved = call.id in self.approved and call.id in self.memo["asked"]
        try:
            async with self._turn:
                answer = await self._manager.handle_call(
                    ToolCallPart(definition.name, arguments, call.id),
                    approved=is_approved,
                    metadata=self._ctx.tool_call_metadata if is_approved else None,
                    wrap_validation_errors=False,
                )
        except (ModelRetry, ToolFailed) as error:
            raise ToolError(error.message) from None
        except ValidationError as error:
            raise invalid_arguments(error) from None
        except (ApprovalRequired, CallDeferred) as request:
            refusal = f"This call of {definition.name} needs approval, which code cannot wait for"
            if not (self.can_pause and isinstance(request, ApprovalRequired)):
                raise ToolError(refusal) from None
            self.memo["asked"][call.id] = to_jsonable_python(request.metadata, serialize_unknown=True)
            raise CallPaused(refusal) from None
        if isinstance(answer, ToolDenied):
            raise ToolError(answer.message)
        if not isinstance(answer, ToolReturn):
            return with_attachments(answer, read_binary)
        content = [answer.content] if isinstance(answer.content, str) else list(answer.content or ())
        self._keep(content)
        # A declared type is what the code was told to expect.
        return beside(answer.return_value, None if definition.return_schema else content, read_binary)

    def _keep(self, content: Sequence[UserContent]) -> None:
        room = _MAX_CONTENT + 1 - len(self.memo["content"])
        self.memo["content"] += _CONTENT.dump_python(list(content[:room]), mode="json")

    def content_for_the_model(self) -> list[UserContent]:
        kept = self.memo["content"]
        content = _CONTENT.validate_json(to_json(kept[:_MAX_CONTENT]))
        return [*content, _TOO_MUCH] if len(kept) > _MAX_CONTENT else content


serving: ContextVar[Serving] = ContextVar("wasm_sandbox_pydantic_ai_serving")


class WrappedTools:
    """A toolset lists its tools anew at each step. Ours is made again only where a definition has changed."""

    def __init__(self) -> None:
        self._made: dict[str, tuple[tuple[object, ...], Tool]] = {}

    def of(self, tools: Mapping[str, ToolsetTool[Any]]) -> list[Tool]:
        if len(self._made) > _MAX_KEPT_TOOLS:
            self._made = {}
        return [self._for(tool.tool_def) for tool in tools.values()]

    def _for(self, definition: ToolDefinition) -> Tool:
        described = definition.description, definition.parameters_json_schema, definition.return_schema
        known = self._made.get(definition.name)
        if known is None or known[0] != described:
            # A copy, since a `prepare` function may change a schema in place.
            known = self._made[definition.name] = copy.deepcopy(described), _wrap(definition)
        return known[1]


def _wrap(definition: ToolDefinition) -> Tool:
    async def call(wasm_sandbox_call: ToolCall, **arguments: Any) -> Any:
        return await serving.get().call(definition, wasm_sandbox_call, arguments)

    return Tool(
        call,
        name=definition.name,
        description=definition.description or "",
        schema=definition.parameters_json_schema,
        returns=with_attachment_types(definition.return_schema),
        may_pause=True,
    )
