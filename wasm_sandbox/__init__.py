"""Runs model-written Python in WebAssembly, inside your own process, and lets nothing out."""

from importlib import import_module
from typing import TYPE_CHECKING

from .audit.log import AuditLog
from .contract import CodeExecutionRequest, CodeExecutionResult, CodeExecutor, ExecutorInfo, Usage
from .errors import ClosedError, LoadError, SandboxError, SetupError, StoreError, ToolError, UsageError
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
    from .sessions.store.store import SessionStore
else:

    def __getattr__(name: str) -> object:
        """These are slow to import, and most programs use none of them."""
        modules = {
            "ProcessExecutor": ".remote.client.process",
            "RemoteExecutor": ".remote.client.remote",
            "SessionStore": ".sessions.store.store",
        }
        if name in modules:
            return getattr(import_module(modules[name], __name__), name)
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
    "SessionStore",
    "SetupError",
    "StoreError",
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
