"""Runs model-written Python in WebAssembly, inside your own process, and lets nothing out."""

from importlib import import_module
from typing import TYPE_CHECKING

from .audit.log import AuditLog
from .contract import CodeExecutionRequest, CodeExecutionResult, CodeExecutor, ExecutorInfo, Usage
from .errors import ClosedError, LoadError, SandboxError, SetupError, ToolError, UsageError
from .http.tool import http_tool
from .limits import Limits
from .mount import Mount
from .precheck import CodePolicy
from .sandbox import Sandbox
from .sessions.session import Session
from .tools.call import ToolCall, ToolRecord, ToolSpec
from .tools.tool import Tool, tool
from .tools.toolbox import Toolbox

if TYPE_CHECKING:
    from .remote.client.process import ProcessExecutor
    from .remote.client.remote import RemoteExecutor
else:

    def __getattr__(name: str) -> object:
        """These two are slow to import, and most programs use neither."""
        if module := {"ProcessExecutor": "process", "RemoteExecutor": "remote"}.get(name):
            return getattr(import_module(f".remote.client.{module}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "AuditLog",
    "ClosedError",
    "CodeExecutionRequest",
    "CodeExecutionResult",
    "CodeExecutor",
    "CodePolicy",
    "ExecutorInfo",
    "Limits",
    "LoadError",
    "Mount",
    "ProcessExecutor",
    "RemoteExecutor",
    "Sandbox",
    "SandboxError",
    "Session",
    "SetupError",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolRecord",
    "ToolSpec",
    "Toolbox",
    "Usage",
    "UsageError",
    "http_tool",
    "tool",
]
