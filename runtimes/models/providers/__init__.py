"""Every provider, through pydantic-ai's model layer. Start at `client`, which alone imports without pydantic-ai."""

from .client import PydanticAIModel

__all__ = ["PydanticAIModel"]
