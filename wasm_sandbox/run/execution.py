"""One job on one instance: its gate, its system, its mounts, and its result."""

from __future__ import annotations

import errno
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from .._util.deadline import Deadline, Stopped
from ..contract import CodeExecutionResult, Usage
from ..engine.instance import Instance
from ..errors import UsageError
from ..guests.guest import Guest
from ..guests.job import Job, Rejected
from ..guests.outcome import Outcome, interrupted
from ..guests.turn import Turn
from ..limits import DEFAULTS, MIB, Limits, size_text
from ..system.frozen import Frozen, freeze, thaw
from ..system.host_io import HostIO
from ..system.system import READ_ONLY, System, Times
from ..tools.approval import Decided
from ..tools.call import ToolCall
from ..tools.gate import Gate
from ..tools.inline import Inline
from .journal import Diverged, Player, Recorder
from .live_io import LiveIO
from .mounts import Mounts
from .plan import Plan

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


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
    guest: Guest
    instance: Instance
    system: Frozen | None = None
    times: Times | None = None
    paused: Paused | None = None
    decided: Mapping[str, Decided] = MappingProxyType({})


class Execution:
    def __init__(self, plan: Plan, start: Start, control: Deadline, loop: AbstractEventLoop | None) -> None:
        self.plan, self.start, self._control = plan, start, control
        self.job, self._seed = (start.paused.job, start.paused.seed) if start.paused else (plan.job, plan.request.seed)
        make = plan.make_gate
        self.gate = (
            make(plan, control) if make else Gate(plan.catalogue, plan.limits, plan.approve, control, self.job.values)
        )
        self._live = LiveIO(self.gate, control, plan.limits, seed=self._seed, loop=loop)
        self.outside: HostIO = self._live
        self.recorder: Recorder | None = None
        self.player: Player | None = None
        self.paused: Paused | None = None
        self.saves_to_host = True
        may_pause = self.job.continues and any(tool.needs_approval for tool in plan.catalogue.tools.values())
        if start.paused or (may_pause and plan.approve is None) or plan.is_recorded:
            self._record(start.paused.journal if start.paused else b"")
        if start.paused:
            self.gate.id, self.gate.decided = start.paused.id, dict(start.decided)
            self._resume(start.paused.journal)

    def _record(self, earlier: bytes) -> None:
        self.outside = self.recorder = Recorder(self._live, max_journal_bytes(self.plan.limits), earlier)
        self.gate.can_hold = self.job.continues

    def _resume(self, journal: bytes) -> None:
        live, recorder = self._live, self.outside

        def go_on(player: Player, is_waiting: bool) -> HostIO:
            if not is_waiting or not player.in_flight:
                raise Diverged("it does not stop where it was paused")
            live.take_over(player)
            return recorder

        self.outside = self.player = Player(journal, go_on)

    def perform(
        self, on_output: Callable[[str, str], object] | None, inline: Inline | None = None
    ) -> CodeExecutionResult:
        limits, self._started = self.plan.limits, time.monotonic()
        try:
            self._set_up(on_output)
        except Diverged as cause:
            self.ending = interrupted(cause, limits, memory_is_full=False)
            return CodeExecutionResult(error=self.ending.error, status=self.ending.status)
        if inline is not None:
            self._live.call_inline(inline)
        self._turn = Turn(self.start.instance, self.job, self._system, self.outside, limits)
        self._control.start_clock(limits.timeout)
        try:
            ending = self._turn.take(self._control)
            ending = self._pause(ending) if ending.status == "paused" and self.saves_to_host else ending
        finally:
            self._live.close()
        return self._result(ending)

    def cut_short(self) -> CodeExecutionResult:
        """From another thread, while the guest's is inside a tool."""
        self._live.close()
        return self._result(self._turn.cut_short(Stopped(self._control.reason or "cancelled")))

    def abandon(self) -> None:
        """After `cut_short`. The tool's thread may keep this object for ever, so it must keep nothing large."""
        self.start.instance.abandon()
        for holder in (self._system, self._mounted, self.recorder):
            if holder is not None:
                vars(holder).clear()

    def _result(self, ending: Outcome) -> CodeExecutionResult:
        limits, instance, system = self.plan.limits, self.start.instance, self._system
        if self.player and not self.player.is_finished and ending.status in ("ok", "error"):
            ending = interrupted(Diverged("it ends earlier than before"), limits, memory_is_full=False)
        self.ending = ending = self._mounted.settle(ending, self._control, limits) if self.saves_to_host else ending
        pending = self.paused.pending if self.paused else ()
        records, held = self.gate.records, {call.id for call in pending}
        return CodeExecutionResult(
            system.stdout.finish(),
            ending.text,
            ending.error,
            status=ending.status,
            value=ending.value,
            explicit=ending.explicit,
            stderr=system.stderr.finish(),
            exit_code=ending.exit_code,
            truncated=system.stdout.truncated or system.stderr.truncated or ending.is_cut,
            exception=ending.exception,
            files=system.changed_files(),
            tool_calls=tuple(record for record in records if record.call.id not in held) if pending else records,
            pending=pending,
            usage=Usage(
                fuel=instance.fuel_used,
                peak_memory_bytes=instance.memory.size,
                seconds=time.monotonic() - self._started,
                tool_seconds=self._live.waited_for_tools,
            ),
        )

    def _set_up(self, on_output: Callable[[str, str], object] | None) -> None:
        start, limits, layers = self.start, self.plan.limits, self.start.guest.layers
        self._mounted = Mounts(self.plan.mounts, self.outside, self.plan.own_mounts)
        kinds = dict.fromkeys(layers, READ_ONLY) | self._mounted.kinds
        self._system = system = System(
            self.outside,
            limits,
            layers,
            make_state=start.system and partial(thaw, start.system, limits, kinds),
            times=start.times,
            stdin=self.job.stdin,
            on_output=on_output,
            shown=start.paused.shown if start.paused else (0, 0),
        )
        # A replay must take the same path through the guest, whoever listens.
        system.is_listened_to |= self.recorder is not None
        system.had_open_writers = bool(start.system and start.system.layout.descriptors)
        if self.plan.mounts:
            self._mounted.attach(system)
            # Only the first release's Python runs are plain, and their journals hold listings entry by entry.
            system.state.tree.pages.is_offered = self.job.values != "plain"
        for path, content in self.job.files.items():
            try:
                self._system.put_file(path, content)
            except OSError as error:
                if error.errno == errno.ENOSPC:
                    raise Rejected("The files do not fit in the file_bytes limit, or are too many") from None
                raise UsageError(f"files[{path!r}] cannot be made: {error.strerror}") from None
            except UnicodeEncodeError:
                raise UsageError(f"files[{path!r}] cannot be made: its name is not valid Unicode") from None

    def _pause(self, ending: Outcome) -> Outcome:
        if self.recorder is None or self.recorder.journal is None:
            limit = size_text(max_journal_bytes(self.plan.limits))
            reason = f"its tool answers and clock readings exceed {limit}. Make the call in a run of its own"
            return Outcome("error", f"A call needs approval, but the run cannot pause: {reason}", 1, can_continue=False)
        shown = self._system.stdout.written, self._system.stderr.written
        bounds = self.plan.limits, self.plan.catalogue.whitelist, tuple(self.plan.mounts)
        journal = bytes(self.recorder.journal)
        self.paused = Paused(self.gate.id, self.job, self._seed, journal, self._live.held, shown, *bounds)
        return ending

    def final_state(self) -> tuple[Frozen | None, Times]:
        if not self._system.has_state:
            return self.start.system, self._system.times
        self._mounted.rebase(self._system)
        return freeze(self._system.state), self._system.times
