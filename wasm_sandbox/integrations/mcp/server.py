"""An MCP server whose tool runs code."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from mcp.server.lowlevel import Server

from wasm_sandbox import CodeExecutor
from wasm_sandbox._support import USUAL_MAX_IDLE, Approver, ToolLike

from ..code import Files
from .serving.code_server import CodeServer


def mcp_server(
    executor: CodeExecutor | None = None,
    *,
    tools: Iterable[ToolLike] = (),
    user: str | None = None,
    approve: Approver | None = None,
    stateful: bool = False,
    files: Files | None = None,
    session_prefix: str = "mcp",
    max_idle_conversations: int = USUAL_MAX_IDLE,
) -> Server[Any]:
    """A server of the official SDK, for any of its transports. It offers `run_code`, and `search_tools` where the
    tools do not fit in that one's description."""
    return CodeServer(
        executor,
        tools=tools,
        user=user,
        approve=approve,
        stateful=stateful,
        files=files,
        session_prefix=session_prefix,
        max_idle_conversations=max_idle_conversations,
    ).sdk_server()
