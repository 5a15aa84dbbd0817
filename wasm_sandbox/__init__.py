"""Runs model-written Python in WebAssembly, inside your own process, and lets nothing out."""

from .audit.log import AuditLog
from .contract import CodeExecutionRequest, CodeExecutionResult, CodeExecutor, ExecutorInfo, Usage
from .errors import ClosedError, LoadError, SandboxError, SetupError, ToolError, UsageError
from .http.tool import http_tool
from .limits import Limits
from .mount import Mount
from .precheck import CodePolicy
from .sandbox import Sandbox
from .sessions.session import Session
from .tools.call import ToolCall, ToolRecord
from .tools.tool import Tool, ToolSpec, tool
from .tools.toolbox import Toolbox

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
