"""One request, from its place in the queue to its result. Sync and async callers share all of it."""

from __future__ import annotations

import contextvars
import os
import threading
from collections.abc import Callable
from functools import partial
from typing import Protocol

from .._util.deadline import Deadline, watchdog
from .._util.loop import refuse_to_block_shared_loop
from .._util.threads import tool_threads
from ..contract import CodeExecutionResult
from ..errors import UsageError
from ..guests.job import Rejected, require_sizes
from ..guests.outcome import CANCELLED
from ..precheck import require_no_reason
from ..tools.inline import Inline, LeftBehind
from .execution import Execution, Start
from .mailbox import Mailbox
from .plan import Plan
from .recording import RunInfo, recording_of
from .scheduler import Scheduler

RunEnd = CodeExecutionResult | BaseException
# For each run that the current code is a tool or hook of, its lane, until it ends.
_entered = contextvars.ContextVar[tuple[list[object], ...]]("wasm_sandbox_lanes", default=())


class Stage(Protocol):
    """Where a run's instance comes from, and what becomes of it."""

    # Runs in the same lane take turns.
    lane: object | None

    def check(self, plan: Plan) -> None:
        """May raise Rejected."""

    def enter(self, plan: Plan) -> Start: ...

    def leave(self, start: Start) -> None:
        """Called once the caller has its result."""

    def conclude(self, execution: Execution, result: CodeExecutionResult) -> CodeExecutionResult: ...

    def describe(self, execution: Execution | None, *, full: bool) -> dict[str, str]:
        """What an audit record says of it."""


def execute(plan: Plan, stage: Stage, scheduler: Scheduler) -> CodeExecutionResult:
    refuse_to_block_shared_loop()
    mailbox: Mailbox[CodeExecutionResult] = Mailbox()
    run = Run(plan, stage, mailbox)
    try:
        run.submit(scheduler)
        return mailbox.wait(plan.request.on_output)
    except BaseException:
        run.control.stop("cancelled")
        raise


async def aexecute(plan: Plan, stage: Stage, scheduler: Scheduler) -> CodeExecutionResult:
    import asyncio

    mailbox: Mailbox[CodeExecutionResult] = Mailbox(asyncio.get_running_loop())
    run = Run(plan, stage, mailbox)
    try:
        run.submit(scheduler)
        return await mailbox.await_end(plan.request.on_output)
    except BaseException:
        run.control.stop("cancelled")
        raise


class Run:
    def __init__(self, plan: Plan, stage: Stage, mailbox: Mailbox[CodeExecutionResult]) -> None:
        self.control = Deadline(plan.request.cancel)
        self.lane = stage.lane
        self._lanes = [stage.lane]
        self._plan = plan
        self._stage = stage
        self._mailbox = mailbox
        self._context = contextvars.copy_context()
        # Whoever takes this ends the run: its thread, or a cancel that comes while it queues or the guest compiles.
        self._claim = threading.Lock()

    def submit(self, scheduler: Scheduler) -> None:
        if self.lane is not None:
            if any(self.lane in lanes for lanes in _entered.get()):
                raise UsageError("A session's tool or hook cannot run code in that same session. Use a fork")
            self._context.run(_entered.set, (*_entered.get(), self._lanes))
        try:
            self._stage.check(self._plan)
            require_sizes(self._plan.job, self._plan.limits)
        except Rejected as rejection:
            return self.end_unstarted(rejection)
        self._scheduler = scheduler
        scheduler.submit(self)

    def wait_in_line(self) -> None:
        self.control.on_stop(self._cancel_unstarted)
        if self._plan.request.cancel is not None:
            watchdog.watch(self.control.poll)

    def _cancel_unstarted(self) -> None:
        self.end_unstarted(CodeExecutionResult(error=CANCELLED.error, status="cancelled"))

    def end_unstarted(self, outcome: RunEnd) -> None:
        if not self._claim.acquire(blocking=False):
            return
        if self._plan.audit is not None:
            try:
                # This may be the watchdog or an event loop, which must not wait for a disk.
                return tool_threads.submit(partial(self._end, outcome, None))
            except RuntimeError:
                pass
        self._end(outcome, None)

    def _end(self, outcome: RunEnd, execution: Execution | None) -> None:
        watchdog.forget(self.control.poll)
        self.control.release()
        if isinstance(outcome, Rejected):
            outcome = CodeExecutionResult(error=str(outcome), status="rejected")
        try:
            if (audit := self._plan.audit) is not None:
                audit._add(self._plan, outcome, partial(self._facts, execution, full=audit.full))
        finally:
            self._lanes.clear()
            self._mailbox.end(outcome)

    def _facts(self, execution: Execution | None, *, full: bool) -> RunInfo:
        stage = self._stage.describe(execution, full=full)
        if execution is None:
            return RunInfo(os.urandom(12).hex(), session=stage.get("session"))
        recording = recording_of(execution, stage.get("start")) if full else None
        return RunInfo(execution.gate.id, True, bool(execution.start.paused), stage.get("session"), recording)

    def perform(self) -> None:
        """Called on a guest thread."""
        if not self._claim.locked() and (start := self._context.run(self._enter)):
            try:
                self._context.run(self._perform, start)
            finally:
                self._stage.leave(start)

    def _enter(self) -> Start | None:
        try:
            if self._plan.precheck is not None:
                require_no_reason(self._plan.precheck(self._plan.request))
            return self._stage.enter(self._plan)
        except BaseException as error:
            self.end_unstarted(error)
            return None

    def _perform(self, start: Start) -> None:
        plan = self._plan
        self.control.poll()
        if not self._claim.acquire(blocking=False):
            return
        try:
            execution = Execution(plan, start, self.control, self._mailbox.loop)
        except BaseException as error:
            return self._end(error, None)
        inline = Inline(self.control, partial(self._end_without_its_thread, execution)) if plan.job.has_tools else None
        on_output = self._mailbox.put_output if plan.request.on_output else None
        self._conclude(execution, partial(execution.perform, on_output, inline))

    def _conclude(self, execution: Execution, perform: Callable[[], CodeExecutionResult]) -> None:
        try:
            result = self._stage.conclude(execution, perform())
        except LeftBehind:
            return
        except BaseException as error:
            return self._end(error, execution)
        self._end(result, execution)

    def _end_without_its_thread(self, execution: Execution) -> None:
        try:
            self._context.copy().run(self._conclude, execution, execution.cut_short)
            execution.abandon()
        finally:
            self._scheduler.go_on_without(self)
