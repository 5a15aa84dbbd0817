"""What a caller and the process that hosts its run say to each other. Neither trusts the other."""

from __future__ import annotations

from typing import Annotated, Any, Literal, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from ..._util.fail_fast import FailFastModel, validate_json
from ...contract import ExceptionInfo, Status, Usage
from ...errors import SandboxError, UsageError
from ...guests import data
from ...limits import MIB, Limits
from ...mount import Mount
from ...tools.call import CallOutcome
from ...tools.validation.arguments import InvalidArguments
from .failures import failure_named
from .grant import Grant

T = TypeVar("T")
HEARTBEAT_SECONDS = 2.0
# How long a request or a result may take to cross.
TRANSFER_SECONDS = 120.0
MAX_VALUES = 1_000_000
# To show the first few, pydantic must spell out all of them.
_MAX_LISTED_PROBLEMS = 100
# The server's answer to the handshake says how large a Start may be.
MAX_REQUEST_HEADER = "wasm-sandbox-max-request"


class Message(FailFastModel):
    # Fields that it does not know are ignored, so that a later release can add some.
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", allow_inf_nan=False)


class Walls(Message):
    """How a worker is to confine itself."""

    seccomp: bool
    landlock: bool
    grants: list[Grant]
    # Descriptors that it was started with.
    stderr: int
    permissions: int | None


class Setup(Message):
    """A parent's first message to its worker, which answers Ended or Raised."""

    packages: list[str]
    preload: list[str]
    guest: str
    mounts: list[Mount]
    cache: str
    room_bytes: int
    walls: Walls | None = None


class Loan(Message):
    """For a worker. The change to the session that it holds has come ahead, in pieces."""

    # Its kind, the ids of its parts and any parts that the worker lacks. With this, the change starts from nothing.
    guest: tuple[str, dict[str, str], dict[str, bytes]] | None
    # The limits that the session's state fits in.
    room: dict[str, Any]
    # The session's own. Unlike those of a run, they stay from turn to turn.
    mounts: list[Mount]


class InSession(Message):
    """Makes a run a session's."""

    may_pause: bool
    tool_names: tuple[str, ...] | None
    # The ids of the calls that the caller has decided on, if it resumes a paused run.
    resumes: list[str] | None
    # For a server.
    id: str = ""
    serial: str = ""
    loan: Loan | None = None


class Start(Message):
    kind: Literal["start"] = "start"
    id: str = Field(pattern="^[0-9a-f]{24}$")
    code: bytes
    language: str | None
    user: str | None
    inputs: bytes
    helpers: bytes
    has_tools: bool
    stdin: bytes
    files: dict[str, bytes]
    limits: dict[str, int | float | None]
    timeout_ms: float | None
    seed: int | None
    mounts: list[Mount]
    wants_output: bool
    wants_recording: bool
    values: Literal["plain", "json", "exact"] = "plain"
    session: InSession | None = None


class Piece(Message):
    """Of a change to a session, between a parent and its worker."""

    kind: Literal["piece"] = "piece"
    content: bytes


class Held(Message):
    """In place of an answer: the call is valid, and waits for an approval that only a later run can bring."""

    kind: Literal["held"] = "held"
    number: int
    # As they were validated, in JSON.
    arguments: str


class Answer(Message):
    kind: Literal["answer"] = "answer"
    number: int
    outcome: CallOutcome
    answer: bytes
    error: str | None


class Asking(Message):
    """Whether somebody is being asked for approval, which stops the clock."""

    kind: Literal["asking"] = "asking"
    is_asking: bool


class Cancel(Message):
    kind: Literal["cancel"] = "cancel"


class Alive(Message):
    kind: Literal["alive"] = "alive"
    # How long the run has waited for a core in all, which does not count against its time limit.
    waited_seconds: float = Field(default=0, ge=0, lt=1e12)


class Started(Message):
    kind: Literal["started"] = "started"
    timeout: float | None = Field(gt=0, lt=1e12)
    tool_calls: int = Field(ge=0)
    payload_bytes: int = Field(ge=1)
    # An older server does not say this, and would take tags for dicts.
    knows_tags: bool = False
    knows_sessions: bool = False


class Output(Message):
    kind: Literal["output"] = "output"
    stream: Literal["stdout", "stderr"]
    text: str


class Call(Message):
    kind: Literal["call"] = "call"
    number: int
    name: str
    arguments: bytes
    # In place of arguments that are over the limit.
    size: int | None


class Abandon(Message):
    kind: Literal["abandon"] = "abandon"
    number: int
    error: str = Field(max_length=200)


class Ended(Message):
    """Goes ahead of storing a turn or sending a large result, which are not the run's time."""

    kind: Literal["ended"] = "ended"


class Result(Message):
    kind: Literal["result"] = "result"
    status: Status
    error: str | None
    # As JSON.
    value: bytes
    explicit: bool
    stdout: str
    stderr: str
    exit_code: int | None
    truncated: bool
    files: dict[str, bytes]
    usage: Usage
    recording: dict[str, Any] | None
    exception: ExceptionInfo | None = None
    rolled_back: bool = False
    # The ids of the calls that a paused run waits for.
    held: tuple[str, ...] = ()
    removed_files: tuple[str, ...] = ()
    preview: str | None = None


class Raised(Message):
    kind: Literal["raised"] = "raised"
    is_callers_fault: bool
    message: str
    # One of FAILURES.
    error: str = ""

    def exception(self) -> SandboxError:
        return failure_named(self.error or ("usage" if self.is_callers_fault else "setup"), self.message)


FromCaller = Start | Answer | Held | Asking | Cancel | Piece
FromHost = Alive | Started | Output | Call | Abandon | Ended | Piece | Result | Raised
FROM_CALLER: TypeAdapter[FromCaller] = TypeAdapter(Annotated[FromCaller, Field(discriminator="kind")])
FROM_HOST: TypeAdapter[FromHost] = TypeAdapter(Annotated[FromHost, Field(discriminator="kind")])


def encode(message: Message) -> bytes:
    return message.__pydantic_serializer__.to_json(message)


def decode(content: bytes, kind: TypeAdapter[T]) -> T:
    if (values := data.count_values(content, MAX_VALUES)) > MAX_VALUES:
        raise UsageError(f"The JSON holds more than {MAX_VALUES:,} values")
    try:
        return validate_json(kind, content, values)
    except ValidationError as error:
        if error.error_count() > _MAX_LISTED_PROBLEMS:
            raise UsageError(f"body: {error.error_count():,} fields are unknown or wrong") from None
        raise UsageError(str(InvalidArguments.from_pydantic(error, "body"))) from None
    except ValueError as error:
        raise UsageError(f"body: Invalid JSON: {error}") from None


def max_answer_bytes(limits: Limits) -> int:
    return 2 * limits.payload_bytes + MIB


def max_result_bytes(limits: Limits, *, recorded: bool) -> int:
    """JSON can take six bytes for a character of output, and a file's path can be as long as its share of room."""
    recording = 64 * MIB + 16 * limits.payload_bytes + 2 * limits.file_bytes if recorded else 0
    return 64 * MIB + 2 * limits.payload_bytes + 3 * limits.file_bytes + 12 * limits.output_bytes + recording
