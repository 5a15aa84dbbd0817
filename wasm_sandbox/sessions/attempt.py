"""One run of a session, from waiting for its turn to being kept, paused or rolled back. The rules are all here."""

from __future__ import annotations

import base64
import copy
from collections.abc import Callable, Iterable
from dataclasses import replace

from .._util import real
from .._util.deadline import Deadline, Stopped
from ..contract import CodeExecutionResult
from ..errors import OverQuota, SessionPaused, StoreError, UsageError
from ..limits import looser
from ..run.plan import Plan
from ..run.start import Paused
from ..tools.call import calls_note
from .history import Event, run_event
from .snapshot import Snapshot
from .snapshot_state import PAUSED, SnapshotState

ROLLED_BACK = "The session was rolled back: its variables and files are as before this run"


class Attempt:
    # The state that the run starts from, with its guest.
    before: Snapshot
    # Why the run was stopped, if that was the store's doing.
    _failure: Exception | None = None
    _has_turn = _is_over = _is_paused = False

    def __init__(self, state: SnapshotState, resumes: Iterable[str] | None = None) -> None:
        """`resumes` are the ids of the calls that the caller has decided on."""
        self.state = state
        self._resumes = None if resumes is None else set(resumes)
        self._lock = real.Lock()

    def begin(self, plan: Plan, deadline: Deadline) -> None:
        """Call it on a guest thread. Unless it raises, `end` must follow. That may also come while this waits."""
        state, self._deadline = self.state, deadline
        state.begin(deadline, self._fail)
        with self._lock:
            self._has_turn = True
        try:
            if self._is_over:
                raise Stopped("cancelled")
            state.room = state.room if plan.limits is state.room else looser(state.room, plan.limits)
            before = state.read(with_memory=True, to_change=True)
            self._is_paused = before.paused is not None
            if self._is_paused and self._resumes is None:
                raise SessionPaused(PAUSED)
            if self._resumes != (before.paused and {call.id for call in before.paused.pending}):
                raise UsageError("The run was resumed already, or dropped")
            self.before = state.with_guest(before)
        except BaseException:
            self.end()
            raise

    def end(self) -> None:
        with self._lock:
            had_turn, self._has_turn, self._is_over = self._has_turn, False, True
        if had_turn:
            self.state.end()

    def _fail(self, failure: Exception) -> None:
        self._failure = self._failure or failure
        self._deadline.stop("cancelled")

    def before_calls(self) -> None:
        """Gives up the pause for good before any approved call is made, so that none can be made twice."""
        try:
            self._unpause()
        except Exception as failure:
            self._fail(failure)
            raise Stopped("cancelled") from None

    def _unpause(self) -> None:
        if self._is_paused:
            self.state.set_pause(replace(self.before, paused=None))
            self._is_paused, self.state.paused_plan = False, None

    def keep(
        self, result: CodeExecutionResult, code: bytes, add_turn: Callable[[Event], object], earlier: Iterable[str] = ()
    ) -> CodeExecutionResult:
        """`earlier` names the calls that were made before a pause."""
        result = self._store(result, lambda: add_turn(run_event(code, result.status)), earlier)
        self.state.paused_plan = None
        return result

    def pause(
        self, result: CodeExecutionResult, paused: Paused, plan: Plan, earlier: Iterable[str] = ()
    ) -> CodeExecutionResult:
        result = self._store(result, lambda: self.state.set_pause(replace(self.before, paused=paused)), earlier)
        if result.rolled_back:
            return result
        self.state.paused_plan = paused.id, plan
        return replace(result, files={}, removed_files=(), pending=copy.deepcopy(result.pending))

    def _store(
        self, result: CodeExecutionResult, store: Callable[[], object], earlier: Iterable[str]
    ) -> CodeExecutionResult:
        try:
            self._raise_failure()
            store()
        except OverQuota as error:
            # The code can cause this, so it comes back as a result.
            refused = replace(result, status="error", error=str(error), exit_code=1, pending=(), exception=None)
            return self.roll_back(replace(refused, value=None, result=None, explicit=False, preview=None), earlier)
        except StoreError as error:
            raise type(error)(f"{error}. The code has run. {calls_note(result.tool_calls, earlier)}") from error
        return result

    def roll_back(self, result: CodeExecutionResult, earlier: Iterable[str] = ()) -> CodeExecutionResult:
        note = f"{ROLLED_BACK}. {calls_note(result.tool_calls, earlier)}"
        self.give_up(note)
        if result.status == "ok":
            result = replace(result, status="error", error="The code ended the interpreter", exit_code=1)
        return replace(result, error=f"{result.error}\n{note}", files={}, removed_files=(), rolled_back=True)

    def give_up(self, note: str) -> None:
        """Leaves the session at the turn before the run."""
        try:
            self._raise_failure()
            self._unpause()
        except StoreError as error:
            raise type(error)(f"{error}. {note}") from error

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure

    def recorded_start(self) -> str:
        """For a full audit record."""
        from .blob import encode

        blob = encode(replace(self.before, paused=None), self.state.user, compact=True, key=None)
        return base64.b64encode(blob).decode()
