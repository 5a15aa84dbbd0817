"""The JSON of a run and of a refusal."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from ..._util.fail_fast import FailFastModel
from ...contract import CodeExecutionRequest
from ...limits import Limits, capped
from ..protocol.messages import decode


class _Body(FailFastModel):
    model_config = ConfigDict(extra="forbid", strict=True, val_json_bytes="base64", ser_json_bytes="base64")


class RunLimits(_Body):
    timeout: float | None = None
    fuel: int | None = None
    memory_bytes: int | None = None
    output_bytes: int | None = None
    file_bytes: int | None = None
    open_files: int | None = None
    payload_bytes: int | None = None


class RunRequest(_Body):
    code: str
    language: str | None = None
    user: str | None = None
    inputs: dict[str, Any] | None = None
    stdin: str | None = None
    files: dict[str, bytes] | None = None
    limits: RunLimits | None = None
    timeout_ms: float | None = None
    seed: int | None = None


class Problem(BaseModel):
    detail: str
    error: str | None = Field(default=None, description="Names the kind of failure, where the status does not.")


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem} for status in statuses}


def json_body(schema: dict[str, Any]) -> dict[str, Any]:
    """For the OpenAPI document, where a route reads its own body."""
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


_REQUEST = TypeAdapter(RunRequest)


def request_schema() -> dict[str, Any]:
    schema = RunRequest.model_json_schema()
    schema["properties"]["limits"]["anyOf"][0] = schema.pop("$defs")["RunLimits"]
    return schema


def read_request(content: bytes, caps: Limits) -> CodeExecutionRequest:
    """The request that a body asks for, with no limit above the sandbox's own, `caps`. Raises UsageError."""
    body = decode(content.removeprefix(b"\xef\xbb\xbf"), _REQUEST)
    limits = capped(Limits(**body.limits.model_dump(exclude_none=True)), caps) if body.limits else None
    fields: dict[str, Any] = vars(body) | {"limits": limits}
    return CodeExecutionRequest(**fields)
