"""LangChain's tools as ours."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langchain_core.tools import Tool as SimpleTool
from langchain_core.utils.function_calling import convert_to_openai_function
from langchain_core.utils.pydantic import get_fields
from pydantic import ValidationError

from wasm_sandbox import Tool, ToolCall, ToolError, UsageError
from wasm_sandbox._support import ToolLike, index_tools

from ..code import (
    Attachment,
    beside,
    from_base64,
    from_data_url,
    guarded,
    invalid_arguments,
    with_attachments,
)
from .listening import current_listener, heard

_CALL = "wasm_sandbox_call"
_FILE_BLOCKS = ("image", "file", "audio", "video", "document")
# A dict with any other key is a tool's own data, which must arrive whole.
_BLOCK_KEYS = {
    *("type", "id", "index", "extras", "metadata", "cache_control", "title", "filename", "mime_type"),
    *("base64", "source_type", "data", "source", "file", "file_data", "image_url"),
}


class WrappedTools:
    def __init__(self, tools: Iterable[BaseTool | ToolLike], needs_approval: bool | Iterable[str]) -> None:
        tools = list(tools)
        own = index_tools(tool for tool in tools if not isinstance(tool, BaseTool)).values()
        foreign = [tool for tool in tools if isinstance(tool, BaseTool)]
        held = guarded(needs_approval, [tool.name for tool in own] + [tool.name for tool in foreign])
        self._own = [tool.replace(needs_approval=True) if tool.name in held else tool for tool in own]
        self._foreign = [_wrap(tool, tool.name in held) for tool in foreign]
        self.plain = (*self._own, *self._foreign)

    @functools.cached_property
    def pausable(self) -> tuple[Tool, ...]:
        """For a graph that can be interrupted, where any function may call `interrupt()`."""
        return (*map(_pausable, self._own), *self._foreign)


def _pausable(tool: Tool) -> Tool:
    """The same signature, with one more parameter, in which the gate hands over the call."""
    try:
        signature = inspect.signature(tool.function)
    except ValueError:
        return tool.replace(may_pause=True)
    if isinstance(tool.function, type):
        return tool.replace(may_pause=True)

    def function(*positional: Any, **keywords: Any) -> Any:
        return heard(keywords.pop(_CALL), "tool", lambda: tool.function(*positional, **keywords))

    added = inspect.Parameter(_CALL, inspect.Parameter.KEYWORD_ONLY, annotation=ToolCall)
    parameters = sorted([*signature.parameters.values(), added], key=lambda parameter: parameter.kind)
    vars(function).update(__wrapped__=tool.function, __signature__=signature.replace(parameters=parameters))
    return tool.replace(function=function, may_pause=True)


def _wrap(tool: BaseTool, needs_approval: bool) -> Tool:
    schema, has_artifact = _schema(tool), tool.response_format == "content_and_artifact"
    if has_artifact:
        # The copy gives the pair as it is, where a message would hold the content as text. The original does the work.
        own = {"_run": tool._run, "_arun": tool._arun}  # noqa: SLF001 (LangChain's hooks)
        tool = tool.model_copy(update={"response_format": "content", **own})

    def for_the_code(answer: Any) -> Any:
        if has_artifact and isinstance(answer, ToolMessage):
            answer = answer.content, answer.artifact
        if has_artifact and isinstance(answer, tuple):
            content, artifact = answer
            return beside(content, artifact, _read_block)
        return with_attachments(answer, _read_block)

    def call(wasm_sandbox_call: ToolCall, **arguments: Any) -> Any:
        with current_listener.get().hearing(wasm_sandbox_call, "tool") as config, _telling_the_code(tool):
            return for_the_code(tool.invoke(arguments, config))

    async def acall(wasm_sandbox_call: ToolCall, **arguments: Any) -> Any:
        with current_listener.get().hearing(wasm_sandbox_call, "tool") as config, _telling_the_code(tool):
            return for_the_code(await tool.ainvoke(arguments, config))

    is_async = getattr(tool, "coroutine", type(tool)._arun is not BaseTool._arun)  # noqa: SLF001 (LangChain's hook)
    return Tool(
        acall if is_async else call,
        name=tool.name,
        description=tool.description,
        schema=schema,
        needs_approval=needs_approval,
        may_pause=True,
    )


def _schema(tool: BaseTool) -> dict[str, Any]:
    if isinstance(tool, SimpleTool) and tool.args_schema is None:
        return {"properties": tool.args, "required": list(tool.args)}
    hidden = tool._injected_args_keys  # noqa: SLF001 (LangChain has no public list of them)
    fields = () if isinstance(tool.args_schema, dict) else get_fields(tool.get_input_schema())
    if injected := {*fields, *hidden} - {*tool.args, "root"}:
        raise UsageError(f"The agent injects {min(injected)!r} into {tool.name}, so only the agent can call that tool")
    schema: dict[str, Any] = convert_to_openai_function(tool)["parameters"]
    return schema


@contextmanager
def _telling_the_code(tool: BaseTool) -> Iterator[None]:
    try:
        yield
    except ToolException as error:
        raise ToolError(str(error)) from None
    except ValidationError as error:
        # One from within the tool may be about the host's own data.
        if error.title != getattr(tool.args_schema, "__name__", None):
            raise
        raise invalid_arguments(error) from None


def _read_block(block: Any) -> Attachment | None:
    """LangChain's content blocks, its older ones, and those of OpenAI and Anthropic, which it passes on."""
    if not isinstance(block, dict) or not block.keys() <= _BLOCK_KEYS:
        return None
    if block.get("type") == "image_url":
        link = block.get("image_url")
        return from_data_url(link.get("url") if isinstance(link, dict) else link)
    if block.get("type") not in _FILE_BLOCKS:
        return None
    parts = [part for part in (block, block.get("extras"), block.get("file")) if isinstance(part, dict)]
    fields = {key: value for part in parts for key, value in part.items()}
    source, media_type, name = block.get("source"), fields.get("mime_type"), fields.get("filename")
    if isinstance(source, dict) and source.get("type") == "base64":
        return from_base64(source.get("data"), source.get("media_type"), name)
    if block.get("source_type") == "base64":
        return from_base64(block.get("data"), media_type, name)
    return from_base64(fields.get("base64", fields.get("file_data")), media_type, name)
