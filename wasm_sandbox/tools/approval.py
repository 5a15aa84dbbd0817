"""Decisions on calls that were held for approval."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from python_wasm.runner.values import for_arguments

from ..errors import UsageError
from ..guests import data
from .call import ToolCall
from .tool import Tool
from .validation.arguments import Bound, InvalidArguments

Decisions = bool | Mapping[str, bool | str]


class Decided(NamedTuple):
    call: ToolCall
    # True, False, or the reason for a refusal.
    decision: bool | str

    def bind(self, tool: Tool, call: ToolCall, bound: Bound, keep: int) -> Bound | None:
        """The arguments to run with, if they are exactly those that were approved."""
        approved = _as_text(self.call.arguments, keep)
        if replace(call, arguments=self.call.arguments) != self.call:
            return None
        # As text, where 1, 1.0 and True differ.
        if _as_text(bound.as_data(), keep) == approved:
            return bound
        # Validation need not give the same twice: a default may be made anew, and a set has no order.
        with suppress(InvalidArguments):
            as_json = approved.encode()
            again = tool._arguments.bind(
                replace(call, arguments=data.read(as_json, for_arguments(keep))), as_json, keep
            )
            return again if _unordered(again.as_data()) == _unordered(self.call.arguments) else None
        return None


def _as_text(arguments: object, keep: int) -> str:
    return data.as_text(data.as_tagged(arguments) if keep else arguments) or ""


def _unordered(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(sorted(f"{key!r}:{_unordered(item)}" for key, item in value.items())) + "}"
    return (
        "[" + ",".join(sorted(map(_unordered, value))) + "]"
        if isinstance(value, list | set | frozenset)
        else repr(value)
    )


def check_decisions(pending: Sequence[ToolCall], decisions: Decisions) -> dict[str, bool | str]:
    """The decision on each pending call, by its id. Raises UsageError unless there is exactly one for each."""
    if isinstance(decisions, bool):
        decisions = dict.fromkeys((call.id for call in pending), decisions)
    if not isinstance(decisions, Mapping) or not all(isinstance(item, bool | str) for item in decisions.values()):
        raise UsageError("decisions is True, False, or a dict from each pending call's id to a bool or a reason")
    if decisions.keys() != {call.id for call in pending}:
        raise UsageError(f"decisions must have exactly these ids: {', '.join(call.id for call in pending)}")
    return dict(decisions)


def match_decisions(pending: Sequence[ToolCall], decisions: Decisions) -> dict[str, Decided]:
    checked = check_decisions(pending, decisions)
    return {call.id: Decided(call, checked[call.id]) for call in pending}
