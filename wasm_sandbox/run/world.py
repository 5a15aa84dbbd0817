"""A run's output, files, clock and tools. Each but the first is made, and imported, only if the run needs it."""

from __future__ import annotations

import errno
from collections import ChainMap
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from .._util.deadline import Deadline
from .._util.objects import lazy
from ..errors import UsageError
from ..guests.job import Rejected
from ..guests.tool_calls import ToolCalls
from ..system.host_io import Diverged
from ..system.live_io import LiveIO, SeededIO
from ..system.output import Output
from ..tools.dispatcher import Dispatcher
from ..tools.gate import Gate
from ..tools.misspelling import with_suggestion
from .journal import Player, Recorder, max_journal_bytes
from .mailbox import Mailbox
from .plan import Plan
from .start import Start

if TYPE_CHECKING:
    from ..system.frozen import Frozen
    from ..system.system import System, Times
    from .mounts import Mounts


class RunWorld:
    has_system = has_dispatcher = False
    recorder: Recorder | None = None
    player: Player | None = None
    mounts: Mounts | None = None

    def __init__(
        self, plan: Plan, start: Start, deadline: Deadline, mailbox: Mailbox, end_the_run: Callable[[], object] | None
    ) -> None:
        """`end_the_run` is for the dispatcher."""
        self._plan = plan
        self._start = start
        self._deadline = deadline
        self._mailbox = mailbox
        self._end_the_run = end_the_run
        paused, most = start.paused, plan.limits.output_bytes
        self.job, self.seed = (paused.job, paused.seed) if paused else (plan.job, plan.request.seed)
        shown, listener = paused.shown if paused else (0, 0), plan.request.on_output
        self.stdout = Output(most, listener and partial(mailbox.put_output, "stdout"), shown[0])
        self.stderr = Output(most, listener and partial(mailbox.put_output, "stderr"), shown[1])

    def prepare(self) -> None:
        """Makes now what cannot wait, or could fail. Raises Diverged, Rejected or UsageError."""
        plan, start, job = self._plan, self._start, self.job
        may_pause = job.continues and plan.catalogue.may_pause(has_approver=plan.approve is not None)
        self._is_recorded = may_pause or plan.is_recorded or start.paused is not None
        if self._is_recorded:
            self._record()
        elif plan.make_dispatcher is not None:
            _ = self.dispatcher
        if plan.mounts:
            from .mounts import Mounts

            self.mounts = Mounts(plan.mounts, self.player or self.recorder or self._io, plan.own_mounts)
            if plan.replay is None:
                self.mounts.remove_leftovers(self._deadline)
        if self._is_recorded:
            _ = self.system.origin  # a journal starts with it
        if self.mounts is not None:
            self.mounts.attach(self.system)
            if self.player is not None:
                self.player.check_contents = self.mounts.check_contents
            # Only the first release's Python runs are plain, and their journals hold listings entry by entry.
            self.system.state.tree.pages.is_offered = job.values != "plain"
        for path, content in job.files.items():
            _put_file(self.system, path, content)
        if start.system is not None and start.system.layout.descriptors:
            _ = self.system  # it has open files, which the guest must flush

    def _record(self) -> None:
        """A paused run is played from its journal, up to where it paused, and recorded from there on."""
        paused, most = self._start.paused, max_journal_bytes(self._plan.limits)
        self.recorder = Recorder(self._io, self.dispatcher, most, paused.journal if paused else b"")
        if paused is not None:
            go_live = partial(_go_live, self._io, self.dispatcher, self.recorder, self._start.before_calls)
            self.player = self._plan.replay or Player(paused.journal, go_live)

    @lazy
    def _io(self) -> LiveIO:
        limits = self._plan.limits
        return LiveIO(self._deadline, limits) if self.seed is None else SeededIO(self._deadline, limits, self.seed)

    @lazy
    def system(self) -> System:
        from ..system.frozen import thaw
        from ..system.system import READ_ONLY, System

        start, limits, layers = self._start, self._plan.limits, self._start.guest.layers
        kinds = ChainMap(self.mounts.kinds_to_keep if self.mounts else {}, dict.fromkeys(layers, READ_ONLY))
        system = System(
            self.player or self.recorder or self._io,
            limits,
            layers,
            outputs=(self.stdout, self.stderr),
            stdin=self.job.stdin,
            make_state=start.system and partial(thaw, start.system, limits, kinds),
            had_open_writers=bool(start.system and start.system.layout.descriptors),
            times=start.times,
            check=self._deadline.check,
        )
        self.has_system = True
        return system

    @lazy
    def dispatcher(self) -> Dispatcher:
        plan, start, deadline = self._plan, self._start, self._deadline
        if plan.make_dispatcher is not None:
            dispatcher = plan.make_dispatcher(plan, deadline)
        else:
            run_id = start.paused.id if start.paused else None
            dispatcher = Dispatcher(
                Gate(plan.catalogue, plan.limits, plan.approve, deadline, self.job.values, run_id),
                deadline,
                self._mailbox.loop,
                end_the_run=self._end_the_run,
                may_hold=self._is_recorded and self.job.continues,
                decided=start.decided,
            )
        self.has_dispatcher = True
        return dispatcher

    @lazy
    def tools(self) -> ToolCalls:
        return self.player or self.recorder or self.dispatcher

    def explain(self, error: str) -> str:
        """Where the calls are decided elsewhere, so is this."""
        return error if self._plan.make_dispatcher else with_suggestion(error, self._plan.catalogue.listing)

    def close(self) -> None:
        """Abandons the calls that are in flight."""
        self._end_the_run = None
        if self.player is not None:
            self.player.check_contents = None  # a cycle would keep the run's files
        if self.has_dispatcher:
            self.dispatcher.close()

    def let_go(self) -> None:
        """For a thread that is left behind, which may keep this object for ever. It must keep nothing large."""
        for holder in (self.system if self.has_system else None, self.mounts, self.recorder, self.stdout, self.stderr):
            if holder is not None:
                vars(holder).clear()

    def go_on_from_saved_mounts(self) -> None:
        """For a session. It looks at the host's files, so it comes before the caller can change those."""
        if self.mounts is not None:
            self.mounts.rebase(self.system)

    def final_state(self) -> tuple[Frozen | None, Times | None]:
        """For a session's next run."""
        if not self.has_system:
            return self._start.system, self._start.times
        if not self.system.has_state:
            return self._start.system, self.system.times
        from ..system.frozen import freeze

        return freeze(self.system.state), self.system.times


def _go_live(
    io: LiveIO,
    dispatcher: Dispatcher,
    recorder: Recorder,
    before_calls: Callable[[], object],
    player: Player,
    is_waiting: bool,
) -> Recorder:
    """Where a paused run's journal ends, the calls that it waited for are made."""
    if not is_waiting or not player.in_flight:
        raise Diverged("it does not stop where it was paused")
    before_calls()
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
