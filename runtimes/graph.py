"""A small state graph that chains agents and functions."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from wasm_sandbox import UsageError
from wasm_sandbox._support import off_loop, require_count

from .agent import Agent
from .contract import AgentResult, AgentStatus
from .run.bridge import drive, finish

State = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class GraphResult:
    """`status` is `max_steps` at the graph's cap, `cancelled`, or `error` when an agent's run did not end `ok`."""

    state: State
    status: AgentStatus
    path: Sequence[str]
    agent_results: Mapping[str, AgentResult]


class StateGraph:
    """A run starts at the first node, and ends at a node that has no edge, or whose edge gives None."""

    def __init__(self, *, max_steps: int = 25) -> None:
        require_count("max_steps", max_steps)
        self._max_steps = max_steps
        self._nodes: dict[str, tuple[Callable[[State], Any], Agent | None]] = {}
        self._edges: dict[str, str | Callable[[State], Any]] = {}

    def add_node(self, name: str, function: Callable[[State], Any]) -> Self:
        """The function, sync or async, returns a dict of changes to the state, or None."""
        return self._add(name, function, None)

    def add_agent(self, name: str, agent: Agent, *, prompt: Callable[[State], str]) -> Self:
        """The agent's output becomes `state[name]`."""
        return self._add(name, prompt, agent)

    def _add(self, name: str, function: Callable[[State], Any], agent: Agent | None) -> Self:
        if name in self._nodes or not callable(function):
            raise UsageError(f"The node {name!r} exists already, or was not given a function of the state")
        self._nodes[name] = function, agent
        return self

    def add_edge(self, source: str, target: str | Callable[[State], Any]) -> Self:
        """`target` is a node's name, or a function of the state that gives one or None."""
        if source in self._edges:
            raise UsageError(f"The node {source!r} has an edge already. To branch, give one function")
        self._edges[source] = target
        return self

    def run(
        self, state: Mapping[str, Any] | None = None, *, user: str | None = None, cancel: threading.Event | None = None
    ) -> GraphResult:
        return finish(drive(lambda _: self.arun(state, user=user, cancel=cancel)))

    async def arun(
        self, state: Mapping[str, Any] | None = None, *, user: str | None = None, cancel: threading.Event | None = None
    ) -> GraphResult:
        for name in (*self._edges, *(target for target in self._edges.values() if not callable(target))):
            self._require(name)
        shared, path, results = dict(state or {}), list[str](), dict[str, AgentResult]()
        status: AgentStatus = "ok"
        current = next(iter(self._nodes), None)
        while current is not None:
            if (cancelled := cancel is not None and cancel.is_set()) or len(path) == self._max_steps:
                status = "cancelled" if cancelled else "max_steps"
                break
            path.append(current)
            function, agent = self._nodes[self._require(current)]
            value = await _call(function, shared)
            if agent is not None:
                result = results[current] = await agent.arun(value, user=user, cancel=cancel)
                if result.status != "ok":
                    status = "cancelled" if result.status == "cancelled" else "error"
                    break
                value = {current: result.output}
            if not isinstance(value, Mapping | None):
                raise UsageError(f"The node {current!r} returned {type(value).__name__}, not a dict of changes or None")
            shared.update(value or {})
            edge = self._edges.get(current)
            current = await _call(edge, shared) if callable(edge) else edge
        return GraphResult(state=shared, status=status, path=tuple(path), agent_results=results)

    def _require(self, name: object) -> str:
        if not isinstance(name, str) or name not in self._nodes:
            raise UsageError(f"There is no node named {name!r}")
        return name


async def _call(function: Callable[[State], Any], state: State) -> Any:
    value = await off_loop(function, state)
    return await value if inspect.isawaitable(value) else value
