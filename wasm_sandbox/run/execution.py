"""A run on one instance: it gives the guest its world, lets it do the job, and writes the result."""

from __future__ import annotations

import errno
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import NamedTuple

from .._util.deadline import Deadline, Stopped
from .._util.objects import assemble
from ..contract import CodeExecutionResult, Usage
from ..engine.instance import Instance
from ..errors import UsageError
from ..guests.channel import Channel
from ..guests.guest import Guest
from ..guests.job import Job, Rejected
from ..guests.outcome import Outcome, interrupted
from ..limits import DEFAULTS, MIB, Limits, size_text
from ..system.frozen import Frozen, freeze, thaw
from ..system.host_io import Diverged, HostIO
from ..system.live_io import LiveIO, SeededIO
from ..system.system import READ_ONLY, System, Times
from ..system.tree import MountKind
from ..tools.approval import Decided
from ..tools.call import ToolCall
from ..tools.dispatcher import NO_DECISIONS, Dispatcher
from ..tools.gate import Gate
from .journal import Player, Recorder
from .mailbox import Mailbox
from .mounts import Mounts
from .plan import Plan


def max_journal_bytes(limits: Limits) -> int:
    return max(32 * MIB, 2 * limits.payload_bytes)


@dataclass(frozen=True)
class Paused:
    """With the state that the run started from, this is all of a paused run."""

    id: str
    job: Job
    seed: int | None
    journal: bytes
    pending: tuple[ToolCall, ...]
    # How many bytes of stdout and stderr the caller has had.
    shown: tuple[int, int]
    # What the run was held to, which a loader can only narrow.
    limits: Limits = DEFAULTS
    tool_names: tuple[str, ...] | None = None
    mounts: tuple[str, ...] = ()


class Start(NamedTuple):
    """What an execution starts from. All but the first two is a session's."""

    guest: Guest
    instance: Instance
    system: Frozen | None = None
    times: Times | None = None
    paused: Paused | None = None
    decided: Mapping[str, Decided] = NO_DECISIONS


class Execution:
    outcome: Outcome
    # Set if the run pauses.
    paused: Paused | None = None
    recorder: Recorder | None = None
    player: Player | None = None
    _mounts: Mounts | None = None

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
        self._mailbox = mailbox
        self.job = job = start.paused.job if start.paused else plan.job
        self._seed = seed = start.paused.seed if start.paused else plan.request.seed
        self._io = LiveIO(deadline, plan.limits) if seed is None else SeededIO(deadline, plan.limits, seed)
        may_pause = job.continues and plan.approve is None and plan.catalogue.needs_approval
        is_recorded = may_pause or plan.is_recorded or start.paused is not None
        end_the_run = partial(on_stuck, self) if on_stuck and job.has_tools else None
        self._dispatcher = self._make_dispatcher(end_the_run, may_hold=is_recorded and job.continues)
        if is_recorded:
            self._record()

    def _make_dispatcher(self, end_the_run: Callable[[], object] | None, *, may_hold: bool) -> Dispatcher:
        plan, start, deadline = self.plan, self.start, self._deadline
        if plan.make_dispatcher is not None:
            return plan.make_dispatcher(plan, deadline)
        run_id = start.paused.id if start.paused else None
        gate = Gate(plan.catalogue, plan.limits, plan.approve, deadline, self.job.values, run_id)
        return Dispatcher(
            gate, deadline, self._mailbox.loop, end_the_run=end_the_run, may_hold=may_hold, decided=start.decided
        )

    def _record(self) -> None:
        """A paused run is played from its journal, up to where it paused, and recorded from there on."""
        paused, most = self.start.paused, max_journal_bytes(self.plan.limits)
        self.recorder = Recorder(self._io, self._dispatcher, most, paused.journal if paused else b"")
        if paused is not None:
            go_on = partial(_go_live, self._io, self._dispatcher, self.recorder)
            self.player = self.plan.replay or Player(paused.journal, go_on)

    @property
    def run_id(self) -> str:
        return self._dispatcher.gate.run_id

    def perform(self) -> CodeExecutionResult:
        limits, start, journal = self.plan.limits, self.start, self.player or self.recorder
        self._started = monotonic()
        try:
            try:
                system = self._system = self._make_system(journal or self._io)
            except Diverged as cause:
                self.outcome = interrupted(cause, limits, memory_is_full=False)
                return CodeExecutionResult(error=self.outcome.error, status=self.outcome.status)
            self._channel = Channel(
                start.instance, start.guest.image.addresses, system, journal or self._dispatcher, limits
            )
            # A replay must take the same path through the guest, whoever listens.
            is_listened_to = journal is not None or self.plan.request.on_output is not None
            self._deadline.start_clock(limits.timeout)
            outcome = self._channel.run(self.job, self._deadline, is_listened_to=is_listened_to)
            if outcome.status == "paused" and self.plan.replay is None:
                outcome = self._pause(outcome)
        finally:
            self._dispatcher.close()
        return self._result(outcome)

    def _make_system(self, io: HostIO) -> System:
        plan, start, job = self.plan, self.start, self.job
        if plan.mounts:
            self._mounts = Mounts(plan.mounts, io, plan.own_mounts)
        system = System(
            io,
            plan.limits,
            start.guest.layers,
            make_state=start.system and partial(thaw, start.system, plan.limits, self._mount_kinds()),
            had_open_writers=bool(start.system and start.system.layout.descriptors),
            times=start.times,
            stdin=job.stdin,
            on_output=self._mailbox.put_output if plan.request.on_output else None,
            shown=start.paused.shown if start.paused else (0, 0),
        )
        if self.recorder is not None:
            _ = system.origin  # a journal starts with it
        if self._mounts is not None:
            self._mounts.attach(system)
            # Only the first release's Python runs are plain, and their journals hold listings entry by entry.
            system.state.tree.pages.is_offered = job.values != "plain"
        for path, content in job.files.items():
            _put_file(system, path, content)
        return system

    def _mount_kinds(self) -> dict[str, MountKind]:
        return dict.fromkeys(self.start.guest.layers, READ_ONLY) | (self._mounts.kinds if self._mounts else {})

    def _pause(self, outcome: Outcome) -> Outcome:
        if self.recorder is None or self.recorder.journal is None:
            limit = size_text(max_journal_bytes(self.plan.limits))
            reason = f"its tool answers and clock readings exceed {limit}. Make the call in a run of its own"
            return Outcome("error", f"A call needs approval, but the run cannot pause: {reason}", 1, can_continue=False)
        shown = self._system.stdout.written, self._system.stderr.written
        bounds = self.plan.limits, self.plan.catalogue.whitelist, tuple(self.plan.mounts)
        journal = bytes(self.recorder.journal)
        self.paused = Paused(self.run_id, self.job, self._seed, journal, self._dispatcher.held, shown, *bounds)
        return outcome

    def _result(self, outcome: Outcome) -> CodeExecutionResult:
        limits, instance, system = self.plan.limits, self.start.instance, self._system
        if self.player and not self.player.is_finished and outcome.status in ("ok", "error"):
            outcome = interrupted(Diverged("it ends earlier than before"), limits, memory_is_full=False)
        if self._mounts is not None and self.plan.replay is None:
            outcome = self._mounts.settle(outcome, self._deadline, limits)
        self.outcome = outcome
        records, pending = self._dispatcher.gate.records, self.paused.pending if self.paused else ()
        if pending:
            held = {call.id for call in pending}
            records = tuple(record for record in records if record.call.id not in held)
        usage = {
            "fuel": instance.fuel_used,
            "peak_memory_bytes": instance.memory.size,
            "seconds": monotonic() - self._started,
            "tool_seconds": self._dispatcher.seconds_waited,
        }
        fields = {
            "stdout": system.stdout.finish(),
            "result": outcome.text,
            "error": outcome.error,
            "status": outcome.status,
            "value": outcome.value,
            "explicit": outcome.explicit,
            "stderr": system.stderr.finish(),
            "exit_code": outcome.exit_code,
            "truncated": system.stdout.truncated or system.stderr.truncated or outcome.is_cut,
            "files": system.changed_files() if system.has_state else {},
            "tool_calls": records,
            "pending": pending,
            "rolled_back": False,
            "usage": assemble(Usage, usage),
            "exception": outcome.exception,
        }
        return assemble(CodeExecutionResult, fields)

    def cut_short(self) -> CodeExecutionResult:
        """In place of the rest of `perform`, from another thread, while the guest's is inside a tool."""
        self._dispatcher.close()
        return self._result(self._channel.cut_short(Stopped(self._deadline.reason or "cancelled")))

    def abandon(self) -> None:
        """After `cut_short`. The tool's thread may keep this object for ever, so it must keep nothing large."""
        self.start.instance.abandon()
        for holder in (self._system, self._mounts, self.recorder):
            if holder is not None:
                vars(holder).clear()

    def final_state(self) -> tuple[Frozen | None, Times]:
        """For a session's next run."""
        if not self._system.has_state:
            return self.start.system, self._system.times
        if self._mounts is not None:
            self._mounts.rebase(self._system)
        return freeze(self._system.state), self._system.times


def _go_live(io: LiveIO, dispatcher: Dispatcher, recorder: Recorder, player: Player, is_waiting: bool) -> Recorder:
    """Where a paused run's journal ends, the calls that it waited for are made."""
    if not is_waiting or not player.in_flight:
        raise Diverged("it does not stop where it was paused")
    io.continue_from(player.last_elapsed_ns)
    dispatcher.gate.continue_after(player.calls_made)
    for number, call in player.in_flight.items():
        dispatcher.submit(number, call.name, call.arguments, call.ordinal)
    return recorder


def _put_file(system: System, path: str, content: bytes) -> None:
    try:
        system.put_file(path, content)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise Rejected("The files do not fit in the file_bytes limit, or are too many") from None
        raise UsageError(f"files[{path!r}] cannot be made: {error.strerror}") from None
    except UnicodeEncodeError:
        raise UsageError(f"files[{path!r}] cannot be made: its name is not valid Unicode") from None
