"""`run_code` and `search_tools` as LangChain's tools."""

from __future__ import annotations

import asyncio
import base64
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from pydantic import PrivateAttr

from wasm_sandbox import CodeExecutor, UsageError
from wasm_sandbox._support import USUAL_MAX_IDLE, Approver, ToolLike

from ..code import (
    NAME,
    SEARCH_DESCRIPTION,
    SEARCH_NAME,
    SEARCH_SCHEMA,
    USUAL_BUDGET,
    Answer,
    Call,
    CodeTool,
    Either,
    Files,
    Options,
    Steps,
    carry_out,
    carry_out_async,
    fingerprint,
    holding,
)
from .graph import Task, ending_together
from .listening import Listener, current_listener, heard_approver
from .pausing import PausableCall
from .wrapping import WrappedTools

# The argument in which the id of the model's call travels. Whatever the model sends under that name is replaced.
_CALL_ID = "wasm_sandbox_call_id"


def sandbox_tool(
    tools: Iterable[BaseTool | ToolLike] = (),
    *,
    executor: CodeExecutor | None = None,
    user: str | Callable[[RunnableConfig], str | None] | None = None,
    needs_approval: bool | Iterable[str] = False,
    approve: Approver | None = None,
    stateful: bool = False,
    conversation: str | Callable[[RunnableConfig], str] | None = None,
    files: Files | Callable[[RunnableConfig], Files | None] | None = None,
    show_images: bool = True,
    session_prefix: str = "code",
    max_idle_conversations: int = USUAL_MAX_IDLE,
    description_budget: int | None = USUAL_BUDGET,
) -> SandboxTool:
    """`run_code`. Calls from the code skip the agent's middleware, so name in `needs_approval` those it would hold."""
    options = Options(stateful, user, conversation, files)
    code_tool = CodeTool(
        executor,
        stateful=stateful,
        session_prefix=session_prefix,
        max_idle_conversations=max_idle_conversations,
        description_budget=description_budget,
    )
    return SandboxTool.of(_Adapter(code_tool, options, WrappedTools(tools, needs_approval), approve, show_images))


def search_tool(run_code: BaseTool) -> BaseTool:
    """`search_tools`, which finds the functions of that `sandbox_tool` that the user may call."""
    if not isinstance(run_code, SandboxTool):
        raise UsageError("search_tool takes what sandbox_tool returned")
    return StructuredTool(
        name=SEARCH_NAME,
        description=SEARCH_DESCRIPTION,
        args_schema=SEARCH_SCHEMA,
        func=run_code.adapter.search,
        handle_tool_error=True,
    )


class SandboxTool(StructuredTool):
    _adapter: _Adapter = PrivateAttr()

    @classmethod
    def of(cls, adapter: _Adapter) -> SandboxTool:
        made = cls(
            name=NAME,
            description=adapter.description(),
            args_schema=adapter.code_tool.schema(),
            func=adapter.run,
            coroutine=adapter.arun,
            handle_tool_error=True,
        )
        made._adapter = adapter
        return made

    @property
    def adapter(self) -> _Adapter:
        return self._adapter

    def delete_conversation(self, conversation: str, *, user: str | None = None) -> None:
        """Discards its variables and files, in the store too."""
        self._adapter.code_tool.delete_conversation(conversation, user or self._adapter.options.fixed_user)

    def _parse_input(self, tool_input: str | dict[str, Any], tool_call_id: str | None) -> str | dict[str, Any]:
        parsed = super()._parse_input(tool_input, tool_call_id)
        return {**parsed, _CALL_ID: tool_call_id} if isinstance(parsed, dict) else parsed


@dataclass
class _Adapter:
    code_tool: CodeTool
    options: Options[RunnableConfig]
    tools: WrappedTools
    approve: Approver | None
    show_images: bool

    def description(self) -> str:
        user, files, notice = self.options.fixed_user, self.options.fixed_files, self.options.notice
        return self.code_tool.description(self.tools.plain, user, files=files, notice=notice).text

    def search(self, /, **arguments: Any) -> str:
        return _text(self.code_tool.search(arguments, self.tools.plain, self.options.user_in(ensure_config())))

    def run(self, /, **arguments: Any) -> str | ToolMessage:
        # The config is that of the children of this call, so that calls from the code are traced under it.
        call_id, listener = arguments.pop(_CALL_ID, None), Listener(ensure_config())
        with holding(current_listener, listener), listener.shielding():
            # An async checkpointer's sync methods would wait for the loop that this call blocks.
            steps = self._steps(self._call(arguments, listener), None if _blocks_a_loop() else call_id, listener)
            return self._output(carry_out(steps), call_id)

    async def arun(self, /, **arguments: Any) -> str | ToolMessage:
        call_id, listener = arguments.pop(_CALL_ID, None), Listener(ensure_config())
        async with ending_together(listener.config):
            with holding(current_listener, listener), listener.shielding():
                answer = await carry_out_async(self._steps(self._call(arguments, listener), call_id, listener))
        return self._output(answer, call_id)

    def _call(self, arguments: dict[str, Any], listener: Listener) -> Call:
        options, config = self.options, listener.config
        thread = config["configurable"].get("thread_id")
        return Call(
            arguments,
            user=options.user_in(config),
            conversation=options.conversation_in(config, thread, source="thread_id") if options.stateful else None,
            files=options.files_in(config),
            tools=self.tools.plain,
            approve=self.approve,
        )

    def _steps(self, call: Call, call_id: str | None, listener: Listener) -> Steps[Answer]:
        task = Task.of(listener.config)
        if task is None or not call_id:
            answer: Answer = yield Either(lambda: self.code_tool.run(call), lambda: self.code_tool.arun(call))
            return answer
        call = replace(
            call,
            id=fingerprint(task.graph, call_id, call.arguments),
            conversation=call.conversation or task.thread,
            reply=task.root_checkpoint,
        )
        if self.code_tool.can_pause():
            listener.can_pause = True
            call = replace(call, tools=self.tools.pausable, approve=self.approve and heard_approver(self.approve))
        return (yield from PausableCall(self.code_tool, call, task, listener).steps())

    def _output(self, answer: Answer, call_id: str | None) -> str | ToolMessage:
        if not answer.files or call_id is None:
            return _text(answer)
        images = [
            {"type": "image", "base64": base64.b64encode(image.content).decode(), "mime_type": image.media_type}
            for image in answer.images
            if self.show_images
        ]
        files = [{"name": file.name, "media_type": file.media_type, "data": file.content} for file in answer.files]
        return ToolMessage(
            [{"type": "text", "text": answer.text}, *images] if images else answer.text,
            artifact={"files": files},
            status="error" if answer.is_error else "success",
            tool_call_id=call_id,
            name=NAME,
        )


def _blocks_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _text(answer: Answer) -> str:
    if answer.is_error:
        raise ToolException(answer.text)
    return answer.text
