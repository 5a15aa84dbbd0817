"""ReAct: the shared loop as it is, with a short instruction."""

from __future__ import annotations

from .base import BaseAgentRuntime
from .contract import AgentContext


class ReActRuntime(BaseAgentRuntime):
    """The model calls tools natively until it can answer."""

    def runtime_name(self) -> str:
        return "react"

    def runtime_instructions(self, context: AgentContext) -> str:
        return "Use the tools when you need them. When you have what you need, answer briefly."
