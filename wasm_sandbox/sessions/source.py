"""Gives a run in this process its session's instance, and hands what comes of it to the session."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from .._util.deadline import Deadline
from ..contract import CodeExecutionResult
from ..engine.instance import Instance
from ..engine.native import NativeError
from ..errors import SetupError
from ..guests.job import Rejected, language_of
from ..run.execution import Execution
from ..run.plan import Plan
from ..run.start import Start
from ..tools.approval import Decided
from ..tools.dispatcher import NO_DECISIONS
from .attempt import Attempt
from .snapshot import Snapshot
from .snapshot_state import SnapshotState
from .state import State


def require_language(state: State, plan: Plan) -> None:
    if language_of(plan.request.language) != state.language:
        raise Rejected(f"This session runs {state.language}. Write that")


class SessionSource:
    """For one run of a session."""

    _is_kept = False

    def __init__(
        self, state: SnapshotState, resumes: Iterable[str] | None = None, decided: Mapping[str, Decided] = NO_DECISIONS
    ) -> None:
        self.lane: object | None = state.lane
        self.owner: object | None = state
        self._state = state
        self._attempt = Attempt(state, resumes)
        self._decided = decided

    def check(self, plan: Plan) -> None:
        require_language(self._state, plan)

    def enter(self, plan: Plan, deadline: Deadline) -> Start:
        attempt = self._attempt
        attempt.begin(plan, deadline)
        try:
            before = attempt.before
            assert before.guest is not None
            before.guest.check_memory_limit(plan.limits)
            instance = self._state.warm.take(before.memory) or _restored(before, plan, deadline)
        except BaseException:
            attempt.end()
            raise
        resuming = before.paused, self._decided, attempt.before_calls
        return Start(before.guest, instance, before.system, before.times, *resuming)

    def conclude(self, execution: Execution, result: CodeExecutionResult) -> CodeExecutionResult:
        try:
            return self._conclude(execution, result)
        finally:
            self._attempt.end()

    def _conclude(self, execution: Execution, result: CodeExecutionResult) -> CodeExecutionResult:
        attempt, world = self._attempt, execution.world
        earlier = world.player.happened if world.player else ()
        if result.status in ("ok", "error") and execution.outcome.can_continue:
            world.go_on_from_saved_mounts()
            result = attempt.keep(
                result, world.job.code, lambda event: self._state.keep(event, execution, attempt.before), earlier
            )
            self._is_kept = not result.rolled_back
            return result
        if execution.paused:
            from .work import with_changes_to_files

            paused = with_changes_to_files(execution.paused, attempt.before.system, world.final_state()[0])
            return attempt.pause(result, paused, execution.plan, earlier)
        return attempt.roll_back(result, earlier)

    def leave(self, start: Start) -> None:
        self._attempt.end()
        if self._is_kept:
            self._state.settle()
        else:
            start.instance.close()

    def describe(self, execution: Execution | None, *, full: bool) -> dict[str, str]:
        fields = {"session": self._state.audit_id}
        if full and execution is not None:
            fields["start"] = self._attempt.recorded_start()
        return fields


def _restored(snapshot: Snapshot, plan: Plan, deadline: Deadline) -> Instance:
    assert snapshot.guest is not None
    instance = snapshot.guest.instantiate(plan.limits, deadline)
    try:
        if snapshot.memory is not None:
            snapshot.memory.restore(instance)
    except NativeError as error:
        instance.close()
        raise SetupError(f"The host has no room for the session's memory: {error}") from error
    return instance
