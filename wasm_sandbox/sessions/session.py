from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypedDict, Unpack

from .._util.closing import Closing
from .._util.threads import off_loop, on_guest_thread
from ..contract import CodeExecutionRequest, CodeExecutionResult, ExecutorInfo, RequestFields
from ..errors import ClosedError, LoadError, UsageError
from ..guests.environment import Environment
from ..guests.job import Rejected
from ..limits import Limits, inherit, tighter
from ..mount import Mount, check_writes, index_mounts
from ..run import run
from ..run.plan import Plan, Settings, make_plan, require_request
from ..run.scheduler import Scheduler
from ..tools.approval import Decisions, match_decisions
from ..tools.call import ToolCall
from ..tools.catalogue import Catalogue
from ..tools.tool import ToolLike, index_tools
from .snapshot import Snapshot
from .state import Holder, SessionStage


class SessionFields(TypedDict, total=False):
    user: str | None
    language: str | None
    tools: Sequence[ToolLike]
    tool_names: Sequence[str] | None
    mounts: Sequence[Mount]
    limits: Limits | None


_FIXED_BY_THE_PAUSED_RUN = ("language", "inputs", "stdin", "files", "seed")


class Session(Closing):
    """An interpreter whose state lasts, from `Sandbox.session` or `Sandbox.load`. Its runs take turns."""

    def __init__(self, holder: Holder, defaults: Settings, scheduler: Scheduler):
        holder.id = os.urandom(12).hex()
        self._holder = holder
        self._defaults = defaults
        self._scheduler = scheduler

    def run(self, code: str, **fields: Unpack[RequestFields]) -> CodeExecutionResult:
        return self.execute(self._request(code, fields))

    async def arun(self, code: str, **fields: Unpack[RequestFields]) -> CodeExecutionResult:
        return await self.aexecute(self._request(code, fields))

    def _request(self, code: str, fields: RequestFields) -> CodeExecutionRequest:
        return CodeExecutionRequest(code, **fields | {"language": fields.get("language") or self._holder.language})

    def execute(self, request: CodeExecutionRequest) -> CodeExecutionResult:
        return run.execute(self._plan(request), SessionStage(self._holder), self._scheduler)

    async def aexecute(self, request: CodeExecutionRequest) -> CodeExecutionResult:
        return await run.aexecute(self._plan(request), SessionStage(self._holder), self._scheduler)

    def _plan(self, request: CodeExecutionRequest) -> Plan:
        require_request(request)
        if self._holder.is_closed:
            raise ClosedError("The session is closed")
        if request.user and request.user != self._holder.user:
            raise UsageError("A session belongs to the user that it was made for")
        return make_plan(request, self._defaults, continues=True)

    @property
    def pending(self) -> tuple[ToolCall, ...]:
        """The calls that a paused run waits for."""
        paused = self._holder.snapshot.paused
        return copy.deepcopy(paused.pending) if paused else ()

    def resume(self, decisions: Decisions, **fields: Unpack[RequestFields]) -> CodeExecutionResult:
        """`decisions` is a bool for all pending calls, or for each call's id a bool or a reason to refuse."""
        return run.execute(*self._resumption(decisions, fields), self._scheduler)

    async def aresume(self, decisions: Decisions, **fields: Unpack[RequestFields]) -> CodeExecutionResult:
        return await run.aexecute(*self._resumption(decisions, fields), self._scheduler)

    def _resumption(self, decisions: Decisions, fields: RequestFields) -> tuple[Plan, SessionStage]:
        if (paused := self._holder.snapshot.paused) is None:
            raise UsageError("The session is not paused")
        if fixed := [name for name in _FIXED_BY_THE_PAUSED_RUN if name in fields]:
            raise UsageError(f"A paused run keeps its {fixed[0]}")
        earlier = self._holder.paused_plan
        bounds: RequestFields = {
            "limits": tighter(paused.limits, self._defaults.limits),
            "tool_names": paused.tool_names,
        }
        request = earlier.request if earlier else self._request(paused.job.code.decode(errors="replace"), bounds)
        changes: dict[str, Any] = {"on_output": None, "cancel": None, "inputs": None, "files": None, **fields}
        if fields.get("tool_names") is None:
            changes.pop("tool_names", None)
        plan = self._plan(replace(request, **changes))
        if missing := [path for path in paused.mounts if path not in plan.mounts]:
            raise UsageError(f"The paused run had a mount at {missing[0]!r}. Give it again")
        check_writes(plan.mounts, paused.job.files)
        stage = SessionStage(self._holder, paused, match_decisions(paused.pending, decisions))
        return plan._replace(job=paused.job), stage

    def fork(self) -> Session:
        """An independent copy, of the state after the last run that has ended."""
        holder = self._holder
        if (snapshot := holder.snapshot).paused:
            raise UsageError("A paused session cannot be forked, since both could make the approved calls")
        twin = Holder(holder.environment, holder.user, holder.language, snapshot)
        return Session(twin, self._defaults, self._scheduler)

    async def afork(self) -> Session:

        return await off_loop(self.fork)

    def save(self, *, compact: bool = False, key: bytes | str | None = None) -> bytes:
        """For `Sandbox.load`. A compact blob leaves out the guest's files, and opens only under this same build."""
        from .blob import encode

        holder = self._holder
        snapshot = holder.snapshot
        guest = snapshot.guest or on_guest_thread(lambda: holder.environment.load(holder.language))
        return encode(replace(snapshot, guest=guest), holder.user, compact=compact, key=key)

    async def asave(self, *, compact: bool = False, key: bytes | str | None = None) -> bytes:

        return await off_loop(self.save, compact=compact, key=key)

    def describe(self) -> ExecutorInfo:
        info = self._holder.environment.describe(self._defaults.mounts, self._defaults.limits, self._defaults.values)
        return replace(info, languages=(self._holder.language,))

    def close(self) -> None:
        """Cancels its runs, and frees its memory."""
        with self._holder.settling:
            self._holder.settle(None)
        self._scheduler.cancel_all(self._holder.key)
        self._scheduler.drain(self._holder.key)


def new_session(environment: Environment, defaults: Settings, scheduler: Scheduler, fields: SessionFields) -> Session:
    if unknown := sorted(fields.keys() - SessionFields.__annotations__.keys()):
        raise UsageError(f"A session has no option {unknown[0]!r}")
    try:
        language = environment.language(CodeExecutionRequest("", **fields).language)
    except Rejected as rejection:
        raise UsageError(str(rejection)) from None
    defaults = replace(
        defaults,
        tools=defaults.tools | index_tools(fields.get("tools", ())),
        mounts=defaults.mounts | index_mounts(fields.get("mounts", ())),
        limits=inherit(fields.get("limits"), defaults.limits),
    )
    names = fields.get("tool_names")
    names = list(names) if isinstance(names, Iterator) else names
    user = Catalogue(defaults.tools, fields.get("user"), names, None).user
    defaults = replace(defaults, user=user, tool_names=None if names is None else tuple(names))
    return Session(Holder(environment, user, language, Snapshot()), defaults, scheduler)


def load_session(
    environment: Environment,
    defaults: Settings,
    scheduler: Scheduler,
    fields: SessionFields,
    data: bytes,
    key: bytes | str | None,
    trusted: bool,
) -> Session:
    from .blob import Blob

    blob = Blob(data, key)
    session = new_session(
        environment, defaults, scheduler, fields | {"language": fields.get("language") or blob.language}
    )
    holder, limits = session._holder, session._defaults.limits
    if blob.user != holder.user:
        raise LoadError("The session was saved for another user. Pass its own as user=")
    if blob.language != holder.language:
        raise LoadError(f"The session is one of {blob.language}")
    snapshot = on_guest_thread(lambda: blob.open(environment.load(holder.language), limits, trusted=trusted))
    with holder.settling:
        holder.settle(snapshot)
    if snapshot.guest is not None and snapshot.guest.image.channel < 2:
        session._defaults = replace(session._defaults, values="plain")
    return session
