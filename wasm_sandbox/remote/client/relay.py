"""What ProcessExecutor and RemoteExecutor share: all but how they reach the process that hosts a run."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from concurrent.futures import Future
from contextvars import ContextVar
from functools import partial
from typing import Unpack

from ..._util.closing import Closing
from ..._util.deadline import Stopped
from ..._util.forking import Lock
from ..._util.loop import BackgroundLoop
from ..._util.threads import off_loop
from ..._util.watchdog import watchdog
from ...contract import CodeExecutionRequest, CodeExecutionResult, RequestFields, make_request
from ...errors import ClosedError
from ...guests.job import Rejected, require_sizes
from ...guests.outcome import interrupted
from ...limits import Limits
from ...precheck import require_no_reason
from ...run.batches import Batches
from ...run.mailbox import Mailbox, await_for, wait_for
from ...run.plan import Settings, make_plan
from ...run.scheduler import wait_until_over
from ...sessions.opening import Sessions
from ...tools.tool import ToolLike
from ...tools.toolbox import Toolbox
from ..protocol.connection import Lost
from . import relayed
from .relayed import RelayedRun

# Not the tools' loop, where an async tool that blocks would hold up every deadline.
relay_loop = BackgroundLoop()
_lock = Lock()
_hook_of: ContextVar[RelayedRun] = ContextVar("wasm_sandbox_relayed_run")
_MAY_BE_SAVED = "Some or all of its changes to mounted files may be saved"


def _may_have_saved(run: RelayedRun) -> bool:
    return run.has_started and any(mount.mode == "rw" for mount in run.plan.mounts.values())


def _without_result(run: RelayedRun, status: str, error: str) -> CodeExecutionResult:
    """Only the other process knew how far it had got with saving."""
    return run.without_result(status, f"{error}. {_MAY_BE_SAVED}" if _may_have_saved(run) else error)


class Relay(Batches, Sessions, Closing):
    # What an error text calls the other process.
    _host = ""

    def __init__(self, settings: Settings, batch_concurrency: int) -> None:
        self._settings = settings
        self._batch_concurrency = batch_concurrency
        self._is_closed = False
        self._runs: dict[RelayedRun, Future[None]] = {}

    async def _carry_out(self, run: RelayedRun) -> CodeExecutionResult:
        """Finds a connection, and has the run follow it."""
        raise NotImplementedError

    def run(self, code: str, **fields: Unpack[RequestFields]) -> CodeExecutionResult:
        """Shorthand for `execute(CodeExecutionRequest(code, **fields))`."""
        return self.execute(make_request(code, fields))

    async def arun(self, code: str, **fields: Unpack[RequestFields]) -> CodeExecutionResult:
        return await self.aexecute(make_request(code, fields))

    def execute(self, request: CodeExecutionRequest) -> CodeExecutionResult:
        return wait_for(self._submit, request)

    async def aexecute(self, request: CodeExecutionRequest) -> CodeExecutionResult:
        return await await_for(self._submit, request)

    def toolbox_for(self, user: str | None = None, *, tools: Iterable[ToolLike] = ()) -> Toolbox:
        """The tools that a run with this `user` and these `tools` could call, behind a new gate."""
        return self._settings.toolbox_for(user, tools)

    def _submit(self, request: CodeExecutionRequest, mailbox: Mailbox) -> None:
        self._launch(RelayedRun(make_plan(request, self._settings), mailbox, relay_loop.get()))

    def _launch(self, run: RelayedRun) -> None:
        run.mailbox.expect(run.deadline, run.plan.request.on_output)
        with _lock:
            if self._is_closed:
                raise ClosedError("The executor is closed")
            self._runs[run] = relay_loop.submit(self._perform(run))

    async def _perform(self, run: RelayedRun) -> None:
        outcome: CodeExecutionResult | BaseException
        try:
            watchdog.watch(run.deadline.on_tick)
            outcome = await self._until_stopped(run)
        except Rejected as rejection:
            outcome = CodeExecutionResult(error=str(rejection), status="rejected")
        except Lost as loss:
            outcome = _without_result(run, "crashed", f"The run was lost with {self._host}: {loss}")
        except Stopped as stop:
            ending = interrupted(stop, Limits(timeout=run.timeout), memory_is_full=False)
            outcome = _without_result(run, ending.status, ending.error or "")
        except BaseException as error:
            outcome = error
        watchdog.forget(run.deadline.on_tick)
        run.deadline.forget_listeners()
        try:
            outcome = await run.conclude(outcome)
        except BaseException as error:
            outcome = error
        try:
            _hook_of.set(run)
            if (audit := run.plan.audit) is not None:
                await off_loop(audit._add, run.plan, outcome, run.audit_facts)
        finally:
            with _lock:
                del self._runs[run]
            run.mailbox.end(outcome)

    async def _until_stopped(self, run: RelayedRun) -> CodeExecutionResult:
        loop, plan, is_over = asyncio.get_running_loop(), run.plan, False

        def stop() -> None:
            if not is_over:
                # A session's run may have answered, and saved its mounts, while its new state is still being read.
                may_answer = run.deadline.reason == "cancelled" and (run.ask_to_stop() or _may_have_saved(run))
                patience.reschedule(loop.time() + relayed.GRACE_SECONDS * may_answer)

        run.deadline.check()
        require_sizes(plan.job, plan.limits)
        try:
            async with asyncio.timeout(None) as patience:
                run.deadline.on_stop(partial(loop.call_soon_threadsafe, stop))
                async with run.in_order():
                    if plan.precheck is not None:
                        require_no_reason(await off_loop(plan.precheck, plan.request))
                    if plan.type_check is not None:
                        await off_loop(plan.type_check, plan, run.deadline)
                    return await self._carry_out(run)
        except TimeoutError:
            if not patience.expired():
                raise
            raise Stopped(run.deadline.reason or "cancelled") from None
        finally:
            is_over = True

    def close(self) -> None:
        """Cancels the runs that are under way or queued, and waits for them to stop."""
        self._cancel(None)

    def _cancel(self, owner: object | None) -> None:
        """That owner's runs, or else all runs for good."""
        with _lock:
            self._is_closed |= owner is None
            # After a fork, the parent's runs are not this process's to wait for.
            runs = {run: future for run, future in self._runs.items() if run.is_on(relay_loop.current)}
        runs = {run: future for run, future in runs.items() if owner is None or run.owner is owner}
        for run in runs:
            run.deadline.stop("cancelled")
        # An audit log's `redact` may be what called this, and its run waits for it.
        others = [future for run, future in runs.items() if run is not _hook_of.get(None)]
        wait_until_over(lambda: all(future.done() for future in others), 2 * relayed.GRACE_SECONDS)
