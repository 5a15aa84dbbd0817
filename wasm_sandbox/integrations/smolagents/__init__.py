"""An executor for smolagents' CodeAgent."""

from wasm_sandbox._support import needing

with needing("smolagents"):
    from .executor import SandboxPythonExecutor

__all__ = ["SandboxPythonExecutor"]
