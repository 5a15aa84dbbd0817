"""The stage of a one-off run: an instance in the state of its image."""

from __future__ import annotations

from ..contract import CodeExecutionResult
from ..guests.environment import Environment
from .execution import Execution, Start
from .plan import Plan


class FreshStage:
    lane: object | None = None

    def __init__(self, environment: Environment) -> None:
        self._environment = environment

    def check(self, plan: Plan) -> None:
        self._environment.language(plan.request.language)

    def enter(self, plan: Plan) -> Start:
        guest = self._environment.load(self._environment.language(plan.request.language))
        return Start(guest, guest.instantiate(plan.limits))

    def leave(self, start: Start) -> None:
        start.guest.spares.give_back(start.instance)

    def conclude(self, execution: Execution, result: CodeExecutionResult) -> CodeExecutionResult:
        return result

    def describe(self, execution: Execution | None, *, full: bool) -> dict[str, str]:
        return {}
