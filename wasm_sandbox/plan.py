"""A request, checked and merged with its sandbox's settings. Later changes to the caller's objects do not reach it."""

from __future__ import annotations

from dataclasses import dataclass

from .contract import CodeExecutionRequest
from .errors import UsageError
from .job import Job, make_job
from .limits import Limits, for_request
from .mount import Mount, check_writes, index_mounts
from .tools.catalogue import Catalogue
from .tools.gate import Approver
from .tools.tool import ToolIndex, index_tools


@dataclass(frozen=True)
class Defaults:
    """What a sandbox gives each of its runs."""

    tools: ToolIndex
    limits: Limits
    approve: Approver | None
    mounts: dict[str, Mount]


@dataclass(frozen=True)
class Plan:
    request: CodeExecutionRequest
    limits: Limits
    catalogue: Catalogue
    approve: Approver | None
    mounts: dict[str, Mount]
    job: Job


def make_plan(request: CodeExecutionRequest, defaults: Defaults) -> Plan:
    if not isinstance(request, CodeExecutionRequest):
        raise UsageError(f"execute() takes a CodeExecutionRequest, not {type(request).__name__}. run() takes code")
    limits = for_request(request.limits, request.timeout_ms, defaults.limits)
    tools = defaults.tools | index_tools(request.tools)
    catalogue = Catalogue(tools, request.user, request.tool_names, request.tool_executor)
    mounts = defaults.mounts | index_mounts(request.mounts)
    job = make_job(request, limits, catalogue)
    check_writes(mounts, job.files)
    return Plan(request, limits, catalogue, request.approve or defaults.approve, mounts, job)
