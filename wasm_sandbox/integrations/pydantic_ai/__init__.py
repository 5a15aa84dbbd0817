"""A toolset for pydantic-ai."""

from wasm_sandbox._support import needing

with needing("pydantic-ai"):
    from .toolset import SandboxToolset

__all__ = ["SandboxToolset"]
