"""A request, checked and merged with its sandbox's settings. Later changes to the caller's objects do not reach it."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from .._util.deadline import Deadline
from ..audit.log import AuditLog
from ..contract import CodeExecutionRequest
from ..errors import UsageError
from ..guests.job import Job, make_job
from ..limits import Limits, for_request, inherit
from ..mount import Mount, check_writes, index_mounts
from ..precheck import Precheck
from ..tools.catalogue import Catalogue
from ..tools.gate import Approver, Gate
from ..tools.tool import ToolIndex, ToolLike, index_tools


@dataclass(frozen=True)
class Settings:
    """What a sandbox or a session gives each of its runs."""

    tools: ToolIndex
    limits: Limits
    approve: Approver | None
    mounts: dict[str, Mount]
    precheck: Precheck | None = None
    audit: AuditLog | None = None
    user: str | None = None
    tool_names: tuple[str, ...] | None = None
    values: str = "json"

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.tools, self.user, self.tool_names, None)


def make_settings(
    tools: Iterable[ToolLike],
    limits: Limits | None,
    outer_limits: Limits,
    approve: Approver | None,
    mounts: Iterable[Mount],
    precheck: Precheck | None,
    audit: AuditLog | str | os.PathLike[str] | None,
    values: str,
) -> Settings:
    if (mode := str(values).strip().lower()) not in ("json", "exact"):
        raise UsageError(f"values is 'json' or 'exact', not {values!r}")
    for name, hook in (("approve", approve), ("precheck", precheck)):
        if hook is not None and not callable(hook):
            raise UsageError(f"{name} must be a function, not {hook!r}")
    log = audit if isinstance(audit, AuditLog | None) else AuditLog(audit)
    limits = inherit(limits, outer_limits)
    defaults = Settings(index_tools(tools), limits, approve, index_mounts(mounts), precheck, log, values=mode)
    _ = defaults.catalogue  # raises now if two helpers would clash
    return defaults


class Plan(NamedTuple):
    request: CodeExecutionRequest
    limits: Limits
    catalogue: Catalogue
    approve: Approver | None
    mounts: dict[str, Mount]
    job: Job
    precheck: Precheck | None
    audit: AuditLog | None
    own_mounts: Collection[Mount]
    is_recorded: bool
    # For a run whose calls are decided elsewhere.
    make_gate: Callable[[Plan, Deadline], Gate] | None = None


def require_request(request: object) -> None:
    if not isinstance(request, CodeExecutionRequest):
        raise UsageError(f"execute() takes a CodeExecutionRequest, not {type(request).__name__}. run() takes code")


def make_plan(request: CodeExecutionRequest, defaults: Settings, *, continues: bool = False) -> Plan:
    require_request(request)
    limits = for_request(request.limits, request.timeout_ms, defaults.limits)
    catalogue, mounts = _catalogue(request, defaults), defaults.mounts
    job = make_job(request, catalogue, defaults.values, continues=continues)
    own = {} if request.mounts == () else index_mounts(request.mounts)
    mounts = mounts | own if own else mounts
    if mounts:
        check_writes(mounts, job.files)
    approve = request.approve or defaults.approve
    audit, precheck = defaults.audit, defaults.precheck
    is_recorded = audit is not None and audit.full
    return Plan(request, limits, catalogue, approve, mounts, job, precheck, audit, own.values(), is_recorded)


def _catalogue(request: CodeExecutionRequest, defaults: Settings) -> Catalogue:
    user, names = request.user or defaults.user, request.tool_names
    if request.tools == () and user == defaults.user and names is None and request.tool_executor is None:
        return defaults.catalogue
    if names is None:
        names = defaults.tool_names
    elif defaults.tool_names is not None and not isinstance(names, str):
        names = [name for name in names if name in defaults.tool_names]
    return Catalogue(defaults.tools | index_tools(request.tools), user, names, request.tool_executor)
