"""Agent runtimes on top of the sandbox. Start at `agent`, and then read the loop in `base`."""

from .agent import Agent
from .base import BaseAgentRuntime
from .codeact import CodeActRuntime
from .contract import AgentContext, AgentEvent, AgentRequest, AgentResult, AgentRuntime, EventType, ToolOutput
from .deep_research import DeepResearchRuntime, Planner
from .graph import GraphResult, StateGraph
from .memory import AgentMemory, InMemoryMemory, SQLiteMemory
from .messages import (
    AgentPrompt,
    Message,
    ModelClient,
    ModelError,
    ModelResponse,
    ModelSettings,
    ModelToolCall,
    TokenUsage,
)
from .models.anthropic import AnthropicMessages
from .models.openai import OpenAIChat
from .models.providers import PydanticAIModel
from .models.scripted import ScriptedModel
from .react import ReActRuntime
from .tracing import Tracing

__all__ = [
    "Agent",
    "AgentContext",
    "AgentEvent",
    "AgentMemory",
    "AgentPrompt",
    "AgentRequest",
    "AgentResult",
    "AgentRuntime",
    "AnthropicMessages",
    "BaseAgentRuntime",
    "CodeActRuntime",
    "DeepResearchRuntime",
    "EventType",
    "GraphResult",
    "InMemoryMemory",
    "Message",
    "ModelClient",
    "ModelError",
    "ModelResponse",
    "ModelSettings",
    "ModelToolCall",
    "OpenAIChat",
    "Planner",
    "PydanticAIModel",
    "ReActRuntime",
    "SQLiteMemory",
    "ScriptedModel",
    "StateGraph",
    "TokenUsage",
    "ToolOutput",
    "Tracing",
]
