"""Where a run's instance comes from, and what becomes of it."""

from __future__ import annotations

from typing import Protocol

from .._util.deadline import Deadline
from ..contract import CodeExecutionResult
from ..guests.environment import Environment
from .execution import Execution
from .plan import Plan
from .start import Start


class Source(Protocol):
    # Runs in the same lane take turns.
    lane: object | None
    # Closing this cancels the run.
    owner: object | None

    def check(self, plan: Plan) -> None:
        """Before the run queues. May raise Rejected."""

    def enter(self, plan: Plan, deadline: Deadline) -> Start: ...

    def conclude(self, execution: Execution, result: CodeExecutionResult) -> CodeExecutionResult:
        """Gives the result that the caller gets."""

    def leave(self, start: Start) -> None:
        """Called once the caller has its result."""

    def describe(self, execution: Execution | None, *, full: bool) -> dict[str, str]:
        """What an audit record says of it."""


class FreshSource:
    """For a one-off run: an instance in the state of its image."""

    lane: object | None = None
    owner: object | None = None

    def __init__(self, environment: Environment) -> None:
        self._environment = environment

    def check(self, plan: Plan) -> None:
        self._environment.language(plan.request.language)

    def enter(self, plan: Plan, deadline: Deadline) -> Start:
        guest = self._environment.load(self._environment.language(plan.request.language))
        return Start(guest, guest.instantiate(plan.limits, deadline))

    def conclude(self, execution: Execution, result: CodeExecutionResult) -> CodeExecutionResult:
        return result

    def leave(self, start: Start) -> None:
        start.guest.spares.give_back(start.instance)

    def describe(self, execution: Execution | None, *, full: bool) -> dict[str, str]:
        return {}
