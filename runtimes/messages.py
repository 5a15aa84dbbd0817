"""What is said to a model, and what it says."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from wasm_sandbox import SandboxError, ToolSpec

# "length" is a reply that was cut off, and "refused" one that the model or a filter withheld.
FinishReason = Literal["stop", "length", "refused"]
# Starts the content of a tool's message if the call failed.
TOOL_ERROR_PREFIX = "TOOL_ERROR: "


class ModelError(SandboxError):
    """The model's server refused a request, or did not answer it, retries included."""

    def __init__(self, message: str, *, status_code: int | None = None) -> None:
        super().__init__(message)
        self.status_code = status_code


@dataclass(frozen=True)
class ModelToolCall:
    """A call that the model asks for. `arguments` is its own text, which may not be valid JSON."""

    name: str
    arguments: str = "{}"
    id: str = ""


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    _: KW_ONLY
    tool_calls: Sequence[ModelToolCall] = ()
    tool_call_id: str | None = None
    # JSON data that the model's client needs back, such as signed reasoning.
    provider_data: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "tool_calls", tuple(self.tool_calls))


def message_to_data(message: Message) -> dict[str, Any]:
    return asdict(message)


def message_from_data(data: Mapping[str, Any]) -> Message:
    return Message(**{**data, "tool_calls": tuple(ModelToolCall(**call) for call in data["tool_calls"])})


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """None leaves a setting to the server. `extra` is added to the request's body as it is."""

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    # "auto", "none", "required", or a tool's name.
    tool_choice: str | None = None
    parallel_tool_calls: bool | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class AgentPrompt:
    system: str = ""
    messages: Sequence[Message] = ()
    tools: Sequence[ToolSpec] = ()
    settings: ModelSettings = ModelSettings()
    stream: bool = False


@dataclass(frozen=True)
class TokenUsage:
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: TokenUsage) -> TokenUsage:
        return TokenUsage(self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens)


@dataclass(frozen=True)
class ModelResponse:
    text: str = ""
    _: KW_ONLY
    tool_calls: Sequence[ModelToolCall] = ()
    usage: TokenUsage = TokenUsage()
    finish_reason: FinishReason = "stop"
    provider_data: Mapping[str, Any] = field(default_factory=dict)


@runtime_checkable
class ModelClient(Protocol):
    async def complete(self, prompt: AgentPrompt, on_delta: Callable[[str], object]) -> ModelResponse:
        """If `prompt.stream` is set, it gives `on_delta` each piece of text as it comes."""
