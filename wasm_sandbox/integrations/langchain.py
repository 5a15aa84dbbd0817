"""A tool for LangChain."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from wasm_sandbox import CodeExecutor, Tool, ToolError, UsageError
from wasm_sandbox._support import Approver, ToolLike, index_tools, needing

from .code import NAME, Answer, Call, CodeTool, Waiting, guarded, invalid_arguments

with needing("langchain"):
    from langchain_core.runnables import RunnableConfig, ensure_config
    from langchain_core.tools import BaseTool, StructuredTool, ToolException
    from langchain_core.tools import Tool as SimpleTool
    from langchain_core.utils.function_calling import convert_to_openai_function
    from langchain_core.utils.pydantic import get_fields

__all__ = ["sandbox_tool"]


def sandbox_tool(
    tools: Iterable[BaseTool | ToolLike] = (),
    *,
    executor: CodeExecutor | None = None,
    user: str | Callable[[RunnableConfig], str | None] | None = None,
    needs_approval: bool | Iterable[str] = False,
    approve: Approver | None = None,
) -> BaseTool:
    """`run_code`. Calls from the code skip the agent's middleware, so name in `needs_approval` those it would hold."""
    code_tool, tools = CodeTool(executor), list(tools)
    own = list(index_tools(tool for tool in tools if not isinstance(tool, BaseTool)).values())
    foreign = [(tool, _schema(tool)) for tool in tools if isinstance(tool, BaseTool)]
    held = guarded(needs_approval, [tool.name for tool in own] + [tool.name for tool, _ in foreign])
    own = [tool.replace(needs_approval=True) if tool.name in held else tool for tool in own]

    def bound(config: RunnableConfig) -> list[ToolLike]:
        return [*own, *(_wrap(tool, schema, config, tool.name in held) for tool, schema in foreign)]

    def fields() -> dict[str, Any]:
        # That of the children of this call, so that calls from the code are traced under it.
        config = ensure_config()
        return {"tools": bound(config), "user": user(config) if callable(user) else user, "approve": approve}

    def run(**arguments: Any) -> str:
        return _text(code_tool.run(Call(arguments, **fields())))

    async def arun(**arguments: Any) -> str:
        return _text(await code_tool.arun(Call(arguments, **fields())))

    return StructuredTool(
        name=NAME,
        description=code_tool.description(bound({}), None if callable(user) else user).text,
        args_schema=code_tool.schema(),
        func=run,
        coroutine=arun,
        handle_tool_error=True,
    )


def _text(answer: Answer | Waiting) -> str:
    assert isinstance(answer, Answer)
    if answer.is_error:
        raise ToolException(answer.text)
    return answer.text


def _schema(tool: BaseTool) -> dict[str, Any]:
    if isinstance(tool, SimpleTool) and tool.args_schema is None:
        return {"properties": tool.args, "required": list(tool.args)}
    hidden = tool._injected_args_keys  # noqa: SLF001 (LangChain has no public list of them)
    if injected := {*get_fields(tool.get_input_schema()), *hidden} - {*tool.args, "root"}:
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


def _wrap(tool: BaseTool, schema: dict[str, Any], config: RunnableConfig, needs_approval: bool) -> Tool:
    def call(**arguments: Any) -> Any:
        with _telling_the_code(tool):
            return tool.invoke(arguments, config)

    async def acall(**arguments: Any) -> Any:
        with _telling_the_code(tool):
            return await tool.ainvoke(arguments, config)

    is_async = getattr(tool, "coroutine", type(tool)._arun is not BaseTool._arun)  # noqa: SLF001 (LangChain's hook)
    function = acall if is_async else call
    return Tool(function, name=tool.name, description=tool.description, schema=schema, needs_approval=needs_approval)
