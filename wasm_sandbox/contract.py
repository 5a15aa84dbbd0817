"""What every executor takes and gives."""

from __future__ import annotations

import base64
import json
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol, TypedDict, runtime_checkable

from ._util.objects import assemble
from .errors import UsageError
from .guests import data
from .guests.exceptions import ExceptionInfo as ExceptionInfo
from .guests.exceptions import Frame as Frame
from .guests.outcome import Status as Status
from .limits import DEFAULTS, Limits, check_duration, for_request
from .mount import Mount
from .tools.call import ToolCall, ToolRecord
from .tools.catalogue import ToolExecutor
from .tools.gate import Approver
from .tools.tool import ToolLike
from .tools.toolbox import Toolbox

Values = Literal["json", "exact"]
OutputListener = Callable[[str, str], Any]
_FOLLOWS: Any = object()
_KINDS: dict[str, tuple[Any, str]] = {
    "language": (str, "text"),
    "user": (str, "text"),
    "inputs": (Mapping, "a dict"),
    "files": (Mapping, "a dict"),
    "stdin": (str | bytes, "text or bytes"),
    "limits": (Limits, "a Limits"),
    "seed": (int, "an integer"),
    "cancel": (threading.Event, "a threading.Event"),
    "tool_executor": (Callable, "a function"),
    "approve": (Callable, "a function"),
    "on_output": (Callable, "a function"),
}


class RequestFields(TypedDict, total=False):
    """The request's options, for methods that take them as keywords."""

    language: str | None
    tool_names: Sequence[str] | None
    tool_executor: ToolExecutor | None
    user: str | None
    timeout_ms: float | None
    tools: Sequence[ToolLike]
    approve: Approver | None
    inputs: Mapping[str, Any] | None
    stdin: str | bytes | None
    files: Mapping[str, str | bytes] | None
    mounts: Sequence[Mount]
    limits: Limits | None
    seed: int | None
    on_output: OutputListener | None
    cancel: threading.Event | None


@dataclass(frozen=True)
class CodeExecutionRequest:
    code: str
    _: KW_ONLY
    language: str | None = "python"
    tool_names: Sequence[str] | None = None
    tool_executor: ToolExecutor | None = None
    user: str | None = None
    timeout_ms: float | None = None
    tools: Sequence[ToolLike] = ()
    approve: Approver | None = None
    inputs: Mapping[str, Any] | None = None
    stdin: str | bytes | None = None
    files: Mapping[str, str | bytes] | None = None
    mounts: Sequence[Mount] = ()
    limits: Limits | None = None
    seed: int | None = None
    on_output: OutputListener | None = None
    cancel: threading.Event | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.code, str):
            raise UsageError(f"code must be text, not {type(self.code).__name__}")
        for name, (kind, described) in _KINDS.items():
            if (value := getattr(self, name)) is not None and not isinstance(value, kind):
                raise UsageError(f"{name} must be {described}, not {type(value).__name__}")
        check_duration("timeout_ms", self.timeout_ms)

    def toolbox(self) -> Toolbox:
        """A new gate for this request, with its own call budget. The request's time limit starts now."""
        toolbox = Toolbox(
            self.tools,
            user=self.user,
            tool_names=self.tool_names,
            tool_executor=self.tool_executor,
            approve=self.approve,
            limits=self.limits,
        )
        toolbox._stop_with(for_request(self.limits, self.timeout_ms, DEFAULTS).timeout, self.cancel)
        return toolbox


_BARE_REQUEST = vars(CodeExecutionRequest(""))


def make_request(code: str, fields: RequestFields) -> CodeExecutionRequest:
    """As `CodeExecutionRequest(code, **fields)`, but quicker where there is nothing to check."""
    if fields or type(code) is not str:
        return CodeExecutionRequest(code, **fields)
    return assemble(CodeExecutionRequest, {**_BARE_REQUEST, "code": code})


@dataclass(frozen=True, kw_only=True)
class Usage:
    fuel: int = 0
    peak_memory_bytes: int = 0
    seconds: float = 0.0
    tool_seconds: float = 0.0


@dataclass(frozen=True)
class CodeExecutionResult:
    """A custom executor need only give the first three. The rest follow from them."""

    stdout: str = ""
    result: str | None = None
    error: str | None = None
    _: KW_ONLY
    status: Status = _FOLLOWS
    value: Any = _FOLLOWS
    explicit: bool = _FOLLOWS
    stderr: str = ""
    exit_code: int | None = _FOLLOWS
    truncated: bool = False
    files: Mapping[str, bytes] = field(default_factory=dict)
    removed_files: Sequence[str] = ()
    tool_calls: Sequence[ToolRecord] = ()
    pending: Sequence[ToolCall] = ()
    rolled_back: bool = False
    usage: Usage = Usage()
    exception: ExceptionInfo | None = None
    preview: str | None = None

    def __post_init__(self) -> None:
        status = ("error" if self.error else "ok") if self.status is _FOLLOWS else self.status
        if (status == "ok") == bool(self.error):
            raise UsageError(f"A result with status {status!r} must have {'no' if self.error else 'an'} error")
        exit_code = {"ok": 0, "error": 1}.get(status)
        derived = {"status": status, "value": self.result, "explicit": self.result is not None, "exit_code": exit_code}
        for name, value in derived.items():
            if getattr(self, name) is _FOLLOWS:
                object.__setattr__(self, name, value)

    @property
    def is_success(self) -> bool:
        return not self.error


def as_json(result: CodeExecutionResult) -> str:
    files = {path: base64.b64encode(content).decode() for path, content in result.files.items()}
    calls = [vars(item) | {"call": _call_as_data(item.call)} for item in result.tool_calls]
    fields = {"value": data.as_plain(result.value), "files": files, "tool_calls": calls}
    fields |= {"pending": list(map(_call_as_data, result.pending)), "is_success": result.is_success}
    return json.dumps(vars(result) | fields, default=vars)


def _call_as_data(call: ToolCall) -> dict[str, Any]:
    return vars(call) | {"arguments": data.as_plain(call.arguments)}


@dataclass(frozen=True, kw_only=True)
class ExecutorInfo:
    """What an executor offers, for a prompt."""

    languages: Sequence[str] = ("python",)
    packages: Sequence[str] = ()
    # Guest paths, with their modes.
    mounts: Mapping[str, str] = field(default_factory=dict)
    limits: Limits = DEFAULTS
    values: Values = "json"
    # Whether it has `session()`, and whether that takes an id.
    sessions: Literal["none", "memory", "stored"] = "none"


@runtime_checkable
class CodeExecutor(Protocol):
    """The one extension point. `aexecute`, `describe` and `toolbox_for` are optional: see `executors`."""

    def execute(self, request: CodeExecutionRequest) -> CodeExecutionResult: ...
