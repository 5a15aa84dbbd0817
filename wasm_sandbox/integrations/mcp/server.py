"""An MCP server whose one tool runs code."""

from __future__ import annotations

import base64
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from wasm_sandbox import CodeExecutor
from wasm_sandbox._support import Approver, ToolLike

from ..code import NAME, Answer, Call, CodeTool


def mcp_server(
    executor: CodeExecutor | None = None,
    *,
    tools: Iterable[ToolLike] = (),
    user: str | None = None,
    approve: Approver | None = None,
) -> Server[Any]:
    """A server of the official SDK, for any of its transports. Its one tool is `run_code`."""
    code_tool, tools = CodeTool(executor), list(tools)
    offered = types.Tool(
        name=NAME, description=code_tool.description(tools, user).text, input_schema=code_tool.schema()
    )

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[offered])

    async def call_tool(context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name != NAME:
            raise MCPError(types.INVALID_PARAMS, f"The only tool is {NAME}. Other tools are functions in its code")
        answer = await code_tool.arun(Call(params.arguments or {}, tools=tools, user=user, approve=approve))
        assert isinstance(answer, Answer)
        text = types.TextContent(type="text", text=answer.text)
        return types.CallToolResult(content=[text, *_images(answer)], is_error=answer.is_error)

    return Server("wasm-sandbox", version=version("wasm-sandbox"), on_list_tools=list_tools, on_call_tool=call_tool)


def _images(answer: Answer) -> list[types.ImageContent]:
    return [
        types.ImageContent(type="image", data=base64.b64encode(image.content).decode(), mime_type=image.media_type)
        for image in answer.images
    ]


async def serve_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())
