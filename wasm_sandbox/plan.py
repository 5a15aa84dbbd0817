"""A request, checked and merged with its sandbox's settings. Later changes to the caller's objects do not reach it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from .contract import CodeExecutionRequest
from .errors import UsageError
from .job import Job, make_job
from .limits import Limits, for_request
from .mount import Mount, check_writes, index_mounts
from .precheck import Precheck
from .tools.catalogue import Catalogue
from .tools.gate import Approver
from .tools.tool import ToolIndex, index_tools

if TYPE_CHECKING:
    from .audit.log import AuditLog


@dataclass(frozen=True)
class Defaults:
    """What a sandbox or a session gives each of its runs."""

    tools: ToolIndex
    limits: Limits
    approve: Approver | None
    mounts: dict[str, Mount]
    precheck: Precheck | None = None
    audit: AuditLog | None = None


@dataclass(frozen=True)
class Plan:
    request: CodeExecutionRequest
    limits: Limits
    catalogue: Catalogue
    approve: Approver | None
    mounts: dict[str, Mount]
    job: Job
    precheck: Precheck | None
    audit: AuditLog | None


def require_request(request: object) -> None:
    if not isinstance(request, CodeExecutionRequest):
        raise UsageError(f"execute() takes a CodeExecutionRequest, not {type(request).__name__}. run() takes code")


def make_plan(request: CodeExecutionRequest, defaults: Defaults, *, continues: bool = False) -> Plan:
    require_request(request)
    limits = for_request(request.limits, request.timeout_ms, defaults.limits)
    tools = defaults.tools | index_tools(request.tools)
    catalogue = Catalogue(tools, request.user, request.tool_names, request.tool_executor)
    mounts = defaults.mounts | index_mounts(request.mounts)
    job = make_job(request, catalogue, continues=continues)
    check_writes(mounts, job.files)
    approve = request.approve or defaults.approve
    return Plan(request, limits, catalogue, approve, mounts, job, defaults.precheck, defaults.audit)
