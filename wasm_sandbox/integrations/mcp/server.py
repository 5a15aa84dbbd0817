"""An MCP server whose tool runs code."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from wasm_sandbox import CodeExecutor
from wasm_sandbox._support import USUAL_MAX_IDLE, Approver, ToolLike

from ..code import MCP_BUDGET, Files, Options
from .serving.code_server import CodeServer, SandboxServer
from .serving.identity import Context


def mcp_server(
    executor: CodeExecutor | None = None,
    *,
    tools: Iterable[ToolLike] = (),
    user: str | Callable[[Context], str | None] | None = None,
    approve: Approver | None = None,
    stateful: bool = False,
    conversation: str | Callable[[Context], str] | None = None,
    files: Files | Callable[[Context], Files | None] | None = None,
    show_images: bool = True,
    session_prefix: str = "mcp",
    max_idle_conversations: int = USUAL_MAX_IDLE,
    description_budget: int | None = MCP_BUDGET,
) -> SandboxServer:
    """A server of the official SDK, for any of its transports. It offers `run_code`, and `search_tools` where the
    tools do not fit in that one's description. `user`, `conversation` and `files` may each be a function of the
    request's context."""
    return CodeServer(
        executor,
        Options(stateful=stateful, user=user, conversation=conversation, files=files),
        tools=tools,
        approve=approve,
        show_images=show_images,
        session_prefix=session_prefix,
        max_idle_conversations=max_idle_conversations,
        description_budget=description_budget,
    ).sdk_server()
