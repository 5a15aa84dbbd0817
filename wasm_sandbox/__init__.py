"""Runs model-written Python in WebAssembly, inside your own process, and lets nothing out."""

from .contract import CodeExecutionRequest, CodeExecutionResult, CodeExecutor, ExecutorInfo, Usage
from .errors import ClosedError, SandboxError, SetupError, ToolError, UsageError
from .http.tool import http_tool
from .limits import Limits
from .mount import Mount
from .sandbox import Sandbox
from .tools.call import ToolCall, ToolRecord
from .tools.tool import Tool, ToolSpec, tool
from .tools.toolbox import Toolbox

__all__ = [
    "ClosedError",
    "CodeExecutionRequest",
    "CodeExecutionResult",
    "CodeExecutor",
    "ExecutorInfo",
    "Limits",
    "Mount",
    "Sandbox",
    "SandboxError",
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
