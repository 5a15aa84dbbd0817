"""CodeAct: the model acts by writing code, in which the tools are functions."""

from .runtime import CodeActRuntime

__all__ = ["CodeActRuntime"]
