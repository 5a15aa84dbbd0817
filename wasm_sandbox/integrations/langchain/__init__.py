"""A tool for LangChain and LangGraph."""

from wasm_sandbox._support import needing

with needing("langchain"):
    from .tool import sandbox_tool, search_tool

__all__ = ["sandbox_tool", "search_tool"]
