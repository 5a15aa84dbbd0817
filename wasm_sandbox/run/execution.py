"""A run on one instance: it gives the guest its world, lets it do the job, and writes the result."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from time import monotonic

from .._util.deadline import Deadline, Stopped
from .._util.objects import assemble
from ..contract import CodeExecutionResult, Usage
from ..guests.channel import Channel
from ..guests.outcome import Outcome, interrupted
from ..limits import size_text
from ..system.host_io import Diverged
from ..tools.call import ToolRecord
from .journal import max_journal_bytes
from .mailbox import Mailbox
from .plan import Plan
from .start import Paused, Start
from .world import RunWorld


class Execution:
    outcome: Outcome
    # Set if the run pauses.
    paused: Paused | None = None

    def __init__(
        self,
        plan: Plan,
        start: Start,
        deadline: Deadline,
        mailbox: Mailbox,
        on_stuck: Callable[[Execution], object] | None,
    ) -> None:
        """`on_stuck` is called on another thread, if the run is stopped while this one is in a tool."""
        self.plan = plan
        self.start = start
        self._deadline = deadline
        end_the_run = partial(on_stuck, self) if on_stuck and plan.job.has_tools else None
        self.world = RunWorld(plan, start, deadline, mailbox, end_the_run)

    @property
    def run_id(self) -> str:
        return self.world.dispatcher.gate.run_id

    def perform(self) -> CodeExecutionResult:
        plan, start, world = self.plan, self.start, self.world
        self._started = monotonic()
        try:
            world.prepare()
            self._channel = Channel(start.instance, start.guest.image.addresses, world, plan.limits)
            # A replay must take the same path through the guest, whoever listens.
            is_listened_to = world.recorder is not None or plan.request.on_output is not None
            self._deadline.start_clock(plan.limits.timeout)
            outcome = self._channel.run(world.job, self._deadline, is_listened_to=is_listened_to)
            if outcome.status == "paused" and plan.replay is None:
                outcome = self._pause(outcome)
        except Diverged as cause:
            self.outcome = interrupted(cause, plan.limits, memory_is_full=False)
            return CodeExecutionResult(error=self.outcome.error, status=self.outcome.status)
        finally:
            world.close()
        return self._result(outcome)

    def _pause(self, outcome: Outcome) -> Outcome:
        plan, world = self.plan, self.world
        if world.recorder is not None and world.mounts is not None:
            world.recorder.record_contents(world.mounts.digest_contents())
        if world.recorder is None or world.recorder.journal is None:
            limit = size_text(max_journal_bytes(plan.limits))
            reason = f"its tool answers and clock readings exceed {limit}. Make the call in a run of its own"
            return Outcome("error", f"A call needs approval, but the run cannot pause: {reason}", 1, can_continue=False)
        journal, shown = bytes(world.recorder.journal), (world.stdout.written, world.stderr.written)
        bounds = plan.limits, plan.catalogue.whitelist, tuple(plan.mounts)
        self.paused = Paused(self.run_id, world.job, world.seed, journal, world.dispatcher.held, shown, *bounds)
        return outcome

    def _result(self, outcome: Outcome) -> CodeExecutionResult:
        limits, instance, world = self.plan.limits, self.start.instance, self.world
        if world.player and not world.player.is_finished and outcome.status in ("ok", "error"):
            outcome = interrupted(Diverged("it ends earlier than before"), limits, memory_is_full=False)
        # In a session, code that ends the interpreter is rolled back even if it exits with 0.
        is_rolled_back = self.plan.job.continues and not outcome.can_continue
        if world.mounts is not None and self.plan.replay is None and not is_rolled_back:
            outcome = world.mounts.settle(outcome, self._deadline, limits)
        self.outcome = outcome
        usage = {
            "fuel": instance.fuel_used,
            "peak_memory_bytes": instance.memory.size,
            "seconds": monotonic() - self._started,
            "tool_seconds": world.dispatcher.seconds_waited if world.has_dispatcher else 0.0,
        }
        files, removed_files = world.system.file_changes() if world.has_system else ({}, ())
        fields = {
            "stdout": world.stdout.finish(),
            "result": outcome.text,
            "error": outcome.error,
            "status": outcome.status,
            "value": outcome.value,
            "explicit": outcome.explicit,
            "stderr": world.stderr.finish(),
            "exit_code": outcome.exit_code,
            "truncated": world.stdout.truncated or world.stderr.truncated or outcome.is_cut,
            "files": files,
            "removed_files": removed_files,
            "tool_calls": self._records() if world.has_dispatcher else (),
            "pending": self.paused.pending if self.paused else (),
            "rolled_back": False,
            "usage": assemble(Usage, usage),
            "exception": outcome.exception,
            "preview": outcome.preview,
        }
        return assemble(CodeExecutionResult, fields)

    def _records(self) -> tuple[ToolRecord, ...]:
        records = self.world.dispatcher.gate.records
        if self.paused is None:
            return records
        held = {call.id for call in self.paused.pending}
        return tuple(record for record in records if record.call.id not in held)

    def cut_short(self) -> CodeExecutionResult:
        """In place of the rest of `perform`, from another thread, while the guest's is inside a tool."""
        self.world.close()
        return self._result(self._channel.cut_short(Stopped(self._deadline.reason or "cancelled")))

    def abandon(self) -> None:
        """After `cut_short`."""
        self.start.instance.abandon()
        self.world.let_go()
