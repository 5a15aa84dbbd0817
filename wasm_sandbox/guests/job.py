"""Checks a request, and turns it into the bytes that a guest is given."""

from __future__ import annotations

import keyword
import posixpath
from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from python_wasm.runner.values import MODES, NotData
from python_wasm.runner.values.encode import to_json

from ..contract import CodeExecutionRequest
from ..errors import UsageError
from ..limits import Limits, size_text
from ..tools.catalogue import Catalogue
from ..tools.names import identifier

_LANGUAGES = {
    **dict.fromkeys(("", "python", "py", "python3"), "python"),
    **dict.fromkeys(("javascript", "js", "ecmascript"), "javascript"),
}
_RESERVED = ("callTool", "ToolError", "__builtins__", "__sandbox__")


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
    return _LANGUAGES.get((name or "").strip().lower())


def make_job(request: CodeExecutionRequest, catalogue: Catalogue, values: str, *, continues: bool) -> Job:
    values = values if language_of(request.language) == "python" else "plain"
    return Job(
        code=request.code.removeprefix("\ufeff").encode(errors="replace"),
        inputs=_inputs(request.inputs, catalogue.helper_names, MODES[values]) if request.inputs else b"",
        helpers=catalogue.helpers(values),
        has_tools=not catalogue.is_empty,
        continues=continues,
        stdin=as_bytes("stdin", request.stdin) if request.stdin else b"",
        files=_files(request.files) if request.files else {},
        values=values,
    )


def require_sizes(job: Job, limits: Limits) -> None:
    if len(job.code) + len(job.inputs) + len(job.stdin) <= limits.payload_bytes and not job.files:
        return
    for name, content in (("code", job.code), ("inputs", job.inputs), ("stdin", job.stdin)):
        _require_size(name, len(content), "payload_bytes", limits.payload_bytes)
    _require_size("files", sum(map(len, job.files.values())), "file_bytes", limits.file_bytes)


def _require_size(name: str, size: int, limit_name: str, limit: int) -> None:
    if size > limit:
        raise Rejected(f"The size of the {name}, {size:,} bytes, is over the {limit_name} limit of {size_text(limit)}")


def _inputs(inputs: Mapping[str, Any], helper_names: Collection[str], keep: int) -> bytes:
    members = []
    for name, value in inputs.items():
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            raise UsageError(f"The input {name!r} becomes a variable, so its name must be a Python identifier")
        if (variable := identifier(name)) in helper_names or variable in _RESERVED:
            raise UsageError(f"The input {name!r} has the same name as a tool, or as something of the sandbox's")
        try:
            members.append(to_json(variable) + b":" + to_json(value, keep))
        except NotData as error:
            raise UsageError(f"The input {name!r} cannot be sent: {error}") from None
    return b"{" + b",".join(members) + b"}"


def _files(files: Mapping[str, str | bytes]) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for name, content in files.items():
        path = posixpath.normpath(posixpath.join("/work", name)) if isinstance(name, str) else ""
        if not path.startswith("/work/"):
            raise UsageError(f"A name in files is text, and a path inside /work, not {name!r}")
        if (relative := path.removeprefix("/work/")) in found:
            raise UsageError(f"Two names in files stand for {relative!r}")
        found[relative] = as_bytes(f"files[{name!r}]", content)
    return found


def as_bytes(what: str, content: object) -> bytes:
    if isinstance(content, str):
        return content.encode(errors="replace")
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    raise UsageError(f"{what} must be text or bytes, not {type(content).__name__}")
