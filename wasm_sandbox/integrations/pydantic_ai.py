"""A toolset for pydantic-ai."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from ..contract import CodeExecutor
from ..errors import ToolError, UsageError
from ..extras import needing
from ..sandbox import Sandbox
from ..tools.arguments import InvalidArguments
from ..tools.tool import Tool
from .code_tool import NAME, CodeTool, foreign_tool, report

with needing("pydantic-ai"):
    from pydantic_ai import RunContext
    from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed
    from pydantic_ai.messages import ToolCallPart, ToolReturn
    from pydantic_ai.tool_manager import ToolManager
    from pydantic_ai.tools import ToolDefinition, ToolDenied
    from pydantic_ai.toolsets import ToolsetTool, WrapperToolset

__all__ = ["SandboxToolset"]

Deps = TypeVar("Deps")
_ANY_ARGUMENTS: Any = TypeAdapter(dict[str, Any]).validator


@dataclass(kw_only=True)
class _CodeToolsetTool(ToolsetTool[Deps]):
    inner: dict[str, ToolsetTool[Deps]]


@dataclass
class SandboxToolset(WrapperToolset[Deps]):
    """Offers `run_code`, in which the wrapped tools are functions. Those that need approval stay ordinary tools."""

    _: KW_ONLY
    executor: CodeExecutor = field(default_factory=Sandbox)
    user: str | Callable[[RunContext[Deps]], str | None] | None = None
    max_retries: int = 3

    async def get_tools(self, ctx: RunContext[Deps]) -> dict[str, ToolsetTool[Deps]]:
        tools, code_tool = await self.wrapped.get_tools(ctx), CodeTool(self.executor)
        if NAME in tools:
            raise UsageError(f"The wrapped toolset has a tool named {NAME} already")
        inner = {name: tool for name, tool in tools.items() if not tool.tool_def.defer}
        # A remote executor asks its server.
        description = await asyncio.to_thread(code_tool.description, _as_tools(inner, ctx, self), self._user(ctx))
        definition = ToolDefinition(
            name=NAME,
            description=description,
            parameters_json_schema=code_tool.schema(),
            sequential=any(tool.tool_def.sequential for tool in inner.values()),
        )
        offered = _CodeToolsetTool(
            toolset=self, tool_def=definition, max_retries=self.max_retries, args_validator=_ANY_ARGUMENTS, inner=inner
        )
        return {NAME: offered} | {name: tool for name, tool in tools.items() if name not in inner}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Deps], tool: ToolsetTool[Deps]
    ) -> Any:
        if not isinstance(tool, _CodeToolsetTool):
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        tools = _as_tools(tool.inner, ctx, self)
        result = await CodeTool(self.executor).arun(tool_args, tools=tools, user=self._user(ctx))
        if not result.is_success:
            raise ModelRetry(report(result))
        return report(result)

    def _user(self, ctx: RunContext[Deps]) -> str | None:
        return self.user(ctx) if callable(self.user) else self.user


def _as_tools(inner: dict[str, ToolsetTool[Deps]], ctx: RunContext[Deps], toolset: SandboxToolset[Deps]) -> list[Tool]:
    """Calls go through a ToolManager, which keeps pydantic-ai's own validation and hooks."""
    capability = ctx.tool_manager.root_capability if ctx.tool_manager else None
    manager = ToolManager(toolset=toolset.wrapped, root_capability=capability, ctx=ctx, tools=inner)
    take_turns = manager.get_parallel_execution_mode() == "sequential" or any(
        tool.tool_def.sequential for tool in inner.values()
    )
    turn = asyncio.Lock() if take_turns else nullcontext()
    return [_wrap(tool.tool_def, manager, turn) for tool in inner.values()]


def _wrap(definition: ToolDefinition, manager: ToolManager[Deps], turn: AbstractAsyncContextManager[Any]) -> Tool:
    async def call(**arguments: Any) -> Any:
        try:
            async with turn:
                answer = await manager.handle_call(
                    ToolCallPart(definition.name, arguments), wrap_validation_errors=False
                )
        except (ModelRetry, ToolFailed) as error:
            raise ToolError(error.message) from None
        except ValidationError as error:
            raise ToolError(str(InvalidArguments((item["loc"], item["msg"]) for item in error.errors()))) from None
        except (ApprovalRequired, CallDeferred):
            raise ToolError(f"This call of {definition.name} needs approval, which code cannot wait for") from None
        if isinstance(answer, ToolDenied):
            raise ToolError(answer.message)
        return answer.return_value if isinstance(answer, ToolReturn) else answer

    return foreign_tool(
        call,
        definition.return_schema,
        name=definition.name,
        description=definition.description or "",
        schema=definition.parameters_json_schema,
    )
