"""DeepResearch: a plan, and then the shared loop."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from .base import BaseAgentRuntime
from .contract import AgentContext
from .messages import AgentPrompt, Message
from .reading.effort import TooTangled
from .reading.reasoning import read
from .run.progress import Progress

_LIST_ITEM = re.compile(r"^[ \t]*(?:\d+[.)]|[-*•])[ \t]+(\S.*)", re.MULTILINE)


class Planner(Protocol):
    async def plan(self, goal: str, context: AgentContext) -> Sequence[str]:
        """Calls to `context.model` are traced, and count against the run's tokens."""

    @staticmethod
    def simple() -> Planner:
        """The goal is the one step."""
        return _SimplePlanner()

    @staticmethod
    def from_model(*, max_items: int = 6) -> Planner:
        """Asks the agent's model."""
        return _ModelPlanner(max_items)


class _SimplePlanner(Planner):
    async def plan(self, goal: str, context: AgentContext) -> Sequence[str]:
        return [goal]


@dataclass(frozen=True)
class _ModelPlanner(Planner):
    max_items: int

    async def plan(self, goal: str, context: AgentContext) -> Sequence[str]:
        tools = "".join(f"\n- {spec.name}: {' '.join(spec.description.split())}" for spec in context.toolbox.specs)
        system = (
            f"Break the user's goal into at most {self.max_items} concrete steps. Do not carry them out. "
            f"Reply with a numbered list, one step a line, and nothing else. The tools at hand are:{tools or ' none'}"
        )
        said = [Message(item.role, item.content) for item in context.history if item.role in ("user", "assistant")]
        prompt = AgentPrompt(system=system, messages=[*said, Message("user", goal)], settings=context.model_settings)
        reply = await context.model.complete(prompt, lambda text: None)
        try:
            reading = read(reply.text)
        except TooTangled:
            return []
        # A step may name a mark. Only where a list lies within such marks is that part left out.
        hidden = (reading.text[section.start : section.end] for section in reading.sections if not section.is_sure)
        has_draft = any(_LIST_ITEM.search(text) for text in hidden)
        plan = reading.said if has_draft else reading.answer
        return [item.strip() for item in _LIST_ITEM.findall(plan)][: self.max_items]


class DeepResearchRuntime(BaseAgentRuntime):
    """Makes a plan first, then works through it with tools."""

    def __init__(self, *, planner: Planner | None = None) -> None:
        self._planner = planner or Planner.simple()

    def runtime_name(self) -> str:
        return "deepresearch"

    def runtime_instructions(self, context: AgentContext) -> str:
        return (
            "Work through the plan in order, using the tools to gather evidence. "
            "Then answer with your findings, what each rests on, and what is still uncertain."
        )

    async def _begin(self, run: Progress) -> None:
        goal = run.context.request.input
        steps = await self._planner.plan(goal, replace(run.context, model=run, history=run.window()[:-1])) or [goal]
        run.messages.append(
            Message("system", "Plan:" + "".join(f"\n{number}. {step}" for number, step in enumerate(steps, 1)))
        )
