"""A tool for the OpenAI Agents SDK."""

from wasm_sandbox._support import needing

with needing("openai-agents"):
    from .tool import sandbox_tool, search_tool

__all__ = ["sandbox_tool", "search_tool"]
