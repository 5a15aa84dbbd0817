from __future__ import annotations

import os
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Literal, Unpack

from ._util.closing import Closing
from .audit.log import AuditLog, as_audit_log
from .contract import CodeExecutionRequest, CodeExecutionResult, ExecutorInfo, RequestFields, Values, make_request
from .engine.threads import on_guest_thread
from .guests.environment import Environment
from .limits import Limits, require_count
from .mount import Mount
from .precheck import Precheck
from .run.batches import Batches
from .run.mailbox import Mailbox, await_for, wait_for
from .run.plan import make_plan, make_settings
from .run.run import Run
from .run.scheduler import Scheduler
from .run.source import FreshSource
from .sessions.opening import Sessions
from .tools.gate import Approver
from .tools.tool import ToolLike
from .tools.toolbox import Toolbox

if TYPE_CHECKING:
    from .sessions.home import LocalHome
    from .sessions.store.state import StoredSessions
    from .sessions.store.store import SessionStore


class Sandbox(Batches, Sessions, Closing):
    """Runs code in WebAssembly, each run in a fresh instance. It is thread-safe and cheap to make."""

    def __init__(
        self,
        *,
        tools: Iterable[ToolLike] = (),
        limits: Limits | None = None,
        mounts: Iterable[Mount] = (),
        packages: Iterable[str | os.PathLike[str]] = (),
        preload: Iterable[str] = (),
        guest: Literal["default", "science"] = "default",
        approve: Approver | None = None,
        precheck: Precheck | None = None,
        audit: AuditLog | str | os.PathLike[str] | None = None,
        max_concurrency: int = 64,
        values: Values = "json",
        store: SessionStore | str | os.PathLike[str] | None = None,
        type_check: bool = False,
    ) -> None:
        require_count("max_concurrency", max_concurrency)
        checker = None
        if type_check:
            from .typecheck.checker import TypeChecker

            checker = TypeChecker()
        self._environment = Environment(packages, preload, guest)
        self._settings = make_settings(
            tools, limits, self._environment.limits, approve, mounts, precheck, as_audit_log(audit), values, checker
        )
        self._source = FreshSource(self._environment)
        self._batch_concurrency = max_concurrency
        self._scheduler = Scheduler(max_concurrency)
        self._stored: StoredSessions | None = None
        if store is not None:
            from .sessions.store import state

            self._stored = state.StoredSessions(store, self._environment)

    def run(self, code: str, **fields: Unpack[RequestFields]) -> CodeExecutionResult:
        """Shorthand for `execute(CodeExecutionRequest(code, **fields))`."""
        return self.execute(make_request(code, fields))

    async def arun(self, code: str, **fields: Unpack[RequestFields]) -> CodeExecutionResult:
        return await self.aexecute(make_request(code, fields))

    def execute(self, request: CodeExecutionRequest) -> CodeExecutionResult:
        """Whatever the code does comes back as a result. Ctrl-C stops the guest."""
        return wait_for(self._submit, request)

    async def aexecute(self, request: CodeExecutionRequest) -> CodeExecutionResult:
        """Async tools run on the caller's loop. Cancelling the task stops the guest."""
        return await await_for(self._submit, request)

    def _submit(self, request: CodeExecutionRequest, mailbox: Mailbox) -> None:
        Run(make_plan(request, self._settings), self._source, self._scheduler, mailbox).submit()

    def _home(self) -> LocalHome:
        from .sessions.home import LocalHome

        return LocalHome(self._environment, self._scheduler, self._stored)

    def describe(self) -> ExecutorInfo:
        return self._home().describe(self._settings)

    def toolbox_for(self, user: str | None = None, *, tools: Iterable[ToolLike] = ()) -> Toolbox:
        """The tools that a run with this `user` and these `tools` could call, behind a new gate."""
        return self._settings.toolbox_for(user, tools)

    def _compile(self) -> None:
        """Makes each guest ready, which a first run would do otherwise."""
        for language in self.describe().languages:
            on_guest_thread(partial(self._environment.load, language))

    def close(self) -> None:
        """Cancels the runs that are under way or queued, those of its sessions too, and waits for them to stop."""
        self._scheduler.close()
        if self._stored is not None:
            self._stored.rest()
