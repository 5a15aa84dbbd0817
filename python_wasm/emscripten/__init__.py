"""Adapts the modules of Pyodide's wheels, which Emscripten compiled, so that componentize-py can link them."""

from ..build.wasm.binary import Unsupported
from .wheels import adapt, is_linkable

__all__ = ["Unsupported", "adapt", "is_linkable"]
