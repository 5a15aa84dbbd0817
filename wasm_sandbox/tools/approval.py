"""Decisions on calls that were held for approval."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .. import data
from ..errors import UsageError
from .call import ToolCall

Decisions = bool | Mapping[str, bool | str]


class Decided(NamedTuple):
    call: ToolCall
    # True, False, or the reason for a refusal.
    decision: bool | str

    def covers(self, call: ToolCall) -> bool:
        # As text, where 1, 1.0 and True differ.
        return self.call == call and data.as_text(self.call.arguments) == data.as_text(call.arguments)


def match_decisions(pending: Sequence[ToolCall], decisions: Decisions) -> dict[str, Decided]:
    if isinstance(decisions, bool):
        decisions = dict.fromkeys((call.id for call in pending), decisions)
    if not isinstance(decisions, Mapping) or not all(isinstance(item, bool | str) for item in decisions.values()):
        raise UsageError("decisions is True, False, or a dict from each pending call's id to a bool or a reason")
    if decisions.keys() != {call.id for call in pending}:
        raise UsageError(f"decisions must have exactly these ids: {', '.join(call.id for call in pending)}")
    return {call.id: Decided(call, decisions[call.id]) for call in pending}
