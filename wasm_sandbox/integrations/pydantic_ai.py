"""A toolset for pydantic-ai."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from wasm_sandbox import CodeExecutor, Limits, Sandbox, Tool, ToolError, UsageError
from wasm_sandbox._support import needing
from wasm_sandbox.executors import describe

from .code import NAME, Answer, Call, CodeTool, invalid_arguments

with needing("pydantic-ai"):
    from pydantic_ai import RunContext
    from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed
    from pydantic_ai.messages import ToolCallPart, ToolReturn
    from pydantic_ai.tool_manager import ToolManager
    from pydantic_ai.tools import ToolDefinition, ToolDenied
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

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

    def __post_init__(self) -> None:
        if not isinstance(self.wrapped, AbstractToolset):
            raise UsageError("SandboxToolset wraps a toolset. For functions, use FunctionToolset([...])")

    async def get_tools(self, ctx: RunContext[Deps]) -> dict[str, ToolsetTool[Deps]]:
        tools, code_tool = await self.wrapped.get_tools(ctx), CodeTool(self.executor)
        if NAME in tools:
            raise UsageError(f"The wrapped toolset has a tool named {NAME} already")
        inner = {name: tool for name, tool in tools.items() if not (tool.tool_def.defer or tool.tool_def.defer_loading)}
        # A remote executor asks its server.
        description = await asyncio.to_thread(code_tool.description, _as_tools(inner, ctx, self), self._user(ctx))
        definition = ToolDefinition(
            name=NAME,
            description=description.text,
            parameters_json_schema=code_tool.schema(),
            # Two runs at once would each spend the calls that are left.
            sequential=_calls_left(ctx) is not None or any(tool.tool_def.sequential for tool in inner.values()),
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
        left = _calls_left(ctx)
        limits = None if left is None else Limits(tool_calls=min(left, describe(self.executor).limits.tool_calls))
        answer = await CodeTool(self.executor).arun(Call(tool_args, tools=tools, user=self._user(ctx), limits=limits))
        assert isinstance(answer, Answer)
        if answer.is_error:
            raise ModelRetry(answer.text)
        return answer.text

    def _user(self, ctx: RunContext[Deps]) -> str | None:
        return self.user(ctx) if callable(self.user) else self.user


def _calls_left(ctx: RunContext[Deps]) -> int | None:
    """pydantic-ai checks its limit only for the model's calls, of which this run is one."""
    most = ctx.usage_limits.tool_calls_limit if ctx.usage_limits else None
    return None if most is None else max(0, most - ctx.usage.tool_calls - 1)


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
            raise invalid_arguments(error) from None
        except (ApprovalRequired, CallDeferred):
            raise ToolError(f"This call of {definition.name} needs approval, which code cannot wait for") from None
        if isinstance(answer, ToolDenied):
            raise ToolError(answer.message)
        return answer.return_value if isinstance(answer, ToolReturn) else answer

    return Tool(
        call,
        name=definition.name,
        description=definition.description or "",
        schema=definition.parameters_json_schema,
        returns=definition.return_schema,
    )
