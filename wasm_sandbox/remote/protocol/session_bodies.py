"""The bodies of the routes under `/v1/sessions`, as both ends read and write it."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from ..._util.fail_fast import FailFastModel
from ...limits import MIB, Limits
from ...sessions.saved import max_pause_bytes


def max_blob_bytes(limits: Limits) -> int:
    """Of a whole session, with its guest."""
    return 128 * MIB + limits.memory_bytes + limits.file_bytes + max_pause_bytes(limits)


class PendingCall(BaseModel):
    id: str
    name: str
    arguments: str = Field(description="As JSON text, with tags for the values that JSON lacks.")


class PausedRun(FailFastModel):
    id: str = Field(pattern="^[0-9a-f]{24}$")
    code: str
    pending: list[PendingCall]
    limits: dict[str, int | float | None]
    tool_names: list[str] | None
    values: Literal["plain", "json", "exact"]


class SessionInfo(BaseModel):
    id: str
    user: str | None
    serial: str = Field(description="Differs once the session is deleted and started again.")
    language: Literal["python", "javascript"]
    turn: int
    paused: PausedRun | None
    has_plain_values: bool = Field(description="Whether its guest is too old to know tags.")


class Rewind(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    turn: int = Field(ge=0)


class Fork(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    id: str
    turn: int | None = Field(default=None, ge=0)
    temporary: bool = False
