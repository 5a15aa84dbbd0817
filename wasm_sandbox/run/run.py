"""A plan's life, from its place in the queue to its result. Whatever happens, its mailbox gets exactly one answer."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import copy_context
from functools import partial

from .._util import real
from .._util.deadline import Deadline, Stopped
from .._util.logs import logger
from .._util.watchdog import watchdog
from ..contract import CodeExecutionResult
from ..errors import ClosedError
from ..guests.job import Rejected, require_sizes
from ..guests.outcome import CANCELLED
from ..precheck import require_no_reason
from ..tools.baton import LeftBehind
from .execution import Execution
from .mailbox import Mailbox
from .plan import Plan, RunInfo
from .presence import Presence, inside, outer_runs
from .recording import recording_of
from .scheduler import Scheduler
from .source import Source
from .start import Start


class Run:
    is_nested = _has_thread = _is_over = False

    def __init__(self, plan: Plan, source: Source, scheduler: Scheduler, mailbox: Mailbox) -> None:
        self.deadline = Deadline(plan.request.cancel)
        self.lane = source.lane
        self._plan = plan
        self._source = source
        self._scheduler = scheduler
        self._mailbox = mailbox
        self._presence = Presence(source.lane)
        self._context = copy_context()
        # Whoever takes this ends the run: its thread, or a cancel that comes while it queues or the guest compiles.
        self._claim = real.Lock()

    # On the caller's thread.

    def submit(self) -> None:
        if outer := inside.get():
            outer = outer_runs(self.lane)
            self.is_nested = bool(outer)
        self._context.run(inside.set, (*outer, self._presence))
        self._mailbox.expect(self.deadline, self._plan.request.on_output)
        try:
            self._source.check(self._plan)
            require_sizes(self._plan.job, self._plan.limits)
        except Rejected as rejection:
            return self.end_unstarted(rejection)
        self.deadline.on_stop(self._cancel_unstarted)
        try:
            if self._plan.request.cancel is not None:
                watchdog.watch(self.deadline.on_tick)
            self._scheduler.submit(self)
        except ClosedError:
            watchdog.forget(self.deadline.on_tick)
            self.deadline.forget_listeners()
            raise

    def can_be_waited_for(self) -> bool:
        return not self._is_over and self._presence not in inside.get()

    def belongs_to(self, owner: object) -> bool:
        return self._source.owner is owner

    # On a guest thread.

    def perform(self) -> None:
        self._has_thread = True
        if not self._claim.locked():
            self._context.run(self._perform)

    def _perform(self) -> None:
        plan, source = self._plan, self._source
        try:
            if plan.precheck is not None:
                require_no_reason(plan.precheck(plan.request))
            # A run whose calls are decided elsewhere is checked there, where its tools are known.
            if plan.type_check is not None and plan.make_dispatcher is None:
                plan.type_check(plan, self.deadline)
            start = source.enter(plan, self.deadline)
        except Stopped:
            return self._cancel_unstarted()
        except BaseException as error:
            return self.end_unstarted(error)
        is_ours = False
        try:
            if plan.request.cancel is not None:
                self.deadline.poll()
            if is_ours := self._claim.acquire(False):
                self._execute(start)
        except BaseException as error:
            if is_ours:
                self._end(error, None)
            else:
                self.end_unstarted(error)
        try:
            source.leave(start)
        except BaseException:
            logger().exception("An instance could not be put away after its run")
        self._is_over |= is_ours

    def _execute(self, start: Start) -> None:
        execution = Execution(self._plan, start, self.deadline, self._mailbox, self._end_without_its_thread)
        self._conclude(execution, execution.perform)

    def _conclude(self, execution: Execution, perform: Callable[[], CodeExecutionResult]) -> None:
        try:
            result = self._source.conclude(execution, perform())
        except LeftBehind:
            return
        except BaseException as error:
            return self._end(error, execution)
        self._end(result, execution)

    # On any thread.

    def _end_without_its_thread(self, execution: Execution) -> None:
        """The run was stopped while its thread was in a tool."""
        try:
            self._context.copy().run(self._conclude, execution, execution.cut_short)
            execution.abandon()
        finally:
            self._is_over = True
            self._scheduler.go_on_without(self)

    def _cancel_unstarted(self) -> None:
        self.end_unstarted(CodeExecutionResult(error=CANCELLED.error, status="cancelled"))
        if not self._has_thread:
            self._scheduler.withdraw(self)

    def end_unstarted(self, outcome: CodeExecutionResult | BaseException) -> None:
        def end() -> None:
            self._context.copy().run(self._end, outcome, None)
            self._is_over = True

        if not self._claim.acquire(False):
            return
        if self._plan.audit is None:
            return end()
        try:
            # This may be the watchdog or an event loop, which must not wait for a disk or for `redact`.
            watchdog.hand_off(end)
        except RuntimeError:
            end()

    def _end(self, outcome: CodeExecutionResult | BaseException, execution: Execution | None) -> None:
        if self._plan.request.cancel is not None:
            watchdog.forget(self.deadline.on_tick)
        self.deadline.forget_listeners()
        if isinstance(outcome, Rejected):
            outcome = CodeExecutionResult(error=str(outcome), status="rejected")
        if (audit := self._plan.audit) is not None:
            try:
                audit._add(self._plan, outcome, partial(self._info, execution, full=audit.full))
            except BaseException as error:  # such as a SystemExit in `redact`
                logger().error("An audit record could not be written", exc_info=error)
        self._presence.has_ended = True
        self._mailbox.end(outcome)

    def _info(self, execution: Execution | None, *, full: bool) -> RunInfo:
        described = self._source.describe(execution, full=full)
        if execution is None:
            return RunInfo(os.urandom(12).hex(), session=described.get("session"))
        recording = recording_of(execution, described.get("start")) if full else None
        return RunInfo(execution.run_id, True, bool(execution.start.paused), described.get("session"), recording)
