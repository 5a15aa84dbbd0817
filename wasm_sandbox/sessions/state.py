"""A session's state, and how each of its runs goes on from that state or rolls back to it."""

from __future__ import annotations

import base64
import copy
import os
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from .._util import forking, real
from .._util.deadline import Deadline
from ..contract import CodeExecutionResult
from ..engine.checkpoint import take_checkpoint
from ..engine.idle import close_one, warm_sessions
from ..engine.instance import Instance
from ..engine.native import NativeError
from ..errors import ClosedError, SetupError, UsageError
from ..guests.environment import Environment
from ..guests.guest import Guest
from ..guests.job import Rejected, language_of
from ..run.execution import Execution
from ..run.plan import Plan
from ..run.start import Paused, Start
from ..tools.approval import Decided
from ..tools.call import calls_note
from ..tools.dispatcher import NO_DECISIONS
from .snapshot import Snapshot


class State:
    """The snapshot of a turn is taken after the caller has its result, by whichever thread needs it first."""

    def __init__(self, environment: Environment, user: str | None, language: str, snapshot: Snapshot) -> None:
        self.environment = environment
        self.user = user
        self.language = language
        self.id = os.urandom(12).hex()
        # The session's lane, and the name of its warm instance.
        self.key = object()
        # The plan of the paused run, if that was made in this process.
        self.paused_plan: Plan | None = None
        # None once the session is closed.
        self._snapshot: Snapshot | None = snapshot
        # The last turn, until its snapshot is taken.
        self._unsaved: Execution | None = None
        self._lock = real.RLock()
        weakref.finalize(self, warm_sessions.close, self.key).atexit = False

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # A forked child would find the lock taken for ever, and the state half changed.
        with forking.postponed(), self._lock:
            yield

    @property
    def is_closed(self) -> bool:
        return self._snapshot is None

    @property
    def snapshot(self) -> Snapshot:
        with self._locked():
            self.settle()
            if self._snapshot is None:
                raise ClosedError("The session is closed")
            return self._snapshot

    def keep(self, turn: Execution) -> None:
        """Its instance is the state's from here on."""
        with self._locked():
            self._unsaved, self.paused_plan = turn, None

    def settle(self) -> None:
        """Takes the snapshot of the last turn, unless that is done. If that fails, it can be tried again."""
        with self._locked():
            if (turn := self._unsaved) is None:
                return
            if self._snapshot is None:
                turn.start.instance.close()
            else:
                self._snapshot = _snapshot_after(turn)
                warm_sessions.put(self.key, turn.start.instance)
            self._unsaved = None

    def go_to(self, snapshot: Snapshot, paused_plan: Plan | None = None) -> None:
        with self._locked():
            if self._snapshot is not None:
                self._snapshot, self.paused_plan = snapshot, paused_plan

    def close(self) -> None:
        with self._locked():
            self._snapshot = self.paused_plan = None
            self.settle()
            warm_sessions.close(self.key)


class SessionSource:
    """For one run of a session."""

    _is_kept = False

    def __init__(
        self, state: State, resumes: Paused | None = None, decided: Mapping[str, Decided] = NO_DECISIONS
    ) -> None:
        self.lane: object | None = state.key
        self._state = state
        self._resumes = resumes
        self._decided = decided

    def check(self, plan: Plan) -> None:
        if language_of(plan.request.language) != self._state.language:
            raise Rejected(f"This session runs {self._state.language}. Write that")

    def enter(self, plan: Plan, deadline: Deadline) -> Start:
        state = self._state
        self._before = before = state.snapshot
        if before.paused is not self._resumes:
            raise UsageError("The run was resumed already" if self._resumes else "The session is paused. Call resume()")
        guest = before.guest or state.environment.load(state.language)
        guest.check_memory_limit(plan.limits)
        instance = warm_sessions.take(state.key) or _restored(guest, before, plan, deadline)
        return Start(guest, instance, before.system, before.times, before.paused, self._decided)

    def conclude(self, execution: Execution, result: CodeExecutionResult) -> CodeExecutionResult:
        if result.status in ("ok", "error") and execution.outcome.can_continue:
            execution.world.go_on_from_saved_mounts()
            self._state.keep(execution)
            self._is_kept = True
            return result
        before = replace(self._before, guest=execution.start.guest, paused=execution.paused)
        self._state.go_to(before, execution.plan if execution.paused else None)
        if execution.paused:
            return replace(result, files={}, removed_files=(), pending=copy.deepcopy(result.pending))
        status = "error" if result.status == "ok" else result.status
        error = f"{result.error or 'The code ended the interpreter'}\n{_rollback_note(execution, result)}"
        return replace(result, status=status, error=error, files={}, removed_files=(), rolled_back=True)

    def leave(self, start: Start) -> None:
        if self._is_kept:
            self._state.settle()
        else:
            start.instance.close()

    def describe(self, execution: Execution | None, *, full: bool) -> dict[str, str]:
        fields = {"session": self._state.id}
        if full and execution is not None:
            from .blob import encode

            before = replace(self._before, guest=execution.start.guest, paused=None)
            fields["start"] = base64.b64encode(encode(before, self._state.user, compact=True, key=None)).decode()
        return fields


def _snapshot_after(turn: Execution) -> Snapshot:
    guest, instance = turn.start.guest, turn.start.instance
    while True:
        try:
            return Snapshot(guest, take_checkpoint(instance, guest.image), *turn.world.final_state())
        except (OSError, MemoryError) as error:
            if not close_one():
                raise SetupError("The host has no room to copy the session's state. Close other sessions") from error


def _restored(guest: Guest, snapshot: Snapshot, plan: Plan, deadline: Deadline) -> Instance:
    instance = guest.instantiate(plan.limits, deadline)
    try:
        if snapshot.memory is not None:
            snapshot.memory.restore(instance)
    except NativeError as error:
        instance.close()
        raise SetupError(f"The host has no room for the session's memory: {error}") from error
    return instance


def _rollback_note(execution: Execution, result: CodeExecutionResult) -> str:
    happened = calls_note(result.tool_calls, execution.world.player.happened if execution.world.player else ())
    return f"The session was rolled back: its variables and files are as before this run. {happened}"
