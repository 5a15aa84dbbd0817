"""`run_code` and `search_tools` as a toolset."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, TypeVar

from pydantic import TypeAdapter
from pydantic_ai import RunContext
from pydantic_ai.exceptions import ModelRetry
from pydantic_ai.messages import BinaryContent, ToolReturn
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from wasm_sandbox import CodeExecutor, Limits, Sandbox, Tool, UsageError
from wasm_sandbox._support import USUAL_MAX_IDLE, off_loop
from wasm_sandbox.executors import describe

from ..code import (
    NAME,
    SEARCH_DESCRIPTION,
    SEARCH_NAME,
    SEARCH_SCHEMA,
    USUAL_BUDGET,
    Answer,
    Call,
    CodeTool,
    File,
    Files,
    Options,
    holding,
)
from . import deferring
from .surroundings import Surroundings, surroundings
from .wrapping import Serving, WrappedTools, serving

Deps = TypeVar("Deps")
_ANY_ARGUMENTS: Any = TypeAdapter(dict[str, Any]).validator
# pydantic-ai reserves the usual name as soon as any of an agent's tools loads late, and fails a run that uses it.
_OTHER_SEARCH_NAME = f"{NAME}_search"


@dataclass(kw_only=True)
class _CodeToolsetTool(ToolsetTool[Deps]):
    inner: dict[str, ToolsetTool[Deps]]
    functions: list[Tool]


@dataclass
class _Kept:
    """pydantic-ai copies a toolset for a run or a step. The copies share this, so that conversations outlast them."""

    settings: tuple[object, ...]
    code_tool: CodeTool
    tools: WrappedTools = field(default_factory=WrappedTools)


@dataclass
class SandboxToolset(WrapperToolset[Deps]):
    """Offers `run_code`, in which the wrapped tools are functions. Those that need approval stay ordinary tools."""

    _: KW_ONLY
    executor: CodeExecutor = field(default_factory=Sandbox)
    user: str | Callable[[RunContext[Deps]], str | None] | None = None
    max_retries: int = 3
    stateful: bool = False
    conversation: str | Callable[[RunContext[Deps]], str] | None = None
    files: Files | Callable[[RunContext[Deps]], Files | None] | None = None
    show_images: bool = True
    # Whether tools with `requires_approval` are functions in the code too.
    approval_in_code: bool = False
    session_prefix: str = "code"
    max_idle_conversations: int = USUAL_MAX_IDLE
    description_budget: int | None = USUAL_BUDGET
    _shared: _Kept | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.wrapped, AbstractToolset):
            raise UsageError("SandboxToolset wraps a toolset. For functions, use FunctionToolset([...])")
        self._options()
        self._kept()

    def delete_conversation(self, conversation: str, *, user: str | None = None) -> None:
        """Discards its variables and files, in the store too."""
        self._kept().code_tool.delete_conversation(conversation, user or self._options().fixed_user)

    async def get_tools(self, ctx: RunContext[Deps]) -> dict[str, ToolsetTool[Deps]]:
        tools, kept, options = await self.wrapped.get_tools(ctx), self._kept(), self._options()
        if NAME in tools:
            raise UsageError(f"The wrapped toolset has a tool named {NAME} already")
        await deferring.give_up_denied_runs(kept.code_tool, ctx, lambda: self._call({}, ctx))
        inner = {name: tool for name, tool in tools.items() if self._is_for_the_code(tool.tool_def)}
        outer = {name: tool for name, tool in tools.items() if name not in inner}
        user, files = options.user_in(ctx), options.files_in(ctx) or ()
        # A remote executor asks its server.
        functions = await off_loop(kept.tools.of, inner)
        description = await off_loop(kept.code_tool.description, functions, user, files=files)
        definitions = [
            ToolDefinition(
                name=NAME,
                description=description.text,
                parameters_json_schema=kept.code_tool.schema(),
                # Two runs at once would each spend the calls that are left. Runs that share state keep their order.
                sequential=self.stateful
                or _calls_left(ctx) is not None
                or any(tool.tool_def.sequential for tool in inner.values()),
            )
        ]
        if description.needs_search and (name := self._search_name(ctx, tools)):
            definitions.append(
                ToolDefinition(name=name, description=SEARCH_DESCRIPTION, parameters_json_schema=SEARCH_SCHEMA)
            )
        return {
            definition.name: _CodeToolsetTool(
                toolset=self,
                tool_def=definition,
                max_retries=self.max_retries,
                args_validator=_ANY_ARGUMENTS,
                inner=inner,
                functions=functions,
            )
            for definition in definitions
        } | outer

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Deps], tool: ToolsetTool[Deps]
    ) -> Any:
        if not isinstance(tool, _CodeToolsetTool):
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        code_tool, options = self._kept().code_tool, self._options()
        if name != NAME:
            return _text(await off_loop(code_tool.search, tool_args, tool.functions, options.user_in(ctx)))
        left, served = _calls_left(ctx), Serving(self.wrapped, tool.inner, ctx)
        limits = None if left is None else Limits(tool_calls=min(left, describe(self.executor).limits.tool_calls))
        call = replace(self._call(tool_args, ctx), tools=tool.functions, limits=limits, files=options.files_in(ctx))
        with holding(serving, served):
            answer = await deferring.run_or_defer(code_tool, call, ctx, served, self._surroundings(ctx))
        content = served.content_for_the_model()
        if not (answer.files or content):
            return _text(answer)
        # Also for code that failed, since a retry has no room for either. Providers refuse most types of file.
        content += [_binary(image) for image in answer.images if self.show_images]
        metadata = {"files": list(map(_binary, answer.files))} if answer.files else None
        return ToolReturn(answer.text, content=content or None, metadata=metadata)

    def _call(self, arguments: dict[str, Any], ctx: RunContext[Deps]) -> Call:
        options = self._options()
        conversation = ctx.conversation_id
        if self.stateful:
            conversation = options.conversation_in(ctx, conversation, source="conversation_id")
        return Call(arguments, user=options.user_in(ctx), conversation=conversation)

    def _search_name(self, ctx: RunContext[Deps], wrapped: dict[str, ToolsetTool[Deps]]) -> str | None:
        """One that no other tool of the agent has. The code can search without it."""
        around = self._surroundings(ctx)
        if around.is_wrapped or _OTHER_SEARCH_NAME in wrapped:
            return None
        is_taken = SEARCH_NAME in wrapped or any(tool.tool_def.defer_loading for tool in wrapped.values())
        return _OTHER_SEARCH_NAME if is_taken or around.has_other_tools or around.has_tool_hooks else SEARCH_NAME

    def _surroundings(self, ctx: RunContext[Deps]) -> Surroundings:
        # The run may have a copy of this toolset.
        def is_ours(other: object) -> bool:
            return isinstance(other, SandboxToolset) and other._shared is self._shared  # noqa: SLF001 (our own class)

        return surroundings(ctx, is_ours)

    def _is_for_the_code(self, definition: ToolDefinition) -> bool:
        is_held = definition.defer and not (self.approval_in_code and definition.kind == "unapproved")
        return not (is_held or definition.defer_loading)

    def _options(self) -> Options[RunContext[Deps]]:
        return Options(self.stateful, self.user, self.conversation, self.files)

    def _kept(self) -> _Kept:
        names = ("stateful", "session_prefix", "max_idle_conversations", "description_budget")
        options = {name: getattr(self, name) for name in names}
        if self._shared is None or self._shared.settings != (self.executor, options):
            self._shared = _Kept((self.executor, options), CodeTool(self.executor, **options))
        return self._shared


def _text(answer: Answer) -> str:
    if answer.is_error:
        raise ModelRetry(answer.text)
    return answer.text


def _binary(file: File) -> BinaryContent:
    return BinaryContent.narrow_type(BinaryContent(file.content, media_type=file.media_type, identifier=file.name))


def _calls_left(ctx: RunContext[Deps]) -> int | None:
    """pydantic-ai checks its limit only for the model's calls, of which this run is one."""
    most = ctx.usage_limits.tool_calls_limit if ctx.usage_limits else None
    return None if most is None else max(0, most - ctx.usage.tool_calls - 1)
