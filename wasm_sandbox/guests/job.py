"""The bytes that a guest is given."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from ..limits import Limits, size_text

_LANGUAGES = {
    **dict.fromkeys(("", "python", "py", "python3"), "python"),
    **dict.fromkeys(("javascript", "js", "ecmascript"), "javascript"),
}


class Rejected(Exception):
    """The request is well-formed, but is not run. The message is for the model."""


class Job(NamedTuple):
    task: str = "run"
    code: bytes = b""
    inputs: bytes = b""
    helpers: bytes = b""
    has_tools: bool = False
    # Whether a later job will go on from this one.
    continues: bool = False
    stdin: bytes = b""
    files: Mapping[str, bytes] = MappingProxyType({})
    # One of MODES.
    values: str = "plain"


def language_of(name: str | None) -> str | None:
    return "python" if name == "python" else _LANGUAGES.get((name or "").strip().lower())


def require_sizes(job: Job, limits: Limits) -> None:
    if len(job.code) + len(job.inputs) + len(job.stdin) <= limits.payload_bytes and not job.files:
        return
    for name, content in (("code", job.code), ("inputs", job.inputs), ("stdin", job.stdin)):
        _require_size(name, len(content), "payload_bytes", limits.payload_bytes)
    _require_size("files", sum(map(len, job.files.values())), "file_bytes", limits.file_bytes)


def _require_size(name: str, size: int, limit_name: str, limit: int) -> None:
    if size > limit:
        raise Rejected(f"The size of the {name}, {size:,} bytes, is over the {limit_name} limit of {size_text(limit)}")
