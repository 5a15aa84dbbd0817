"""A request, checked and merged with its sandbox's settings. Later changes to the caller's objects do not reach it."""

from __future__ import annotations

import keyword
import posixpath
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from python_wasm.runner.protocol import SEARCH_HELPER
from python_wasm.runner.values import MODES, NotData
from python_wasm.runner.values.encode import to_json

from .._util.deadline import Deadline
from .._util.objects import lazy
from ..contract import CodeExecutionRequest, CodeExecutionResult, ExecutorInfo
from ..errors import UsageError
from ..guests.environment import Environment
from ..guests.job import Job, language_of
from ..limits import Limits, for_request, inherit
from ..mount import Mount, check_writes, index_mounts
from ..precheck import Precheck
from ..tools.catalogue import FEW_TOOLS, Catalogue
from ..tools.catalogues import Catalogues
from ..tools.dispatcher import Dispatcher
from ..tools.gate import Approver
from ..tools.names import identifier
from ..tools.tool import ToolIndex, ToolLike, index_tools
from ..tools.toolbox import Toolbox
from .journal import Player

_RESERVED_NAMES = ("callTool", "ToolError", "__builtins__", "__sandbox__")


class RunInfo(NamedTuple):
    """What an audit record says beyond the request and the result."""

    id: str
    was_run: bool = False
    resumed: bool = False
    session: str | None = None
    recording: dict[str, Any] | None = None


class Auditor(Protocol):
    """What a run needs of an AuditLog."""

    full: bool

    def _add(self, plan: Plan, outcome: CodeExecutionResult | BaseException, facts: Callable[[], RunInfo]) -> None: ...


@dataclass(frozen=True)
class Settings:
    """What a sandbox or a session gives each of its runs."""

    tools: ToolIndex
    limits: Limits
    approve: Approver | None
    mounts: dict[str, Mount]
    precheck: Precheck | None = None
    audit: Auditor | None = None
    user: str | None = None
    tool_names: tuple[str, ...] | None = None
    values: str = "json"

    @lazy
    def catalogue(self) -> Catalogue:
        if len(self.tools) > FEW_TOOLS:
            return self.catalogues.get((), self.user, self.tool_names, None)
        return Catalogue(self.tools, self.user, self.tool_names, None)

    @lazy
    def catalogues(self) -> Catalogues:
        return Catalogues(self.tools)

    def toolbox_for(self, user: str | None, tools: Iterable[ToolLike]) -> Toolbox:
        catalogue = self.catalogues.get(tools, user or self.user, self.tool_names, None)
        return Toolbox._of(catalogue, self.approve, self.limits)

    def describe(self, environment: Environment) -> ExecutorInfo:
        return ExecutorInfo(
            languages=environment.languages,
            packages=environment.packages,
            mounts={path: mount.mode for path, mount in self.mounts.items()},
            limits=self.limits,
            values="exact" if self.values == "exact" else "json",
        )


def make_settings(
    tools: Iterable[ToolLike],
    limits: Limits | None,
    outer_limits: Limits,
    approve: Approver | None,
    mounts: Iterable[Mount],
    precheck: Precheck | None,
    audit: Auditor | None,
    values: str,
) -> Settings:
    if (mode := str(values).strip().lower()) not in ("json", "exact"):
        raise UsageError(f"values is 'json' or 'exact', not {values!r}")
    for name, hook in (("approve", approve), ("precheck", precheck)):
        if hook is not None and not callable(hook):
            raise UsageError(f"{name} must be a function, not {hook!r}")
    limits = inherit(limits, outer_limits)
    settings = Settings(index_tools(tools), limits, approve, index_mounts(mounts), precheck, audit, values=mode)
    _ = settings.catalogue  # raises now if two helpers would clash
    return settings


class Plan(NamedTuple):
    request: CodeExecutionRequest
    limits: Limits
    catalogue: Catalogue
    approve: Approver | None
    mounts: dict[str, Mount]
    job: Job
    precheck: Precheck | None
    audit: Auditor | None
    own_mounts: Collection[Mount]
    is_recorded: bool
    # For a run whose calls are decided elsewhere.
    make_dispatcher: Callable[[Plan, Deadline], Dispatcher] | None = None
    # For the replay of an audit record, which is served by this alone and changes nothing.
    replay: Player | None = None


def require_request(request: object) -> None:
    if not isinstance(request, CodeExecutionRequest):
        raise UsageError(f"execute() takes a CodeExecutionRequest, not {type(request).__name__}. run() takes code")


def make_plan(request: CodeExecutionRequest, settings: Settings, *, continues: bool = False) -> Plan:
    require_request(request)
    limits = for_request(request.limits, request.timeout_ms, settings.limits)
    catalogue, mounts = _catalogue(request, settings), settings.mounts
    own = {} if request.mounts == () else index_mounts(request.mounts)
    mounts = mounts | own if own else mounts
    job = _job(request, catalogue, settings.values, mounts, continues=continues)
    if mounts:
        check_writes(mounts, job.files)
    approve = request.approve or settings.approve
    audit, precheck = settings.audit, settings.precheck
    is_recorded = audit is not None and audit.full
    return Plan(request, limits, catalogue, approve, mounts, job, precheck, audit, own.values(), is_recorded)


def _catalogue(request: CodeExecutionRequest, settings: Settings) -> Catalogue:
    user, names = request.user or settings.user, request.tool_names
    if request.tools == () and user == settings.user and names is None and request.tool_executor is None:
        return settings.catalogue
    if names is None:
        names = settings.tool_names
    elif settings.tool_names is not None and not isinstance(names, str):
        allowed = set(settings.tool_names)
        names = [name for name in names if isinstance(name, str) and name in allowed]
    return settings.catalogues.get(request.tools, user, names, request.tool_executor)


def _job(
    request: CodeExecutionRequest, catalogue: Catalogue, values: str, mounts: Collection[str], *, continues: bool
) -> Job:
    values = values if language_of(request.language) == "python" else "plain"
    code = request.code.removeprefix("\ufeff").encode("utf-8", "replace")
    inputs = _inputs(request.inputs, catalogue.helper_names, MODES[values]) if request.inputs else b""
    stdin = as_bytes("stdin", request.stdin) if request.stdin else b""
    files = _files(request.files) if request.files else {}
    helpers = (
        _helpers(request, catalogue, values, [*files, *mounts], continues=continues) if catalogue.helper_names else b""
    )
    return Job("run", code, inputs, helpers, not catalogue.is_empty, continues, stdin, files, values)


def _helpers(
    request: CodeExecutionRequest, catalogue: Catalogue, values: str, paths: list[str], *, continues: bool
) -> bytes:
    """A session gets all, since its earlier code may name any."""
    code, language = request.code, language_of(request.language)
    if len(catalogue.helper_names) > FEW_TOOLS and language and not continues:
        from ..tools.mentions import names_in

        words = names_in(code, language, has_own_modules=any(path == "/work" or path.endswith(".py") for path in paths))
        if words is not None:
            return catalogue.listing.helpers_among(words, values)
    return catalogue.listing.helpers(values, with_search=continues or SEARCH_HELPER in code)


def _inputs(inputs: Mapping[str, Any], helper_names: Collection[str], keep: int) -> bytes:
    members = []
    for name, value in inputs.items():
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            raise UsageError(f"The input {name!r} becomes a variable, so its name must be a Python identifier")
        if (variable := identifier(name)) in helper_names or variable in _RESERVED_NAMES:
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
