"""What else an agent's run has, around our toolset and beside it. A toolset is not told, so this looks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, Instrumentation, ToolSearch
from pydantic_ai.toolsets import AbstractToolset, CombinedToolset, FunctionToolset, WrapperToolset

# With one of these, a capability can add tools, change them, or hold a call for approval.
_TOOL_HOOKS = (
    "get_wrapper_toolset",
    "prepare_tools",
    *(f"{when}_tool_{step}" for when in ("before", "wrap", "after") for step in ("validate", "execute")),
    "on_tool_validate_error",
    "on_tool_execute_error",
)


class Surroundings(NamedTuple):
    """What cannot be ruled out counts as true."""

    # Another toolset holds ours, so it may rename our tools, or ask for their approval.
    is_wrapped: bool
    has_tool_hooks: bool
    has_other_tools: bool


def surroundings(ctx: RunContext[Any], is_ours: Callable[[AbstractToolset[Any]], bool]) -> Surroundings:
    given = _given_toolsets(ctx)
    others = [toolset for toolset in given if not is_ours(toolset)]
    return Surroundings(
        is_wrapped=len(others) == len(given),
        has_tool_hooks=any(map(_has_tool_hooks, ctx.capabilities.values())),
        has_other_tools=any(not isinstance(other, FunctionToolset) or other.tools for other in others),
    )


def _given_toolsets(ctx: RunContext[Any]) -> list[AbstractToolset[Any]]:
    """The agent combines them, wraps that several times, and may combine its output tools with the whole."""
    toolset = ctx.tool_manager.toolset if ctx.tool_manager else None
    while isinstance(toolset, WrapperToolset | CombinedToolset):
        if type(toolset) is CombinedToolset:
            return list(toolset.toolsets)
        toolset = toolset.wrapped if isinstance(toolset, WrapperToolset) else toolset.toolsets[-1]
    return []


def _has_tool_hooks(capability: AbstractCapability[Any]) -> bool:
    if type(capability) is ToolSearch:
        # Every agent has one. It acts only on tools that load late, unless it names more.
        return capability.tools is not None
    return type(capability) is not Instrumentation and any(
        getattr(type(capability), hook) is not getattr(AbstractCapability, hook) for hook in _TOOL_HOOKS
    )
