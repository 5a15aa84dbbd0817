"""What a runtime is given, and what it gives back."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from typing import Any, Literal, Protocol, TypedDict

from wasm_sandbox import CodeExecutionResult, CodeExecutor, Tool, Toolbox, ToolCall, ToolRecord, UsageError
from wasm_sandbox._support import Approver, Conversations, ToolLike

from .memory import AgentMemory
from .messages import AgentPrompt, Message, ModelClient, ModelResponse, ModelSettings, ModelToolCall, TokenUsage
from .paused import Resumption
from .tracing import Tracing

AgentStatus = Literal["ok", "error", "max_steps", "max_tokens", "timeout", "cancelled", "paused"]


class ResumeFields(TypedDict, total=False):
    user: str | None
    tools: Sequence[ToolLike]
    tool_names: Sequence[str] | None
    cancel: threading.Event | None


class RunFields(ResumeFields, total=False):
    conversation: str | None
    files: Mapping[str, str | bytes] | None
    inputs: Mapping[str, Any] | None


@dataclass(frozen=True)
class AgentRequest:
    input: str
    _: KW_ONLY
    user: str | None = None
    conversation: str | None = None
    tools: Sequence[ToolLike] = ()
    tool_names: Sequence[str] | None = None
    files: Mapping[str, str | bytes] | None = None
    inputs: Mapping[str, Any] | None = None
    cancel: threading.Event | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.input, str) or not isinstance(self.conversation, str | None):
            raise UsageError("input and conversation must be text")
        if not isinstance(self.cancel, threading.Event | None):
            raise UsageError("cancel must be a threading.Event")


@dataclass(frozen=True)
class AgentResult:
    output: str
    _: KW_ONLY
    status: AgentStatus = "ok"
    steps: int = 0
    tool_calls: Sequence[ToolRecord] = ()
    files: Mapping[str, bytes] = field(default_factory=dict)
    usage: TokenUsage = field(default_factory=TokenUsage)
    pending: Sequence[ToolCall] = ()
    state: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class ToolOutput:
    """`text` is what the model is told. `execution` is set for the call named `code`."""

    call: ModelToolCall
    text: str
    is_error: bool
    execution: CodeExecutionResult | None = None


class EventType(StrEnum):
    STEP_START = "STEP_START"
    MODEL_REQUEST = "MODEL_REQUEST"
    MODEL_DELTA = "MODEL_DELTA"
    MODEL_RESPONSE = "MODEL_RESPONSE"
    TOOL_CALL = "TOOL_CALL"
    TOOL_RESULT = "TOOL_RESULT"
    STEP_END = "STEP_END"
    FINAL_OUTPUT = "FINAL_OUTPUT"
    PAUSED = "PAUSED"
    ERROR = "ERROR"


Payload = AgentPrompt | str | ModelResponse | ModelToolCall | ToolOutput | AgentResult | None


@dataclass(frozen=True)
class AgentEvent:
    type: EventType
    step: int
    payload: Payload = None


Listener = Callable[[AgentEvent], object]


def last_event(result: AgentResult) -> AgentEvent:
    failed = result.status in ("error", "timeout", "cancelled")
    kind = EventType.PAUSED if result.status == "paused" else EventType.ERROR if failed else EventType.FINAL_OUTPUT
    return AgentEvent(kind, result.steps, result)


@dataclass(frozen=True, kw_only=True)
class AgentContext:
    """An agent's settings, as they hold for one run."""

    request: AgentRequest
    model: ModelClient
    # The agent's tools and the request's, and the gate to those that this user may call.
    tools: Sequence[Tool]
    toolbox: Toolbox
    executor: CodeExecutor
    system_prompt: str
    instructions: str
    model_settings: ModelSettings
    memory: AgentMemory
    approve: Approver | None
    listeners: Sequence[Listener]
    max_steps: int
    timeout: float | None
    max_total_tokens: int | None
    tracing: Tracing
    # The conversation before this run's input. It is filled for a planner.
    history: Sequence[Message] = ()
    # The names of the files in a session that outlasts the run, as they were when it began or was resumed.
    session_files: Sequence[str] = ()
    _conversations: Conversations | None = field(default=None, repr=False)
    _state_key: bytes | str | None = field(default=None, repr=False)
    _resumes: Resumption | None = field(default=None, repr=False)


class AgentRuntime(Protocol):
    async def run(self, context: AgentContext, request: AgentRequest) -> AgentResult: ...

    async def run_stream(self, context: AgentContext, request: AgentRequest, listener: Listener) -> AgentResult: ...
