"""What an adapter knows of one call of the code tool."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from wasm_sandbox import Limits, ToolCall
from wasm_sandbox._support import Approver, ToolLike

Files = Mapping[str, str | bytes]


@dataclass(frozen=True)
class Call:
    # The model's, unchecked.
    arguments: Mapping[str, Any]
    _: KW_ONLY
    user: str | None = None
    # The framework's own id for it.
    conversation: str | None = None
    # The framework's id for this call. Give it only where the framework can ask for a decision and come back with the
    # same id and conversation. Without both, a run never pauses.
    id: str | None = None
    # Shared by the calls of one reply of the model. A call of a later reply gives up a run that still waits.
    reply: str | None = None
    tools: Sequence[ToolLike] = ()
    approve: Approver | None = None
    limits: Limits | None = None
    # What the application hands to the conversation.
    files: Files | None = None
    # JSON data of the adapter's, which its tools may add to as they run. It is kept with a run that pauses.
    memo: Mapping[str, Any] = field(default_factory=dict)

    @property
    def can_wait(self) -> bool:
        return self.id is not None and self.conversation is not None


@dataclass(frozen=True)
class Waiting:
    """The run has paused, and goes on when it is resumed with a decision on each pending call."""

    pending: tuple[ToolCall, ...]
    # How often this run has paused before.
    earlier_pauses: int
    # The call's, as it was when the run paused.
    memo: Mapping[str, Any] = field(default_factory=dict)


def fingerprint(*parts: object) -> str:
    """Models use a call's id again, so an adapter names a call by its arguments too."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:32]
