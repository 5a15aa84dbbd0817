"""MCP, both ways: a server that offers a code tool, and any server's tools for the code to call."""

from wasm_sandbox._support import needing

with needing("mcp"):
    from .client import MCPTools
    from .server import mcp_server

__all__ = ["MCPTools", "mcp_server"]
