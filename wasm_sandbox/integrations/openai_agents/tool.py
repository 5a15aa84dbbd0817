"""`run_code` and `search_tools` as the SDK's function tools."""

from __future__ import annotations

import base64
import json
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

from agents import FunctionTool, ToolOutputImage, ToolOutputText
from agents.tool import FunctionToolCustomDataContext
from agents.tool_context import ToolContext

from wasm_sandbox import CodeExecutor, UsageError
from wasm_sandbox._support import USUAL_MAX_IDLE, Approver, ToolLike, off_loop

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
    attachment,
    failure,
    fingerprint,
    holding,
)
from .asking import Asker
from .wrapping import Serving, WrappedTools, serving

Context = ToolContext[Any]
_SOME_ARE_HIDDEN = f"There may be more functions than these. {SEARCH_NAME}(query) finds them."
_NOT_AN_OBJECT = "The arguments must be a JSON object"


def sandbox_tool(
    tools: Iterable[FunctionTool | ToolLike] = (),
    *,
    executor: CodeExecutor | None = None,
    user: str | Callable[[Context], str | None] | None = None,
    needs_approval: bool | Iterable[str] = False,
    approve: Approver | None = None,
    stateful: bool = False,
    conversation: str | Callable[[Context], str] | None = None,
    files: Files | Callable[[Context], Files | None] | None = None,
    show_images: bool = True,
    session_prefix: str = "code",
    max_idle_conversations: int = USUAL_MAX_IDLE,
    description_budget: int | None = USUAL_BUDGET,
) -> SandboxTool:
    """`run_code`, in which `tools` are functions."""
    options = Options(stateful, user, conversation, files)
    code_tool = CodeTool(
        executor,
        stateful=stateful,
        session_prefix=session_prefix,
        max_idle_conversations=max_idle_conversations,
        description_budget=description_budget,
    )
    wrapped = WrappedTools(tools, needs_approval)
    asker = Asker(code_tool, code_tool.names(wrapped.all, options.fixed_user))
    adapter = _Adapter(code_tool, options, wrapped, asker, approve, show_images)
    return SandboxTool(
        name=NAME,
        description=adapter.description(),
        params_json_schema=code_tool.schema(),
        on_invoke_tool=adapter.run,
        strict_json_schema=False,
        custom_data_extractor=adapter.custom_data,
        # A RunState that is loaded finds here the agent whose run holds the interruptions.
        _agent_instance=asker.agent,
        _is_agent_tool=True,
        adapter=adapter,
    )


def search_tool(run_code: FunctionTool) -> FunctionTool:
    """`search_tools`, which finds the functions of that `sandbox_tool` that the user may call."""
    if not isinstance(run_code, SandboxTool):
        raise UsageError("search_tool takes what sandbox_tool returned")
    return FunctionTool(SEARCH_NAME, SEARCH_DESCRIPTION, SEARCH_SCHEMA, run_code.adapter.search)


@dataclass
class SandboxTool(FunctionTool):
    adapter: _Adapter = field(kw_only=True, repr=False)

    def delete_conversation(self, conversation: str, *, user: str | None = None) -> None:
        """Discards its variables and files, in the store too."""
        self.adapter.code_tool.delete_conversation(conversation, user or self.adapter.options.fixed_user)


@dataclass(eq=False)
class _Adapter:
    code_tool: CodeTool
    options: Options[Context]
    tools: WrappedTools
    asker: Asker
    approve: Approver | None
    show_images: bool
    # The SDK asks for a call's custom data after it has the output.
    written: WeakKeyDictionary[Context, tuple[File, ...]] = field(default_factory=WeakKeyDictionary)

    def description(self) -> str:
        """The same for every run, so it leaves out the tools that only some runs have."""
        tools, options = self.tools, self.options
        notice = " ".join(filter(None, [options.notice, _SOME_ARE_HIDDEN if tools.some_vary else ""]))
        return self.code_tool.description(
            tools.fixed, options.fixed_user, files=options.fixed_files, notice=notice
        ).text

    async def search(self, context: ToolContext[Any], text: str) -> str:
        tools, user = await self.tools.enabled(context), self.options.user_in(context)
        return (await off_loop(self.code_tool.search, _arguments(text) or {}, tools, user)).text

    async def run(self, context: ToolContext[Any], text: str) -> Any:
        if (arguments := _arguments(text)) is None:
            return failure(_NOT_AN_OBJECT).text
        call, served = await self._call(arguments, context), Serving(context, self.approve)
        served.can_pause = context.tool_call is not None and await off_loop(self.code_tool.can_pause)
        if served.can_pause:
            call = replace(call, id=fingerprint(context.tool_call_id, arguments))
        with holding(serving, served):
            answer = await self.asker.run(call, served)
        served.raise_if_tripped()
        if answer is None:
            return None
        self.written[context] = answer.files
        return self._output(answer)

    async def _call(self, arguments: dict[str, Any], context: Context) -> Call:
        options, conversation, reply = self.options, uuid.uuid4().hex, None
        if options.stateful:
            group = context.run_config.group_id if context.run_config else None
            conversation = options.conversation_in(context, group, source="RunConfig(group_id=...)")
            reply = fingerprint(context.usage.requests, context.turn_input)
        return Call(
            arguments,
            user=options.user_in(context),
            conversation=conversation,
            reply=reply,
            files=options.files_in(context),
            tools=await self.tools.enabled(context),
            approve=self.approve,
        )

    def _output(self, answer: Answer) -> Any:
        images = [
            ToolOutputImage(image_url=f"data:{image.media_type};base64,{base64.b64encode(image.content).decode()}")
            for image in answer.images
            if self.show_images
        ]
        return [ToolOutputText(text=answer.text), *images] if images else answer.text

    def custom_data(self, finished: FunctionToolCustomDataContext) -> dict[str, Any] | None:
        files = self.written.pop(finished.tool_context, ())
        return {"files": [attachment(file.content, file.media_type, file.name) for file in files]} if files else None


def _arguments(text: str) -> dict[str, Any] | None:
    try:
        # Models leave line breaks in code unescaped.
        arguments = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None
