from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypedDict, Unpack

from .._util.closing import Closing
from .._util.threads import off_loop
from ..contract import CodeExecutionRequest, CodeExecutionResult, ExecutorInfo, RequestFields
from ..engine.threads import on_guest_thread
from ..errors import ClosedError, LoadError, UsageError
from ..guests.environment import Environment
from ..guests.job import Rejected
from ..limits import Limits, inherit, tighter
from ..mount import Mount, check_writes, index_mounts
from ..run.batches import Batches
from ..run.mailbox import Mailbox, await_for, wait_for
from ..run.plan import Plan, Settings, make_plan, require_request
from ..run.run import Run
from ..run.scheduler import Scheduler
from ..tools.approval import Decisions, match_decisions
from ..tools.call import ToolCall
from ..tools.catalogue import Catalogue
from ..tools.tool import ToolLike, index_tools
from ..tools.toolbox import Toolbox
from .snapshot import Snapshot
from .state import SessionSource, State


class SessionFields(TypedDict, total=False):
    user: str | None
    language: str | None
    tools: Sequence[ToolLike]
    tool_names: Sequence[str] | None
    mounts: Sequence[Mount]
    limits: Limits | None


_FIXED_BY_THE_PAUSED_RUN = ("language", "inputs", "stdin", "files", "seed")


class Session(Batches, Closing):
    """An interpreter whose state lasts, from `Sandbox.session` or `Sandbox.load`. Its runs take turns."""

    # So that no run of a batch changes the state before the caller has asked for its result.
    _batch_concurrency = 1

    def __init__(self, state: State, settings: Settings, scheduler: Scheduler) -> None:
        self._state = state
        self._settings = settings
        self._scheduler = scheduler

    def run(self, code: str, **fields: Unpack[RequestFields]) -> CodeExecutionResult:
        return self.execute(self._request(code, fields))

    async def arun(self, code: str, **fields: Unpack[RequestFields]) -> CodeExecutionResult:
        return await self.aexecute(self._request(code, fields))

    def _request(self, code: str, fields: RequestFields) -> CodeExecutionRequest:
        return CodeExecutionRequest(code, **fields | {"language": fields.get("language") or self._state.language})

    def execute(self, request: CodeExecutionRequest) -> CodeExecutionResult:
        return wait_for(self._submit, request)

    async def aexecute(self, request: CodeExecutionRequest) -> CodeExecutionResult:
        return await await_for(self._submit, request)

    def _submit(self, request: CodeExecutionRequest, mailbox: Mailbox) -> None:
        Run(self._plan(request), SessionSource(self._state), self._scheduler, mailbox).submit()

    def _request_for(self, code: str) -> CodeExecutionRequest:
        return self._request(code, {})

    def _plan(self, request: CodeExecutionRequest) -> Plan:
        require_request(request)
        if self._state.is_closed:
            raise ClosedError("The session is closed")
        self._require_owner(request.user)
        return make_plan(request, self._settings, continues=True)

    def _require_owner(self, user: str | None) -> None:
        if user and user != self._state.user:
            raise UsageError("A session belongs to the user that it was made for")

    @property
    def pending(self) -> tuple[ToolCall, ...]:
        """The calls that a paused run waits for."""
        paused = self._state.snapshot.paused
        return copy.deepcopy(paused.pending) if paused else ()

    def resume(self, decisions: Decisions, **fields: Unpack[RequestFields]) -> CodeExecutionResult:
        """`decisions` is a bool for all pending calls, or for each call's id a bool or a reason to refuse."""
        return wait_for(partial(self._submit_resumption, decisions), fields)

    async def aresume(self, decisions: Decisions, **fields: Unpack[RequestFields]) -> CodeExecutionResult:
        return await await_for(partial(self._submit_resumption, decisions), fields)

    def _submit_resumption(self, decisions: Decisions, fields: RequestFields, mailbox: Mailbox) -> None:
        if (paused := self._state.snapshot.paused) is None:
            raise UsageError("The session is not paused")
        if fixed := [name for name in _FIXED_BY_THE_PAUSED_RUN if name in fields]:
            raise UsageError(f"A paused run keeps its {fixed[0]}")
        earlier = self._state.paused_plan
        bounds: RequestFields = {
            "limits": tighter(paused.limits, self._settings.limits),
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
        source = SessionSource(self._state, paused, match_decisions(paused.pending, decisions))
        Run(plan._replace(job=paused.job), source, self._scheduler, mailbox).submit()

    def fork(self) -> Session:
        """An independent copy, of the state after the last run that has ended."""
        state = self._state
        if (snapshot := state.snapshot).paused:
            raise UsageError("A paused session cannot be forked, since both could make the approved calls")
        twin = State(state.environment, state.user, state.language, snapshot)
        return Session(twin, self._settings, self._scheduler)

    async def afork(self) -> Session:
        return await off_loop(self.fork)

    def save(self, *, compact: bool = False, key: bytes | str | None = None) -> bytes:
        """For `Sandbox.load`. A compact blob leaves out the guest's files, and opens only under this same build."""
        from .blob import encode

        state = self._state
        snapshot = state.snapshot
        guest = snapshot.guest or on_guest_thread(lambda: state.environment.load(state.language))
        return encode(replace(snapshot, guest=guest), state.user, compact=compact, key=key)

    async def asave(self, *, compact: bool = False, key: bytes | str | None = None) -> bytes:
        return await off_loop(self.save, compact=compact, key=key)

    def describe(self) -> ExecutorInfo:
        info = self._settings.describe(self._state.environment)
        return replace(info, languages=(self._state.language,))

    def toolbox_for(self, user: str | None = None, *, tools: Iterable[ToolLike] = ()) -> Toolbox:
        """The tools that a run with this `user` and these `tools` could call, behind a new gate."""
        self._require_owner(user)
        return self._settings.toolbox_for(user, tools)

    def close(self) -> None:
        """Cancels its runs, and frees its memory."""
        self._state.close()
        self._scheduler.close(self._state.key)


def new_session(environment: Environment, settings: Settings, scheduler: Scheduler, fields: SessionFields) -> Session:
    if unknown := sorted(fields.keys() - SessionFields.__annotations__.keys()):
        raise UsageError(f"A session has no option {unknown[0]!r}")
    try:
        language = environment.language(CodeExecutionRequest("", **fields).language)
    except Rejected as rejection:
        raise UsageError(str(rejection)) from None
    settings = replace(
        settings,
        tools=settings.tools | index_tools(fields.get("tools", ())),
        mounts=settings.mounts | index_mounts(fields.get("mounts", ())),
        limits=inherit(fields.get("limits"), settings.limits),
    )
    names = fields.get("tool_names")
    names = list(names) if isinstance(names, Iterator) else names
    user = Catalogue(settings.tools, fields.get("user"), names, None).user
    settings = replace(settings, user=user, tool_names=None if names is None else tuple(names))
    return Session(State(environment, user, language, Snapshot()), settings, scheduler)


def load_session(
    environment: Environment,
    settings: Settings,
    scheduler: Scheduler,
    fields: SessionFields,
    data: bytes,
    key: bytes | str | None,
    trusted: bool,
) -> Session:
    from .blob import Blob

    blob = Blob(data, key)
    session = new_session(
        environment, settings, scheduler, fields | {"language": fields.get("language") or blob.language}
    )
    state, limits = session._state, session._settings.limits
    if blob.user != state.user:
        raise LoadError("The session was saved for another user. Pass its own as user=")
    if blob.language != state.language:
        raise LoadError(f"The session is one of {blob.language}")
    snapshot = on_guest_thread(lambda: blob.open(environment.load(state.language), limits, trusted=trusted))
    state.go_to(snapshot)
    if snapshot.guest is not None and snapshot.guest.image.addresses is None:
        session._settings = replace(session._settings, values="plain")
    return session
